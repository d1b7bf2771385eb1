"""The two actors of an address.

The store actor decides when the queue lands and a turn begins. It hands each turn to the agent
and waits for its end, so an address has one flush or one turn at a time. Neither keeps anything
that is not in the store, so the pair can crash or sleep at any point.
"""

from contextlib import suppress

import attrs
import trio

from tarry.actors.agent.kit import Kit
from tarry.actors.agent.mind import Mind
from tarry.actors.agent.steps import FencedError, Steps
from tarry.actors.agent.turn import TurnRunner
from tarry.actors.core import Core
from tarry.actors.hostmode.gate import Activity
from tarry.actors.replies import Replies
from tarry.actors.slot import Slot
from tarry.store.steps import Flush, Stepped


@attrs.frozen
class Look:
    """The backlog or the gate has changed. One of these waiting is as good as many."""


@attrs.frozen
class RunTurn:
    opened: Stepped
    reply_to: Slot[None]


class Pair:
    def __init__(self, core: Core, kit: Kit, replies: Replies, address: str) -> None:
        self.address = address
        self.activity = Activity()
        self.crowded_out = False  # Another address needs its place: sleep as soon as it is idle.
        self._core = core
        self._kit = kit
        self._replies = replies
        self._mailbox, self._inbox = trio.open_memory_channel[Look](1)
        self._listening = False
        self._occupied = False  # With a flush or a turn.
        self._early_flush: Slot[Stepped] | None = None

    def flush_early(self) -> None:
        """A waking write is on its way to disk. If idle, begin its turn in the same commit."""
        if not self._occupied and not self._early_flush:
            flush = Flush(self.address, self._kit.flush_bytes)
            self._early_flush = self._core.journal.commit_nowait(flush)
            self.nudge()

    def nudge(self) -> None:
        if self._listening:  # Otherwise it looks before it next waits.
            self._listening = False
            with suppress(trio.WouldBlock):
                self._mailbox.send_nowait(Look())

    async def run(self) -> None:
        """Returns when the address has been idle long enough to sleep."""
        to_agent, agent_inbox = trio.open_memory_channel[RunTurn](1)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._run_agent, agent_inbox)
            with to_agent:
                await self._run_store(to_agent)

    async def _run_store(self, agent: trio.MemorySendChannel[RunTurn]) -> None:
        core = self._core
        while True:
            backlog = core.journal.backlog.get(self.address)
            wait = backlog.wait_seconds(core.now()) if backlog and core.gate.is_open else None
            if wait == 0 or self._early_flush:
                await self._flush(agent)
                continue
            if self.crowded_out and wait is None:
                return
            if wait is not None:
                self.activity.show("waiting", why="a wake rule is holding its turn back")
            self._listening = True
            try:
                with trio.move_on_after(wait or self._kit.config.idle_seconds):
                    await self._inbox.receive()
            finally:
                nudged, self._listening = not self._listening, False
            if wait is not None:
                self.activity.show("idle")
            elif not nudged:
                return

    async def _flush(self, agent: trio.MemorySendChannel[RunTurn]) -> None:
        core, budget = self._core, self._kit.flush_bytes
        early, self._early_flush, self._occupied = self._early_flush, None, True
        flushed = await (
            early.wait() if early else core.journal.commit(Flush(self.address, budget))
        )
        if flushed.status == "unrendered":
            await core.coalescer.render(self.address)
            flushed = await core.journal.commit(Flush(self.address, budget, rendered=True))
        self._occupied = flushed.turn is not None
        if flushed.turn:
            ended: Slot[None] = Slot()
            agent.send_nowait(RunTurn(flushed, ended))
            await ended.wait()

    async def _run_agent(self, inbox: trio.MemoryReceiveChannel[RunTurn]) -> None:
        mind = Mind(self._core, self._kit, self.address)
        async for request in inbox:
            self._tell("started")
            phase = "aborted"
            try:
                phase = await self._run_turn(mind, request.opened)
            except Exception:
                phase = "failed"
                raise
            finally:
                self._tell(phase)
            self._occupied = False
            request.reply_to.answer(None)

    async def _run_turn(self, mind: Mind, opened: Stepped) -> str:
        core, kit = self._core, self._kit
        assert opened.turn
        registered = core.gate.turn(self.address, opened.turn.after, self.activity)
        with registered as live, suppress(FencedError):
            if (backlog := core.journal.backlog.get(self.address)) and backlog.cancelled:
                live.cancel()  # The cancel was committed between the flush and now.
            steps = Steps(core, live, opened, kit.flush_bytes)
            reply = await TurnRunner(core, kit, mind, steps).run(resumed=opened.status == "resumed")
            mind.remember(steps)
            self._replies.announce(reply)
            return "completed" if reply.ending in ("replied", "silent") else "aborted"
        return "aborted"

    def _tell(self, phase: str) -> None:
        for listener in self._core.on_turn:
            listener(self.address, phase)
