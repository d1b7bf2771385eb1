"""Slack, through Socket Mode or the Events API."""

from tarry.chats.slack.adapter import SlackAdapter

__all__ = ["SlackAdapter"]
