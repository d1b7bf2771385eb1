"""The parts of the Bot API's objects that Tarry reads. The names are Telegram's."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from tarry.chats.adapter import ChatError

T = TypeVar("T")


class User(Struct):
    """A person or a bot."""

    id: int
    is_bot: bool = False
    first_name: str = ""
    last_name: str = ""
    username: str = ""
    can_read_all_group_messages: bool = False


class Chat(Struct):
    """A room."""

    id: int
    type: str
    title: str | None = None


class Entity(Struct):
    """A marked stretch of a text, measured in UTF-16 units."""

    type: str
    offset: int
    length: int
    url: str | None = None
    user: User | None = None


class Media(Struct):
    """Any kind of file, or one size of a photo."""

    file_id: str
    file_name: str | None = None
    file_path: str | None = None
    file_size: int | None = None
    mime_type: str | None = None
    width: int = 0
    emoji: str = ""


class Answered(Struct):
    """The message that another one answers."""

    message_id: int
    sender: User | None = field(default=None, name="from")
    forum_topic_created: Any = None


class Message(Struct):
    """A message, or a notice such as that someone has joined."""

    message_id: int
    chat: Chat
    sender: User | None = field(default=None, name="from")
    sender_chat: Chat | None = None
    message_thread_id: int | None = None
    is_topic_message: bool = False
    reply_to_message: Answered | None = None
    edit_date: int | None = None
    text: str = ""
    caption: str = ""
    entities: tuple[Entity, ...] = ()
    caption_entities: tuple[Entity, ...] = ()
    photo: tuple[Media, ...] = ()
    document: Media | None = None
    sticker: Media | None = None
    migrate_to_chat_id: int | None = None


class CallbackQuery(Struct):
    """The press of a button."""

    id: str
    sender: User = field(name="from")
    message: Message | None = None
    data: str = ""


class Stopped(Struct):
    """The press of a draft's stop button."""

    chat: Chat
    message_thread_id: int | None = None


class Update(Struct):
    """One event. It has at most one of the optional fields."""

    update_id: int
    message: Message | None = None
    edited_message: Message | None = None
    callback_query: CallbackQuery | None = None
    stopped_message_generation: Stopped | None = None


def result_as(kind: type[T], result: object) -> T:
    try:
        return msgspec.convert(result, kind)
    except msgspec.ValidationError as error:
        raise ChatError("unreachable", f"the answer is not the Bot API's ({error})") from None
