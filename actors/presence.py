"""Showing in a channel that an agent is at work there. Nothing of it is stored or retried."""

import logging
import math
from collections.abc import Awaitable, Callable, Mapping

import attrs
import trio

from tarry.actors.host_mode.gate import LiveTurn
from tarry.actors.ports import TurnPhase
from tarry.actors.runtime.nurseries import until
from tarry.messages.errors import TarryError
from tarry.messages.history import Channel
from tarry.messages.output import channel_of

logger = logging.getLogger("tarry.presence")

_LOOK_SECONDS = 1.0  # While typing is shown, a park is noticed within this long.


@attrs.define(eq=False, kw_only=True)
class Presence:
    """Follows the turns that answer one server's channels.

    Give the host `run` as a service, and `on_turn` as a turn listener.
    """

    _server: str
    _turns: Mapping[str, LiveTurn]
    _show_typing: Callable[[Channel, bool], Awaitable[object]]
    _every_seconds: float
    _delay_seconds: float = 0.0  # A turn that ends sooner than this shows nothing.
    # It is given a turn's address and channel, and is cancelled when the turn ends.
    _beside: Callable[[str, Channel], Awaitable[object]] | None = None
    _ended: dict[str, trio.Event] = attrs.Factory(dict)
    _nursery: trio.Nursery | None = None

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as self._nursery:
                await trio.sleep_forever()
        finally:
            self._nursery = None

    def on_turn(self, address: str, phase: TurnPhase) -> None:
        if phase != "started":
            if address in self._ended:
                self._ended.pop(address).set()
            return
        turn = self._turns[address]
        channel = channel_of(turn.channel_key)
        if self._nursery and channel and channel.server == self._server:
            ended = self._ended[address] = trio.Event()
            self._nursery.start_soon(self._type, turn, channel, ended)
            if self._beside:
                self._nursery.start_soon(self._run_beside, address, channel, ended)

    async def _run_beside(self, address: str, channel: Channel, ended: trio.Event) -> None:
        assert self._beside
        async with until(ended.wait):
            await self._beside(address, channel)

    async def _type(self, turn: LiveTurn, channel: Channel, ended: trio.Event) -> None:
        shown_at, seconds = -math.inf, self._delay_seconds
        while True:
            with trio.move_on_after(seconds):
                await ended.wait()
            is_working = not ended.is_set() and turn.activity.state != "parked"
            if is_working and trio.current_time() - shown_at >= self._every_seconds:
                shown_at = trio.current_time()
                await self._show(channel, is_typing=True)
            elif not is_working and shown_at > -math.inf:
                shown_at = -math.inf
                await self._show(channel, is_typing=False)
            if ended.is_set() and shown_at == -math.inf:
                return
            seconds = _LOOK_SECONDS if is_working else self._every_seconds

    async def _show(self, channel: Channel, *, is_typing: bool) -> None:
        try:
            await self._show_typing(channel, is_typing)
        except TarryError as error:
            logger.debug("Could not show typing in %s of %s: %s", channel.id, channel.server, error)
