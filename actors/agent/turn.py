"""The turn: ask the model, run its calls, land what has come, until it answers without calls.

Each step is stored before it is acted on, and the stored steps are all that a turn needs. So a
turn that is taken up after a crash differs from a new one only in `_recover`.
"""

from collections.abc import Callable
from typing import Any

import attrs

from tarry.actors.agent import conduct
from tarry.actors.agent.answers import is_call_as_text, is_silence
from tarry.actors.agent.call import CallRunner
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.inference import Inference
from tarry.actors.agent.round import PlannedCall, Rounds
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.alerts import Alerts
from tarry.actors.host_mode.gate import TurnCancelledError
from tarry.actors.ports import ModelError
from tarry.messages import results
from tarry.messages.errors import StoreRejectedError
from tarry.messages.history import Channel, Ending, Message, Reply, Text, ToolCall
from tarry.store.approvals import WithdrawApprovals
from tarry.store.operation import Operation
from tarry.store.reads import reply_of
from tarry.store.steps import NoteStop

Operations = tuple[Operation[Any], ...]

# A call may be what ends the process, so after this many crashes in a row no call is repeated.
MOST_REPEATS = 3
# After this many the turn ends, in case the model goes on making that call.
MOST_RECOVERIES = 5
# When one call has had the same result so many times, the model is told, and then the turn ends.
_TELL_AT_REPEATS = (3, 10)
_STOP_AT_REPEATS = 15
_MOST_CALLS_AS_TEXT = 3
_MOST_WRONG_OUTPUTS = 3
_REFUSED = "The model refused to answer."  # The provider's own words are only for the history.


