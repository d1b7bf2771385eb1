"""The places that one model call needs: one of its agent's share, and one of its provider's."""

from tarry.actors.agent.provider_line import ProviderLine
from tarry.actors.agent.router import ModelRoute
from tarry.actors.host_mode.gate import LiveTurn
from tarry.actors.line import Line
from tarry.actors.runtime.nurseries import until


class Places:
    """Owns the places that a turn holds for its next call.

    The agent's comes first, so a call that is over its agent's share holds up no other agent.
    """

    __slots__ = ("_has_share", "_held", "_live", "_share", "_wanted")

    def __init__(self, share: Line | None, live: LiveTurn) -> None:
        self._share = share
        self._live = live
        self._has_share = False
        self._wanted: ProviderLine | None = None
        self._held: ProviderLine | None = None

    def take(self, route: ModelRoute) -> bool:
        """Take whichever places are free. Returns whether the turn now has all that it needs."""
        self._wanted = route.provider
        if self._held and self._held is not self._wanted:
            self._leave_provider()
        if self._share and not self._has_share:
            self._has_share = self._share.try_enter()
            if not self._has_share:
                return False
        if self._held and self._held.pause_seconds():  # The pause began as the place was given.
            self._leave_provider()
        if self._wanted and not self._held and self._wanted.line.try_enter():
            self._held = self._wanted
        return self._held is self._wanted

    @property
    def why(self) -> str:
        return self._next_line().why

    async def wait(self) -> None:
        """After `take` has failed, wait for the first place that is missing."""
        line = self._next_line()
        if self._wanted and line is not self._share:
            self._wanted.note_waiter()
        self._live.activity.line = line
        try:
            await line.wait_to_enter(self._live.address, is_urgent=self._live.is_urgent)
        finally:
            self._live.activity.line = None
        self._live.activity.parked_since = None  # To be let in is progress.
        if line is self._share:
            self._has_share = True
        else:
            self._held = self._wanted

    async def wait_unless_paused(self) -> None:
        """Like `wait`, for a call that has another model to go to if its provider pauses."""
        if not self._wanted:
            await self.wait()
        else:
            async with until(self._wanted.paused.listen().wait):
                await self.wait()

    def give_back(self) -> None:
        if self._held:
            self._leave_provider()
        if self._share and self._has_share:
            self._has_share = False
            self._share.leave()

    def _next_line(self) -> Line:
        if self._share and not self._has_share:
            return self._share
        assert self._wanted
        return self._wanted.line

    def _leave_provider(self) -> None:
        assert self._held
        held, self._held = self._held, None
        held.leave()
