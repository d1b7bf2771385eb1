"""The store actor of one address: it decides when the queue lands and when a turn begins.

It keeps nothing that is not in the database, so it can crash or sleep at any point. A turn's own
steps go straight to the flush supervisor, since passing them through here would only add a hop.
"""

from collections.abc import Awaitable, Callable
from typing import assert_never

import trio

from tarry.actors.agent.context.budget import ContextBudget
from tarry.actors.host_mode.gate import Activity, Gate
from tarry.actors.mailbox import Mailbox
from tarry.actors.runtime.timeouts import Timeouts
from tarry.actors.writer import DiskView, Writer
from tarry.messages.protocol.agent import AgentMessage, RunTurn, Sleep
from tarry.messages.protocol.store import Retire, StoreMessage, TurnEnded, Wake
from tarry.messages.turns import StepResult
from tarry.store.steps import BeginTurn


class StoreActor:
    """Owns the address's timers, and the count of the turns that it has handed to the agent."""

    def __init__(
        self,
        address: str,
        agent: Mailbox[AgentMessage],
        activity: Activity,
        *,
        budget: ContextBudget,
        idle_timeouts: Timeouts,
        writer: Writer,
        disk: DiskView,
        gate: Gate,
        render: Callable[[str], Awaitable[None]],
        now: Callable[[], float],
    ) -> None:
        self._address = address
        self._agent = agent
        self._activity = activity
        self._budget = budget
        self._idle_timeouts = idle_timeouts
        self._writer = writer
        self._disk = disk
        self._gate = gate
        self._render = render
        self._now = now
        self._turns = 0
        self._is_retiring = False

    async def run(self, inbox: Mailbox[StoreMessage]) -> None:
        """Returns when the address goes to sleep."""
        while messages := inbox.take_waiting() or await self._work_or_wait(inbox):
            for message in messages:
                match message:
                    case Wake(begun):
                        if begun:
                            await self._hand_over(await begun.wait())
                    case TurnEnded():
                        self._turns -= 1
                    case Retire():
                        self._is_retiring = True
                    case _:
                        assert_never(message)
        self._agent.send(Sleep())

    async def _work_or_wait(self, inbox: Mailbox[StoreMessage]) -> list[StoreMessage]:
        """With the inbox empty, do what the queue calls for. No message means: go to sleep."""
        if self._turns:
            return [await inbox.receive()]
        queue = self._disk.queues.get(self._address)
        seconds = queue.wait_seconds(self._now()) if queue and self._gate.is_open else None
        if seconds is None:
            return inbox.take_waiting() if self._is_retiring else [await self._wait_idly(inbox)]
        if seconds == 0:
            await self._hand_over(await self._begin_turn(rendered=False))
            return [Wake()]
        if self._is_retiring:  # The supervisor will start the address again when its turn is due.
            return inbox.take_waiting()
        self._activity.show("waiting", why="a wake rule is holding its turn back")
        message: StoreMessage = Wake()
        with trio.move_on_after(seconds):
            message = await inbox.receive()
        self._activity.show("idle")
        return [message]

    async def _wait_idly(self, inbox: Mailbox[StoreMessage]) -> StoreMessage:
        """The next message, which is `Retire` if no other comes within `idle_seconds`."""

        def retire() -> None:
            if not inbox.depth:
                inbox.send(Retire())

        self._idle_timeouts.add(retire)
        try:
            return await inbox.receive()
        finally:
            self._idle_timeouts.remove(retire)

    async def _begin_turn(self, *, rendered: bool) -> StepResult:
        # A turn that a write has opened during the render comes with a `Wake` of its own.
        landing_bytes = self._budget.landing_bytes
        operation = BeginTurn(
            self._address, landing_bytes, rendered=rendered, may_resume=not rendered
        )
        return await self._writer.commit(operation)

    async def _hand_over(self, result: StepResult) -> None:
        """Give the agent the turn that a `BeginTurn` has opened, if it has opened one."""
        if result.status == "unrendered" and not self._turns:
            await self._render(self._address)
            result = await self._begin_turn(rendered=True)
        if result.turn:
            self._turns += 1
            self._agent.send(RunTurn(result))
