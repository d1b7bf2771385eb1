"""What the host knows of one model's server: at first from a table, and then from experience."""

import logging
import zlib
from collections.abc import Sequence

import attrs

from tarry.actors.ports import ToolSpec
from tarry.messages import json
from tarry.messages.codec import from_json, to_json
from tarry.messages.profiles import Profile

logger = logging.getLogger("tarry.models")

# A server may be upgraded, or given another model. Learning a thing again costs one rejection.
MEMORY_SECONDS = 7 * 86_400


@attrs.frozen
class _Stored:
    """The fact that keeps what was learnt."""

    learnt: Profile
    since: float


def key_of(tool: ToolSpec) -> str:
    """A tool that has been changed gets another key, and so another chance."""
    return f"{tool.name} {zlib.crc32(json.dumps([tool.description, tool.schema])):08x}"


class ModelProfile:
    """Owns what has been learnt of one model. The router stores it, and restores it."""

    def __init__(self, server: str = "", given: Profile | None = None) -> None:
        self.server = server
        self.current = self._given = given or Profile()  # It is replaced whenever it changes.
        self.is_unsaved = False
        self._learnt = Profile()
        self._since: float | None = None  # The oldest of what was learnt is from this time.
        self._offer: tuple[Sequence[ToolSpec], Profile, Sequence[ToolSpec]] | None = None

    def learn(self, lesson: Profile) -> None:
        if self.current | lesson != self.current:
            self._set(self._learnt | lesson)
            self.is_unsaved = True
            logger.info("Requests to a model are changed: %s", ", ".join(_describe(lesson)))

    def describe(self) -> tuple[str, ...]:
        return _describe(self._learnt)

    def save(self, now: float) -> str:
        self.is_unsaved, self._since = False, self._since or now
        return to_json(_Stored(self._learnt, self._since)).decode()

    def restore(self, body: str | None) -> None:
        if body:
            stored = from_json(body, _Stored)
            self._set(stored.learnt | self._learnt)
            self._since = stored.since

    def forget_if_old(self, now: float) -> None:
        if self._since is not None and abs(now - self._since) > MEMORY_SECONDS:
            self._set(Profile())
            self._since = None

    def tools_taken(self, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
        """Those of `tools` that the server takes. It is `tools` itself if that is all of them."""
        profile, offer = self.current, self._offer
        if not profile.rejected_tools and len(tools) <= (profile.most_tools or len(tools)):
            return tools
        if not offer or offer[0] is not tools or offer[1] is not profile:
            taken = [tool for tool in tools if key_of(tool) not in profile.rejected_tools]
            taken = taken[: profile.most_tools]
            offer = self._offer = tools, profile, tools if len(taken) == len(tools) else taken
        return offer[2]

    def _set(self, learnt: Profile) -> None:
        self._learnt, self.current = learnt, self._given | learnt


def _describe(profile: Profile) -> tuple[str, ...]:
    numbers = ("most_tools", "most_output_tokens", "context_tokens")
    return (
        *([f"api {profile.api}"] if profile.api else []),
        *sorted(profile.quirks),
        *[f"without {field}" for field in sorted(profile.omitted_fields)],
        *[f"without the tool {key.split()[0]}" for key in sorted(profile.rejected_tools)],
        *[f"{name} {number}" for name in numbers if (number := getattr(profile, name))],
    )
