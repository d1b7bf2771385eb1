"""Telegram's Bot API, by long polling."""

from tarry.chats.telegram.adapter import TelegramAdapter

__all__ = ["TelegramAdapter"]
