"""Who is heard in a chat, and who may approve there."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from tarry.chats.adapter import Person


def is_listed(person: Person, globs: Sequence[str]) -> bool:
    """No glob stands for a bot, since two bots that hear each other may never stop."""
    if person.is_bot:
        return person.id in globs
    return any(fnmatchcase(person.id, glob) for glob in globs)
