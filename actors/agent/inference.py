"""How an address gets an answer: from a context that fits, whatever the provider makes of it."""

import logging

import attrs

from tarry.actors.agent.compaction import Compaction
from tarry.actors.agent.context import masks
from tarry.actors.agent.context.budget import LEAST_HISTORY_TOKENS
from tarry.actors.agent.context.truncation import TruncationWatch
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.diagnosis import Diagnosis, RejectionCause
from tarry.actors.agent.model_caller import ModelCaller, ModelRequest, Records, take_back_text
from tarry.actors.agent.reply_rate import ReplyRateLimit
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.agent.window import ContextWindow
from tarry.actors.alerts import Alerts
from tarry.actors.events import Events
from tarry.actors.ports import ModelError, ToolSpec
from tarry.messages.history import Message, Text, Thinking, View
from tarry.messages.profiles import HOSTED, Profile
from tarry.store import reads

logger = logging.getLogger("tarry.context")

_SHRINK = 0.7  # After an overflow, the history's budget is this share of what the request held.
_REGROW = 1.25  # Each compaction raises it again, in case the provider's limit has risen.
_EMPTY_ANSWERS = 3
_STILL_TYPED = Text("The message that you are answering has asked for JSON.")
# A server that cuts a prompt keeps about half its window. A lower count than this is a miscount.
_LEAST_WINDOW_SHARE = 0.4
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
        self._erased_at: float | None = None  # The context was loaded after this erasure.
        self._reply_rate = ReplyRateLimit(alerts, agent.config.max_replies_per_hour, address)
        self._truncation = TruncationWatch()
        self._more_room: int | None = None  # The next request has this limit on output.
        self._empty_answers = 0
        self._rejections = 0  # This counts only those of the answer that is being sought.
        self._system: str | None = None  # The last request had this system prompt.

    @property
    def agent(self) -> AgentDefinition:
        return self._agent

    def switch_to(self, agent: AgentDefinition) -> None:
        """Go on under other settings. Call this only between turns."""
        self._agent, self._context, self._system, self._more_room = agent, None, None, None
        self._truncation = TruncationWatch()

    async def answer(self, log: TurnLog) -> tuple[Message, Records]:
        """The model's answer to the history so far, and what to commit together with it.

        Raises `ModelError` only if the model refuses to answer.
        """
        agent, caller = self._agent, ModelCaller(self._agent, log, self._events, self._alerts)
        if not agent.router.is_restored:
            self._alert_if_too_small()
            await agent.router.prepare(log)
        if not log.turn.steps and (log.channel or agent.config.reply_url):
            await self._reply_rate.wait(log)
        if log.turn.erased_at != self._erased_at:  # Another host's signal can be late, or lost.
            self._context, self._erased_at = None, log.turn.erased_at
        self._rejections = 0
        while True:
            if agent.prompt.files:
                await agent.prompt.files.refresh()
            agent.budget.window_tokens = agent.router.routes[0].profile.current.context_tokens
            context = await self._catch_up(log)
            if context.is_full and await self._compact(log, context, caller):
                context = await self._catch_up(log)
            if 0 < log.schema_seq <= log.view.floor:  # A summary has taken the schema's place.
                await log.store(Message("notice", (_STILL_TYPED,), output_schema=log.output_schema))
                context = await self._catch_up(log)
            system = agent.system
            if agent.prompt.files and system is not self._system:
                context = await self._follow_files(log, context, agent.prompt.files.changed_at)
                self._system = system
            tokens = log.live.activity.context_tokens = context.request_tokens
            request = ModelRequest(
                "turn",
                system,
                context.tools,
                context.conversation,
                tokens,
                self._more_room,
                log.output_schema,
            )
            self._more_room = None
            if log.has_lost_call:
                log.has_lost_call = False
                await caller.charge_lost_call(request)
            try:
                answer, records = await caller.ask(request)
            except ModelError as error:
                if error.kind != "refused":
                    await self._handle_rejection(log, context, caller, error)
                elif not await self._hide_refused_entry(log, context, caller, error):
                    raise
                continue
            if answer.usage and answer.usage.input_tokens:
                log.live.activity.context_tokens = answer.usage.tokens
                if view := self._fit_to_server(context, caller, answer.usage.input_tokens):
                    await caller.discard(request, records)
                    await log.store(view=view)
                    continue
            self._note(answer)
            self._more_room = caller.room_for_next_answer
            return answer, records

    @property
    def tools_offered(self) -> tuple[ToolSpec, ...]:
        return self._context.tools if self._context else ()

    def take_back_text(self) -> None:
        """Tell watchers to drop the text that the last answer has streamed."""
        take_back_text(self._events, self._address)

    def remember(self, log: TurnLog) -> None:
        """Take in a finished turn's last entries, so that the next need not read them back."""
        context = self._context
        if context and (context.view is log.view or context.view == log.view):
            context.take(log.take_entries())

    async def _catch_up(self, log: TurnLog) -> ContextWindow:
        kept, view = self._context, log.view
        self._context = None  # If the turn is cancelled here, the context is only half loaded.
        if (
            kept
            and (kept.view is view or kept.view == view)
            and kept.history_budget == self._agent.budget.history_tokens_for(view)
            and not kept.gap
        ):
            context = kept
        else:
            context = ContextWindow(self._agent, view, kept.density if kept else 1.0)
        await context.catch_up(log, log.take_entries())
        self._context = context
        return context

    async def _follow_files(
        self, log: TurnLog, context: ContextWindow, changed_at: float
    ) -> ContextWindow:
        """Drop the thinking that was signed with an earlier text of the system prompt's files."""
        if not changed_at:
            return context
        self._alert_if_too_small()
        signed = (
            entry.seq
            for entry in context.entries
            if any(type(block) is Thinking and block.is_signed for block in entry.message.content)
        )
        if not (seq := next(signed, None)):
            return context
        if self._system is None:  # The address has slept, so only the entry's time can tell.
            (oldest,) = await log.read(reads.history, self._address, seq - 1, seq)
            if oldest.at >= changed_at:
                return context
        await log.store(view=attrs.evolve(context.view, thinking_floor=context.through))
        return await self._catch_up(log)

    def _alert_if_too_small(self) -> None:
        if verdict := self._agent.budget.verdict():
            reason = f"Its requests will be over context_tokens, as {verdict}."
            self._alerts.alert("context-too-small", reason, agent=self._agent.name)

    async def _compact(
        self,
        log: TurnLog,
        context: ContextWindow,
        caller: ModelCaller,
        *,
        as_far_as_possible: bool = False,
    ) -> bool:
        compacted = await Compaction(context, log, caller, self._alerts).run(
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
        diagnosis, route = Diagnosis(self._agent, context, caller), caller.route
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
                await log.store(view=attrs.evolve(view, reasoning_floor=context.through))
            case "image" | "entry" if await self._hide(log, view, route.model.name, found, error):
                pass
            case "tool":
                route.profile.learn(found.lesson)
                caller.save_profile(route)
            case "size" if history_budget > LEAST_HISTORY_TOKENS:
                history_budget = max(LEAST_HISTORY_TOKENS, int(history_budget * _SHRINK))
                await log.store(view=self._with_budget(view, history_budget))
                if not context.view.room_tokens:
                    self._alert_overflow(context, error)
            case "size" if await self._compact(log, context, caller, as_far_as_possible=True):
                pass
            case "built_in":
                logger.warning("%s goes without its built-in tools: %s", self._agent.name, error)
                self._agent.toolbox.refuses_built_in = True
            case "nothing" if self._rejections <= _MOST_UNEXPLAINED:
                pass
            case _:
                await caller.give_up(error, on_all_addresses=found.cause == "setup")

    async def _hide(
        self, log: TurnLog, view: View, model: str, found: RejectionCause, error: ModelError
    ) -> bool:
        """Hide an entry, or its attachments, from a model. False if it is hidden already."""
        seq, only_attachments = found.seq, found.cause == "image"
        if not (changed := masks.with_mask(view, model, seq, only_attachments=only_attachments)):
            return False
        await log.store(view=changed)
        what = "An attachment of entry" if only_attachments else "Entry"
        reason = f"{what} {seq} is rejected, so {model} sees a marker in its place: {error}"
        self._alerts.alert("entry-rejected", reason, agent=self._address, data={"seq": seq})
        return True

    async def _hide_refused_entry(
        self, log: TurnLog, context: ContextWindow, caller: ModelCaller, error: ModelError
    ) -> bool:
        """At a second refusal in a row, look for an old entry that would spoil every turn."""
        endings = (entry.message.ending for entry in reversed(context.entries))
        if next(filter(None, endings), None) != "refused":
            return False
        seq = await Diagnosis(self._agent, context, caller).find_refused_entry(log.turn.after)
        view = attrs.evolve(context.view, thinking_floor=context.through)
        model = caller.route.model.name
        return bool(seq and await self._hide(log, view, model, RejectionCause("entry", seq), error))

    def _fit_to_server(
        self, context: ContextWindow, caller: ModelCaller, counted: int
    ) -> View | None:
        """If the server has dropped part of the request, a view in which the next will fit."""
        route, budget, watch = caller.route, self._agent.budget, self._truncation
        estimated = context.fixed_tokens + context.tokens
        route.most_counted = max(route.most_counted, counted)
        if counted < route.most_counted * _LEAST_WINDOW_SHARE:
            return None
        if HOSTED in route.profile.current.quirks or not (
            watch.is_suspect(counted, estimated)
            and watch.was_truncated(
                counted, estimated, self._agent.system, context.shown_to(route.model.name)
            )
        ):
            return None
        history_budget = max(LEAST_HISTORY_TOKENS, budget.spare_tokens_in(counted))
        if history_budget >= context.history_budget:
            return None
        route.profile.learn(Profile(context_tokens=counted))
        caller.save_profile(route)
        self._alerts.alert(
            "context-overflow",
            f"{route.model.name} read only {counted} tokens of a request of about {estimated}, so "
            "the context is kept smaller. Give the server a larger window, and set context_tokens "
            "to that.",
            agent=self._address,
        )
        view = attrs.evolve(context.view, thinking_floor=context.through)
        return self._with_budget(view, history_budget)

    def _alert_overflow(self, context: ContextWindow, error: ModelError) -> None:
        self._alerts.alert(
            "context-overflow",
            f"A request of about {context.request_tokens} tokens was too long, so the context is "
            f"kept smaller. Check context_tokens against the model's limit. {error}",
            agent=self._address,
        )

    def _note(self, answer: Message) -> None:
        is_empty = not (answer.ending or answer.text.strip() or answer.calls)
        self._empty_answers = self._empty_answers + 1 if is_empty else 0
        if self._empty_answers == _EMPTY_ANSWERS:
            reason = f"The model's last {_EMPTY_ANSWERS} answers were empty, so it has not replied."
            self._alerts.alert("empty-answers", reason, agent=self._address)
