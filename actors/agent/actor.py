"""The agent actor of one address: it runs the turns that the store actor hands it, one at a time.

A cancel is not among its messages. The store decides a cancel, and it interrupts the `LiveTurn`
directly, since a message would wait behind the very turn that it is meant to stop.
"""

import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import assert_never

from tarry.actors.agent.turn import TurnRunner
from tarry.actors.agent.turn_log import FencedError, SetAsideError
from tarry.actors.host_mode.gate import Activity, Gate, LiveTurn
from tarry.actors.mailbox import Mailbox
from tarry.actors.ports import TurnListener, TurnPhase
from tarry.actors.tracer import Tracer
from tarry.actors.writer import DiskView
from tarry.messages.history import Reply
from tarry.messages.protocol.agent import AgentMessage, RunTurn, Sleep
from tarry.messages.protocol.store import StoreMessage, TurnEnded
from tarry.messages.turns import StepResult

logger = logging.getLogger("tarry.plugins")


class AgentActor:
    """Owns the address's live turn. Between turns only a cache remains, in its `Inference`."""

    def __init__(
        self,
        address: str,
        store: Mailbox[StoreMessage],
        activity: Activity,
        *,
        new_runner: Callable[[LiveTurn, StepResult], Awaitable[TurnRunner]],
        gate: Gate,
        disk: DiskView,
        announce: Callable[[Reply], None],
        listeners: Sequence[TurnListener],
        tracer: Tracer | None,
    ) -> None:
        self._address = address
        self._store = store
        self._activity = activity
        self._new_runner = new_runner
        self._gate = gate
        self._disk = disk
        self._announce = announce
        self._listeners = listeners
        self._tracer = tracer

    async def run(self, inbox: Mailbox[AgentMessage]) -> None:
        while True:
            match message := await inbox.receive():
                case RunTurn(opened):
                    await self._run_turn(opened)
                    self._store.send(TurnEnded())
                case Sleep():
                    return
                case _:
                    assert_never(message)

    async def _run_turn(self, opened: StepResult) -> None:
        assert opened.turn
        phase: TurnPhase = "aborted"
        tracer, resumed = self._tracer, opened.status == "resumed"
        failure: BaseException | None = None
        try:
            with self._gate.turn(self._address, opened.turn.after, self._activity) as live:
                live.channel_key = opened.turn.channel_key
                if tracer:
                    tracer.begin_turn(live, resumed=resumed)
                self._tell_listeners("started")
                if queue := self._disk.queues.get(self._address):
                    live.is_urgent = queue.is_urgent
                    if queue.cancelled:
                        live.cancel()  # The cancel was committed after the turn was opened.
                runner = await self._new_runner(live, opened)
                reply = await runner.run(resumed=resumed)
                self._announce(reply)
            if reply.ending in ("replied", "silent", "cut_off", "refused"):
                phase = "completed"
            if tracer:
                await tracer.note_reply(reply)
        except SetAsideError as error:
            failure = error  # The store actor hands the turn over again when its time has come.
        except FencedError as error:
            failure = error  # Another host has taken the turn over, and will end it.
        except BaseException as error:
            failure = error
            if isinstance(error, Exception):
                phase = "failed"
            raise
        finally:
            if tracer:
                tracer.end_turn(self._address, failure)
            del failure  # An error's traceback has this frame, which must not have the error.
            self._tell_listeners(phase)

    def _tell_listeners(self, phase: TurnPhase) -> None:
        for listener in self._listeners:
            try:
                listener(self._address, phase)
            except Exception:  # A plugin that only watches must not be able to stop a turn.
                logger.exception("A turn listener failed")