class TurnRunner:
    """Runs one turn, from its first stored step or its latest, to its end."""

    def __init__(
        self,
        agent: AgentDefinition,
        inference: Inference,
        log: TurnLog,
        *,
        alerts: Alerts,
        new_id: Callable[[], str],
        post_reply: Callable[[Reply, Channel | None], Operations],
    ) -> None:
        self._agent = agent
        self._inference = inference
        self._log = log
        self._alerts = alerts
        self._new_id = new_id
        self._post_reply = post_reply  # It gives what to commit to have the reply delivered.
        self._rounds = Rounds(agent, log, alerts, CallRunner(agent, log, alerts))

    async def run(self, *, resumed: bool) -> Reply:
        await self._log.recall()
        try:
            try:
                return await self._run(resumed=resumed)
            except StoreRejectedError as error:
                reason = f"The turn was stopped, as one of its steps could not be stored. {error}"
                self._alerts.alert("step-rejected", reason, agent=self._log.live.address)
                return await self._stop("The turn was stopped, as a step could not be stored.")
        except TurnCancelledError:
            self._log.live.parked = False
        finally:
            if self._log.live.is_host_stopping:
                self._log.record(NoteStop(self._log.live.address))
        return await self._end(_notice("The turn was cancelled."), "cancelled")

    async def _run(self, *, resumed: bool) -> Reply:
        log, live = self._log, self._log.live
        if log.turn.cancelled:
            live.cancel()
        await log.pass_gate()
        if log.turn.running and log.turn.recoveries >= MOST_REPEATS:
            self._alert_crash_loop()
            if log.turn.recoveries >= MOST_RECOVERIES:
                return await self._stop("The turn was stopped, as the host kept stopping in it.")
        for server in self._agent.toolbox.servers:
            if server.is_starting:
                await log.park("its tools are starting", server.wait_started)
        if resumed:
            log.has_lost_call = log.follows_crash and not (log.open_calls or log.approved)
            await self._recover()
        return await self._converse()

    async def _converse(self) -> Reply:
        log, live = self._log, self._log.live
        while True:
            if self._log.live.is_host_stopping or log.turn.must_read:
                await log.pass_gate()
            if live.cancelled:
                raise TurnCancelledError
            if log.turn.must_read:  # The host was quiesced, so the write could not land earlier.
                await log.store(then="think")
                continue
            if log.approved:
                await self._rounds.wait_for_servers(log.approved)
                await self._act(Message("assistant", tuple(log.approved), source="host"), ())
                continue
            if reply := await self._check_progress() or await self._think():
                return reply

    async def _check_progress(self) -> Reply | None:
        """End a turn that goes on for too long, or that keeps making the same call."""
        log, most_steps = self._log, self._agent.config.max_steps
        if (wrong := log.conduct.wrong_outputs) >= _MOST_WRONG_OUTPUTS:
            return await self._stop(
                f"The turn was stopped, as {wrong} answers did not fit the schema."
            )
        if log.turn.steps >= most_steps:
            reason = f"The turn was stopped at its limit of {most_steps} steps."
            return await self._stop_at_limit(reason)
        if log.turn.steps < _TELL_AT_REPEATS[0]:
            return None
        repeats, told = log.conduct.most_repeats(), log.conduct.told.get(conduct.REPEATING, 0)
        if repeats >= _STOP_AT_REPEATS and told:
            reason = f"The turn was stopped, as one call had the same result {repeats} times."
            return await self._stop_at_limit(reason)
        if told < sum(repeats >= count for count in _TELL_AT_REPEATS):
            await log.store(_notice(conduct.REPEATING))
        return None

    async def _think(self) -> Reply | None:
        """Get an answer, and act on it. Returns the reply if that has ended the turn."""
        log = self._log
        log.live.activity.show("thinking", self._agent.router.routes[0].model.name)
        try:
            answer, also = await self._inference.answer(log)
        except ModelError as refusal:
            notice = _notice(f"The model refused to answer: {refusal}")
            return await self._end(notice, "refused")
        text = answer.text
        if answer.calls:
            await self._act(self._with_own_ids(answer), also)
        elif log.output_schema is not None:
            return await self._check_output(answer, log.output_schema, also)
        elif is_call_as_text(text, self._inference.tools_offered):
            return await self._ask_for_a_real_call(also)
        elif is_silence(text):
            if not self._said() or conduct.NOT_POSTED in log.conduct.told:
                return await self._end(answer, "silent", also)
            answer = attrs.evolve(answer, ending=None)
            await log.store(answer, _notice(conduct.NOT_POSTED), then="think", also=also)
        elif answer.ending == "cut_off":
            last = answer if text.strip() else _notice("The model ran out of room to answer.")
            return await self._end(last, "cut_off", also)
        elif text.strip():
            return await self._end(answer, "replied", also)
        elif said := self._said():
            return await self._end(Message("assistant", (Text(said),)), "replied", also)
        else:
            return await self._end(_notice("The model gave an empty answer."), "silent", also)
        return None

    async def _check_output(
        self, answer: Message, schema: dict[str, Any], also: Operations
    ) -> Reply | None:
        """End the turn if the answer fits the schema, or else tell the model what is wrong."""
        from tarry.actors.output_schemas import problem_with

        if answer.ending == "cut_off":
            problem = "it was cut off at the limit on output, and must be shorter"
        elif found := await problem_with(answer.text, schema):
            problem = found
        else:
            return await self._end(answer, "replied", also)
        if is_call_as_text(answer.text, self._inference.tools_offered):
            return await self._ask_for_a_real_call(also)
        self._inference.take_back_text()
        kept = [attrs.evolve(answer, ending=None)] if answer.text.strip() else []
        notice = Message("notice", (Text(conduct.WRONG_OUTPUT + problem),), output_schema=schema)
        await self._log.store(*kept, notice, then="think", also=also)
        return None

    def _said(self) -> str:
        """What the model has said beside its calls, and could be posted."""
        tools = self._inference.tools_offered
        texts = dict.fromkeys(self._log.conduct.said)
        return "\n\n".join(
            it for it in texts if not is_silence(it) and not is_call_as_text(it, tools)
        )

    async def _ask_for_a_real_call(self, also: Operations) -> Reply | None:
        """The answer itself is not kept, since the model would take it for an example."""
        log = self._log
        self._inference.take_back_text()
        if log.conduct.told.get(conduct.CALL_AS_TEXT, 0) + 1 < _MOST_CALLS_AS_TEXT:
            await log.store(_notice(conduct.CALL_AS_TEXT), then="think", also=also)
            return None
        reason = "The turn was stopped, as the model keeps writing its tool calls as text."
        reply = await self._stop(reason, also)
        self._alerts.alert("calls-as-text", reason, agent=log.live.address)
        return reply

    async def _act(self, answer: Message, also: Operations) -> None:
        unstored: tuple[Message, ...] = (answer,)
        if self._log.live.is_host_stopping:  # Calls that never started can run after the restart.
            await self._log.store(answer, also=also)
            await self._log.pass_gate()
            unstored, also = (), ()
        await self._rounds.run([self._rounds.plan(call) for call in answer.calls], unstored, also)

    async def _recover(self) -> None:
        """Give each call that has no result either an unknown outcome, or a new start."""
        log = self._log
        if log.live.cancelled:
            raise TurnCancelledError
        lost, again, calls = [], [], log.open_calls.values()
        await self._rounds.wait_for_servers([c for c in calls if not self._may_have_run(c)])
        for call in calls:
            planned = attrs.evolve(self._rounds.plan(call), may_have_run=self._may_have_run(call))
            if log.turn.calls_started and log.turn.recoveries >= MOST_REPEATS:
                lost.append(results.error_result(call.id, results.CRASH_LOOP))
            elif planned.may_have_run and not self._may_repeat(planned):
                lost.append(results.error_result(call.id, results.CRASHED))
            else:
                again.append(planned)
        if again:
            await self._rounds.run(again, tuple(lost))
        else:
            await log.store(*lost, then="think")

    def _may_have_run(self, call: ToolCall) -> bool:
        turn = self._log.turn
        return turn.calls_started and turn.running.get(call.id) != "atomic"

    def _may_repeat(self, planned: PlannedCall) -> bool:
        """The config may have changed since the call started, so it must allow it then and now."""
        kind_then = self._log.turn.running.get(planned.invocation.call.id)  # Format 1 lacks it.
        return kind_then != "once" and planned.kind == "idempotent"

    def _alert_crash_loop(self) -> None:
        names = sorted({call.name for call in self._log.open_calls.values()})
        self._alerts.alert(
            "crash-loop",
            f"The host has stopped {self._log.turn.recoveries} times in a row in tool calls, "
            f"the last time in {', '.join(names)}. The call is not repeated. Check whether the "
            "tool ends the process.",
            agent=self._log.live.address,
            data={"tools": names},
        )

    def _with_own_ids(self, answer: Message) -> Message:
        """Providers repeat ids, and leave them out. The host's are unique."""
        new_id = self._new_id
        content = [
            ToolCall(f"call_{new_id()}", block.name, block.arguments, block.problem)
            if type(block) is ToolCall
            else block
            for block in answer.content
        ]
        return Message("assistant", tuple(content), usage=answer.usage)

    async def _stop_at_limit(self, reason: str) -> Reply:
        reply = await self._stop(reason)
        self._alerts.alert("step-limit", reason, agent=self._log.live.address)
        return reply

    async def _stop(self, reason: str, also: Operations = ()) -> Reply:
        return await self._end(_notice(reason), "stopped", also)

    async def _end(self, last: Message, ending: Ending, also: Operations = ()) -> Reply:
        """Close the history. Raises `TurnCancelledError` if a cancel has come before this reply."""
        log, live = self._log, self._log.live
        reply_id = f"reply_{self._new_id()}"
        last = Message(last.role, last.content, usage=last.usage, ending=ending, reply_id=reply_id)
        if ending == "replied" and log.output_schema is not None:
            last = attrs.evolve(last, has_output=True)
        reply = reply_of(live.address, last, tuple(log.write_ids))
        posted = reply
        if ending in ("stopped", "refused"):  # Whoever asked must not be left waiting.
            posted = attrs.evolve(reply, text=f"[{last.text if ending == 'stopped' else _REFUSED}]")
        is_posted_already = ending == "replied" and log.conduct.has_posted
        effects = () if is_posted_already else self._post_reply(posted, log.channel)
        if log.approval_ids:
            ids = tuple(filter(None, log.approval_ids.values()))
            also += (WithdrawApprovals(live.address, ids),)
        never_ran = results.NOT_RUN if ending == "cancelled" else results.NOT_STARTED
        unanswered = [
            results.error_result(
                call.id, results.CRASHED if self._may_have_run(call) else never_ran
            )
            for call in log.open_calls.values()
        ]
        if not await log.store(*unanswered, last, then="end", also=also, effects=effects):
            raise TurnCancelledError
        self._inference.remember(log)
        if self._agent.senders:
            self._agent.senders.forget(live.address, log.write_ids)
        return reply


def _notice(text: str) -> Message:
    return Message("notice", (Text(text),))
