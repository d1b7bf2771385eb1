"""The turn: ask the model, run its calls, land what has come, until it answers without calls.

Each step is stored before it is acted on, and the stored steps are all that a turn needs. So a
turn that is taken up after a crash differs from a new one only in `_recover`.
"""

from typing import Any

import attrs

from tarry.actors.agent.kit import SILENCE, Kit
from tarry.actors.agent.mind import Mind
from tarry.actors.agent.round import PlannedCall, Rounds
from tarry.actors.agent.steps import Steps
from tarry.actors.core import Core
from tarry.actors.hostmode.gate import TurnCancelledError
from tarry.messages import results
from tarry.messages.errors import StoreRejectedError
from tarry.messages.history import Ending, Message, Reply, Text, ToolCall
from tarry.store.approvals import WithdrawApprovals
from tarry.store.operation import Operation
from tarry.store.reads import reply_of
from tarry.store.steps import NoteStop

Also = tuple[Operation[Any], ...]

# A call may be what ends the process. At this many recoveries a turn stops repeating calls,
MOST_REPEATS = 3
MOST_RECOVERIES = 5  # and at this many it ends, in case the model goes on making that call.


class TurnRunner:
    """Runs one turn, from its first stored step or its latest, to its end."""

    def __init__(self, core: Core, kit: Kit, mind: Mind, steps: Steps) -> None:
        self.core = core
        self.kit = kit
        self.mind = mind
        self.steps = steps
        self._rounds = Rounds(kit, steps, core.alerts)

    async def run(self, *, resumed: bool) -> Reply:
        await self.steps.recall()
        try:
            try:
                return await self._run(resumed=resumed)
            except StoreRejectedError as error:
                reason = f"The turn was stopped, as one of its steps could not be stored. {error}"
                self.core.alerts.alert("step-rejected", reason, agent=self.steps.live.address)
                return await self._stop("The turn was stopped, as a step could not be stored.")
        except TurnCancelledError:
            self.steps.live.parked = False
        finally:
            if self.core.gate.stopping and self.steps.turn.running:
                self.core.journal.commit_nowait(NoteStop(self.steps.live.address))
        return await self._end(_notice("The turn was cancelled."), "cancelled")

    async def _run(self, *, resumed: bool) -> Reply:
        steps, live = self.steps, self.steps.live
        if steps.turn.cancelled:
            live.cancel()
        await live.pass_gate()
        if steps.turn.running and steps.turn.recoveries >= MOST_REPEATS:
            self._alert_crash_loop()
            if steps.turn.recoveries >= MOST_RECOVERIES:
                return await self._stop("The turn was stopped, as the host kept stopping in it.")
        for wait in self.kit.toolbox.starting[:]:
            await live.park("its servers are starting", wait)
        if resumed:
            await self._recover()
        return await self._converse()

    async def _converse(self) -> Reply:
        steps, live = self.steps, self.steps.live
        while True:
            if self.core.gate.stopping or steps.turn.must_read:
                await live.pass_gate()
            if live.cancelled:
                raise TurnCancelledError
            if steps.turn.must_read:  # The host was quiesced, so the write could not land earlier.
                await steps.store(then="think")
                continue
            if steps.approved:
                await self._rounds.wait_for_servers(steps.approved)
                await self._act(Message("assistant", tuple(steps.approved)), ())
                continue
            if steps.turn.steps >= self.kit.config.max_steps:
                return await self._stop_at_limit()
            live.activity.show("thinking", self.kit.model.name)
            answer, also = await self.mind.answer(steps)
            if answer.calls:
                await self._act(self._with_own_ids(answer), also)
            elif answer.text.strip() == SILENCE:
                return await self._end(answer, "silent", also)
            elif answer.text.strip():
                return await self._end(answer, "replied", also)
            else:
                return await self._end(_notice("The model gave an empty answer."), "silent", also)

    async def _act(self, answer: Message, also: Also) -> None:
        unstored: tuple[Message, ...] = (answer,)
        if self.core.gate.stopping:  # Calls that never started can run after the restart.
            await self.steps.store(answer, also=also)
            await self.steps.live.pass_gate()
            unstored, also = (), ()
        await self._rounds.run([self._rounds.plan(call) for call in answer.calls], unstored, also)

    async def _recover(self) -> None:
        """Give each call that has no result either an unknown outcome, or a new start."""
        steps = self.steps
        if steps.live.cancelled:
            raise TurnCancelledError
        lost, again, calls = [], [], steps.open_calls.values()
        await self._rounds.wait_for_servers([c for c in calls if not self._may_have_run(c)])
        for call in calls:
            planned = attrs.evolve(self._rounds.plan(call), may_have_run=self._may_have_run(call))
            if steps.turn.calls_started and steps.turn.recoveries >= MOST_REPEATS:
                lost.append(results.error_result(call.id, results.CRASH_LOOP))
            elif planned.may_have_run and not self._may_repeat(planned):
                lost.append(results.error_result(call.id, results.CRASHED))
            else:
                again.append(planned)
        if again:
            await self._rounds.run(again, tuple(lost))
        else:
            await steps.store(*lost, then="think")

    def _may_have_run(self, call: ToolCall) -> bool:
        turn = self.steps.turn
        return turn.calls_started and turn.running.get(call.id) != "atomic"

    def _may_repeat(self, planned: PlannedCall) -> bool:
        """The config may have changed since the call started, so it must allow it then and now."""
        kind_then = self.steps.turn.running.get(planned.invocation.call.id)  # Format 1 has none.
        return kind_then != "once" and planned.kind == "idempotent"

    def _alert_crash_loop(self) -> None:
        names = sorted({call.name for call in self.steps.open_calls.values()})
        self.core.alerts.alert(
            "crash-loop",
            f"The host has stopped {self.steps.turn.recoveries} times in a row in tool calls, "
            f"the last time in {', '.join(names)}. The call is not repeated. Check whether the "
            "tool ends the process.",
            agent=self.steps.live.address,
            data={"tools": names},
        )

    def _with_own_ids(self, answer: Message) -> Message:
        """Providers repeat ids, and leave them out. The host's are unique."""
        new_id = self.core.intake.new_id
        content = [
            ToolCall(f"call_{new_id()}", block.name, block.arguments, block.problem)
            if type(block) is ToolCall
            else block
            for block in answer.content
        ]
        return Message("assistant", tuple(content), usage=answer.usage)

    async def _stop_at_limit(self) -> Reply:
        reason = f"The turn was stopped at its limit of {self.kit.config.max_steps} steps."
        reply = await self._stop(reason)
        self.core.alerts.alert("step-limit", reason, agent=self.steps.live.address)
        return reply

    async def _stop(self, reason: str) -> Reply:
        return await self._end(_notice(reason), "stopped")

    async def _end(self, last: Message, ending: Ending, also: Also = ()) -> Reply:
        """Close the history. Raises `TurnCancelledError` if a cancel has come before this reply."""
        steps, live = self.steps, self.steps.live
        reply_id = f"reply_{self.core.intake.new_id()}"
        last = Message(last.role, last.content, usage=last.usage, ending=ending, reply_id=reply_id)
        reply = reply_of(live.address, last, tuple(steps.write_ids))
        effects = [each for hook in self.core.on_reply for each in hook(reply, steps.channel)]
        if steps.approval_ids:
            ids = tuple(filter(None, steps.approval_ids.values()))
            also += (WithdrawApprovals(live.address, ids),)
        never_ran = results.NOT_RUN if ending == "cancelled" else results.NOT_STARTED
        unanswered = [
            results.error_result(
                call.id, results.CRASHED if self._may_have_run(call) else never_ran
            )
            for call in steps.open_calls.values()
        ]
        if not await steps.store(*unanswered, last, then="end", also=also, effects=tuple(effects)):
            raise TurnCancelledError
        return reply


def _notice(text: str) -> Message:
    return Message("notice", (Text(text),))
