"""`inference/lifecycle`: telling a server when its agents' turns begin and end, and no more."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from tarry.mcp.mcpl.session import McplSession
from tarry.mcp.rpc import Json
from tarry.messages.writes import agent_of
from tarry.plugin import TurnPhase

if TYPE_CHECKING:
    from tarry.mcp.frames import FrameRouter


class TurnReporter:
    """Owns what one server has been told of the turns that are under way."""

    def __init__(self, session: McplSession, new_id: Callable[[], str]) -> None:
        self._new_id = new_id
        self._session = session
        self._frames: FrameRouter | None = None
        self._counts: Counter[str] = Counter()  # It counts each agent's turns in this run.
        self._turns: dict[str, Json] = {}  # It has the turn that is under way at each address.

    async def run(self, frames: "FrameRouter") -> None:
        """Report turns on this connection until it ends, beginning with those under way."""
        self._frames = frames
        for turn in self._turns.values():
            self._tell(turn, "started")
        try:
            await trio.sleep_forever()
        finally:
            self._frames = None

    def on_turn(self, address: str, phase: TurnPhase) -> None:
        agent = agent_of(address)
        if agent not in self._session.agents:
            return
        if phase == "started":
            self._turns[address] = {
                "inferenceId": f"inf_{self._new_id()}",
                "conversationId": address,
                "turnIndex": self._counts[agent],
            }
            self._counts[agent] += 1
            self._tell(self._turns[address], phase)
        else:
            self._tell(self._turns.pop(address), phase)

    def _tell(self, turn: Json, phase: TurnPhase) -> None:
        if self._frames and "inferenceLifecycle" in self._session.policy.capabilities:
            self._frames.send({"method": "inference/lifecycle", "params": turn | {"phase": phase}})
