"""The names that a chat's threads and messages have in the host."""

import hashlib

import attrs

from tarry.messages import limits
from tarry.messages.history import Channel


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def _fitted(start: str, rest: str, most_chars: int) -> str:
    fits = len(start) + len(rest) <= most_chars and rest.isprintable()
    return start + (rest if fits else digest(rest))


@attrs.frozen
class Names:
    """Names follow from the platform's ids alone, so an event gets the same ones each time."""

    chat: str
    agent: str

    @property
    def source(self) -> str:
        """This is the source of the chat's writes, and the `server` of its channels."""
        return f"chat:{self.chat}"

    def address(self, room: str, thread: str | None = None) -> str:
        """The address of a thread, or without one that of a direct chat."""
        place = f"{room}/{thread}" if thread else room
        return _fitted(f"{self.agent}:{self.chat}/", place, limits.ADDRESS_CHARS)

    def write_id(self, *ids: str) -> str:
        return _fitted(f"{self.source}:", "/".join(ids), limits.ID_CHARS)

    def is_direct(self, address: str, channel: Channel) -> bool:
        return address == self.address(channel.id)
