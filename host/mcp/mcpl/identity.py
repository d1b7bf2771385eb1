"""The names under which a server's events are stored, so that a retry is the same write."""

from collections import OrderedDict
from hashlib import blake2b
from typing import NamedTuple

from tarry.messages import json, limits
from tarry.messages.config import ServerConfig

_EVENTS_REMEMBERED = 1_024
_VERSIONS_REMEMBERED = 16


def _digest(value: object, *, size: int) -> str:
    return blake2b(json.dumps(value), digest_size=size).hexdigest()


class _Version(NamedTuple):
    """One text that an event has had, and the name that it was stored under."""

    content_digest: str
    timestamp: object
    name: str


class EventIds:
    """Gives one server's events their write ids, and owns the recent versions of each event."""

    def __init__(self, name: str, config: ServerConfig) -> None:
        # The *binding* stands for the server in all that is stored. Another command or URL under
        # the same name is another server, and cannot touch this one's events.
        self.binding = _digest([name, config.command, list(config.args), config.url], size=6)
        self._versions: OrderedDict[str, list[_Version]] = OrderedDict()

    def keyed_write_id(self, event_id: str) -> str:
        """Name an event that has a coalescing key. Its own id is enough to tell a retry."""
        write_id = f"{self.binding}:{event_id}"
        if write_id.isprintable() and len(write_id) <= limits.ID_CHARS:
            return write_id
        return f"{self.binding}#{_digest(event_id, size=16)}"

    def plain_write_id(self, event_id: str, content: object, timestamp: object) -> str:
        """Name any other event. Some servers give all edits one id, so the content counts too."""
        version = self._name_version(event_id, _digest(content, size=8), timestamp)
        return self.keyed_write_id(f"{event_id}#{version}")

    def _name_version(self, event_id: str, digest: str, timestamp: object) -> str:
        """Only its timestamp tells an edit back to an earlier text from a retry of that text."""
        seen = self._versions.setdefault(event_id, [])
        if len(self._versions) > _EVENTS_REMEMBERED:
            self._versions.popitem(last=False)
        same_content = [version for version in seen if version.content_digest == digest]
        for version in same_content:
            if version.timestamp == timestamp or version is seen[-1]:
                return version.name
        name = _digest([digest, timestamp], size=8) if same_content else digest
        seen[:] = [*seen[-_VERSIONS_REMEMBERED:], _Version(digest, timestamp, name)]
        return name
