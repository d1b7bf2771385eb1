"""How an address gets an answer: from a context that fits, whatever the provider makes of it."""

import logging
from typing import Any

import attrs

from tarry.actors.agent.compaction import Compaction
from tarry.actors.agent.context.budget import LEAST_HISTORY_TOKENS
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.diagnosis import Diagnosis, RejectionCause
from tarry.actors.agent.model_caller import ModelCaller, ModelRequest
from tarry.actors.agent.reply_rate import ReplyRateLimit
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.agent.window import ContextWindow
from tarry.actors.alerts import Alerts
from tarry.actors.events import Events
from tarry.actors.ports import ModelError
from tarry.messages.history import Message, View
from tarry.store.operation import Operation

logger = logging.getLogger("tarry.context")

_SHRINK = 0.7  # After an overflow, the history's budget is this share of what the request held.
_REGROW = 1.25  # Each compaction raises it again, in case the provider's limit has risen.
_EMPTY_ANSWERS = 3
_MOST_UNEXPLAINED = 2  # So many rejections that no probe can repeat are simply tried again.


class Inference:
    """Owns an address's context while it is awake, so that each message is encoded once."""

    def __init__(
        self, agent: AgentDefinition, address: str, alerts: Alerts, events: Events
    ) -> None:
        self._agent = agent
        self._alerts = alerts
        self._events = events
        self._address = address
        self._context: ContextWindow | None = None
        self._reply_rate = ReplyRateLimit(alerts, agent.config.max_replies_per_hour, address)
        self._empty_answers = 0
        self._rejections = 0  # This counts only those of the answer that is being sought.

    async def answer(self, log: TurnLog) -> tuple[Message, tuple[Operation[Any], ...]]:
        """The model's answer to the history so far, and what to commit together with it."""
        agent, caller = self._agent, ModelCaller(self._agent.router, log, self._events)
        if not agent.router.is_restored and (verdict := agent.budget.verdict()):
            reason = f"Its requests will be over context_tokens, as {verdict}."
            self._alerts.alert("context-too-small", reason, agent=agent.name)
        if not log.turn.steps and (log.channel or agent.config.reply_url):
            await self._reply_rate.wait(log)
        self._rejections = 0
        while True:
            context = await self._catch_up(log)
            if context.is_full and await self._compact(log, context, caller):
                context = await self._catch_up(log)
            tokens = log.live.activity.context_tokens = context.request_tokens
            try:
                request = ModelRequest(
                    "turn", agent.system, context.tools, context.conversation, tokens
                )
                answer, record = await caller.ask(request)
            except ModelError as error:
                await self._handle_rejection(log, context, caller, error)
            else:
                if answer.usage and answer.usage.input_tokens:
                    log.live.activity.context_tokens = answer.usage.tokens
                self._note(answer)
                return answer, (record,)

    def remember(self, log: TurnLog) -> None:
        """Take in a finished turn's last entries, so that the next need not read them back."""
        if self._context and self._context.view == log.view:
            self._context.take(log.take_entries())

    async def _catch_up(self, log: TurnLog) -> ContextWindow:
        kept, view = self._context, log.view
        self._context = None  # If the turn is cancelled here, the context is only half loaded.
        if (
            kept
            and kept.view == view
            and kept.history_budget == self._agent.budget.history_tokens_for(view)
            and not kept.gap
        ):
            context = kept
        else:
            context = ContextWindow(self._agent, view, kept.density if kept else 1.0)
        await context.catch_up(log, log.take_entries())
        self._context = context
        return context

    async def _compact(
        self,
        log: TurnLog,
        context: ContextWindow,
        caller: ModelCaller,
        *,
        as_far_as_possible: bool = False,
    ) -> bool:
        compacted = await Compaction(context, log, caller).run(
            as_far_as_possible=as_far_as_possible
        )
        if compacted is None:
            return False
        summary, view = compacted
        if view.room_tokens and not self._rejections:
            history_budget = int(view.room_tokens * _REGROW)
            view = self._with_budget(
                view, history_budget if history_budget < self._agent.budget.history_tokens else 0
            )
        await log.store(summary, view=view)
        data = {"agent": self._address, "through": view.floor}
        self._events.publish("turn:compacted", data, self._address)
        return True

    def _with_budget(self, view: View, history_budget: int) -> View:
        self._agent.budget.learned_tokens = history_budget
        return attrs.evolve(view, room_tokens=history_budget)

    async def _handle_rejection(
        self, log: TurnLog, context: ContextWindow, caller: ModelCaller, error: ModelError
    ) -> None:
        """Change what the provider will not take, or else have the next call wait."""
        diagnosis = Diagnosis(self._agent, context, caller)
        if error.kind != "overflow":
            found = await diagnosis.run(error)
        else:  # Before the context shrinks a second time, check that a tiny request is accepted.
            may_help = not self._rejections or await diagnosis.takes_a_greeting()
            found = RejectionCause("size" if may_help else "setup")
        self._rejections += 1
        view = attrs.evolve(context.view, thinking_floor=context.through)
        history_budget = min(context.tokens, context.history_budget)
        match found.cause:
            case "thinking":
                await log.store(view=view)
            case "image" | "entry" if found.seq not in view.masked:
                await self._hide(log, view, found, error)
            case "size" if history_budget > LEAST_HISTORY_TOKENS:
                history_budget = max(LEAST_HISTORY_TOKENS, int(history_budget * _SHRINK))
                await log.store(view=self._with_budget(view, history_budget))
                if not context.view.room_tokens:
                    self._alert_overflow(context, error)
            case "size" if await self._compact(log, context, caller, as_far_as_possible=True):
                pass
            case "tools":
                logger.warning("%s goes without its built-in tools: %s", self._agent.name, error)
                self._agent.toolbox.refuses_built_in = True
            case "nothing" if self._rejections <= _MOST_UNEXPLAINED:
                pass
            case _:
                await caller.give_up(error, on_all_addresses=found.cause == "setup")

    async def _hide(
        self, log: TurnLog, view: View, found: RejectionCause, error: ModelError
    ) -> None:
        seq = found.seq
        if found.cause == "image":
            what, view = "An image of entry", attrs.evolve(view, imageless=(*view.imageless, seq))
        else:
            what, view = "Entry", attrs.evolve(view, masked=(*view.masked, seq))
        await log.store(view=view)
        reason = f"{what} {seq} is rejected, so the model sees a marker in its place: {error}"
        self._alerts.alert("entry-rejected", reason, agent=self._address, data={"seq": seq})

    def _alert_overflow(self, context: ContextWindow, error: ModelError) -> None:
        self._alerts.alert(
            "context-overflow",
            f"A request of about {context.request_tokens} tokens was too long, so the context is "
            f"kept smaller. Check context_tokens against the model's limit. {error}",
            agent=self._address,
        )

    def _note(self, answer: Message) -> None:
        is_empty = not (answer.calls or answer.text.strip())
        self._empty_answers = self._empty_answers + 1 if is_empty else 0
        if self._empty_answers == _EMPTY_ANSWERS:
            reason = f"The model's last {_EMPTY_ANSWERS} answers were empty, so it has not replied."
            self._alerts.alert("empty-answers", reason, agent=self._address)
