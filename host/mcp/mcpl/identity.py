"""The names under which a server's events are stored, so that a retry is the same write."""

from collections import OrderedDict
from hashlib import blake2b

import orjson

from tarry.messages import limits
from tarry.messages.config import ServerConfig

_EVENTS_REMEMBERED = 1_024
_VERSIONS_REMEMBERED = 16


def _digest(value: object, size: int) -> str:
    return blake2b(orjson.dumps(value), digest_size=size).hexdigest()


class Identity:
    def __init__(self, name: str, config: ServerConfig) -> None:
        # Another command or URL is another server, which cannot touch this one's events.
        self.binding = _digest([name, config.command, list(config.args), config.url], 6)
        self._versions: OrderedDict[str, list[tuple[str, object, str]]] = OrderedDict()

    def of_keyed(self, event_id: str) -> str:
        write_id = f"{self.binding}:{event_id}"
        if write_id.isprintable() and len(write_id) <= limits.ID_CHARS:
            return write_id
        return f"{self.binding}#{_digest(event_id, 16)}"

    def of_plain(self, event_id: str, content: object, timestamp: object) -> str:
        """Some servers give all edits of a message one id, so the content counts too."""
        return self.of_keyed(
            f"{event_id}#{self._version(event_id, _digest(content, 8), timestamp)}"
        )

    def _version(self, event_id: str, digest: str, timestamp: object) -> str:
        """An edit back to an earlier text is told from a retry of that text by its timestamp."""
        seen = self._versions.setdefault(event_id, [])
        if len(self._versions) > _EVENTS_REMEMBERED:
            self._versions.popitem(last=False)
        alike = [each for each in seen if each[0] == digest]
        for each in alike:
            if each[1] == timestamp or each is seen[-1]:
                return each[2]
        version = _digest([digest, timestamp], 8) if alike else digest
        seen[:] = [*seen[-_VERSIONS_REMEMBERED:], (digest, timestamp, version)]
        return version
