"""Every model call of a turn: within the ceilings, past the breakers, retried, and recorded."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs
import tenacity
import trio

from tarry.actors.agent.breaker import ALERT_FAILURES, pause_seconds
from tarry.actors.agent.context.prompt import BYTES_PER_TOKEN, tokens_of
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.places import Places
from tarry.actors.agent.router import ModelRoute
from tarry.actors.agent.spend import Account, SpendHold
from tarry.actors.agent.task_limits import TaskLimits
from tarry.actors.agent.turn_log import SetAsideError, TurnLog
from tarry.actors.alerts import Alerts
from tarry.actors.events import Events
from tarry.actors.host_mode.gate import TurnCancelledError
from tarry.actors.mailbox import Signal
from tarry.actors.ports import Attempt, Conversation, Model, ModelError, Purpose, ToolSpec
from tarry.actors.runtime.retry import retrying
from tarry.messages.frozen import statically_frozen
from tarry.messages.history import Message, Usage
from tarry.messages.text import clean
from tarry.messages.turns import SetAside
from tarry.store import tasks
from tarry.store.facts import SetFact
from tarry.store.operation import Operation
from tarry.store.spend import RecordCall, charged_to_address
from tarry.store.steps import NoteStop, SetTurnAside
from tarry.store.task_steps import StopTask

_SUMMARY_ATTEMPTS = 3
_MOST_TOO_WIDE = 3
_MORE_ROOM = 4  # An answer that was cut off is asked for again with so many times the room.
_LEAST_MORE_ROOM = 1.2  # With less than this, the second would be cut off too.
_ABOUT_THE_REQUEST = ("overflow", "rejected", "refused")  # No wait would mend these failures.

Records = tuple[Operation[Any], ...]


@statically_frozen
class ModelRequest:
    """What to ask, in a form that each of the agent's models can take."""

    purpose: Purpose
    system: str
    tools: Sequence[ToolSpec]
    conversation: Callable[[Model], Conversation]
    tokens: int  # This is the host's estimate.
    output_tokens: int | None = None  # If it is set, it takes the place of the config's limit.
    output_schema: dict[str, Any] | None = None


class _LineTooWideError(Exception):
    """A call was one more than the provider takes at once. It only has to wait in line again."""


def take_back_text(events: Events, address: str) -> None:
    """Tell watchers to drop the text that an address's last answer has streamed."""
    events.publish("turn:retry", {"agent": address}, address)


class ModelCaller:
    """Makes the calls for one answer, and owns the count of their failures.

    It raises only the errors that waiting cannot mend, and retries all others.
    """

    def __init__(
        self, agent: AgentDefinition, log: TurnLog, events: Events, alerts: Alerts
    ) -> None:
        self.route = agent.router.routes[0]  # The latest call went this way.
        self.room_for_next_answer: int | None = None  # This is a limit on output, in tokens.
        self._config = agent.config
        self._router = agent.router
        self._tracer = agent.tracer
        self._alerts = alerts
        self._log = log
        self._events = events
        self._live = log.live
        self._places = Places(agent.router.share, log.live)
        self._own_account: Account | None = None  # An address has one only if it has a cap.
        self._task_limits: TaskLimits | None = None  # Only the child of a task has them.
        self._has_waited = False
        self._rate_refusals = 0
        self._was_too_wide = False  # The latest call was refused as one too many.
        self._failures = 0
        self._billed = False  # The provider may have billed the latest failure.
        self._is_reachable = False  # The route has rejected a request, and not failed since.

    async def ask(self, request: ModelRequest) -> tuple[Message, Records]:
        """The answer, and any record of its cost that the caller must commit."""
        answer, record = await self._ask(request)
        if answer.ending != "cut_off":
            self.room_for_next_answer = None
            return answer, (record,)
        room = self._more_room(request, answer, record)
        if answer.calls:  # The model is told of a call that was cut off, and can make it again.
            self.room_for_next_answer = room
        if answer.calls or not room:
            return answer, (record,)
        await self.discard(request, (record,))
        try:
            answer, record = await self._ask(attrs.evolve(request, output_tokens=room))
        except ModelError as error:
            if error.kind == "refused":
                raise
            return answer, ()
        return answer, (record,)

    async def ask_aside(self, request: ModelRequest) -> Message:
        """For an answer that is not stored."""
        answer, records = await self.ask(request)
        for record in records:
            await self._log.record(record).wait()
        return answer

    async def discard(self, request: ModelRequest, records: Records) -> None:
        """Give up an answer that has been paid for, and that watchers may have seen."""
        if request.purpose == "turn":
            take_back_text(self._events, self._live.address)
            self._live.drop_text()
        for record in records:
            await self._log.record(record).wait()

    async def charge_lost_call(self, request: ModelRequest) -> None:
        """Count the call that a crash has cut off."""
        lost = Attempt(billed=True, broke_off=True)
        await self._log.record(self._record(request, lost, "lost")).wait()

    def _more_room(self, request: ModelRequest, answer: Message, record: RecordCall) -> int | None:
        """The limit on output with which to ask again, if a higher one is allowed and may help."""
        config, profile = self._config, self.route.profile.current
        chosen = config.max_output_tokens
        # A limit that the user has chosen holds for the answer. Only its thinking gets more room.
        if request.purpose == "probe" or (chosen and tokens_of(answer.text) > chosen / 2):
            return None
        used = record.usage.output_tokens
        room = min(
            _MORE_ROOM * max(used, config.output_tokens),
            (profile.context_tokens or config.context_tokens) - request.tokens,
        )
        room = min(room, profile.most_output_tokens or room)
        return room if room > _LEAST_MORE_ROOM * max(used, chosen or 0) else None

    async def _ask(self, request: ModelRequest) -> tuple[Message, RecordCall]:
        try:
            return await self._attempt(request)
        except ModelError as error:  # Nearly all calls succeed, and skip the cost of tenacity.
            if not self._is_worth_retrying(request, error):
                raise
        await self._back_off()
        retry = retrying(
            retry=tenacity.retry_if_exception(partial(self._is_worth_retrying, request)),
            sleep=lambda _: self._back_off(),
        )
        result: tuple[Message, RecordCall] = await retry(self._attempt, request)
        return result

    async def give_up(self, error: ModelError, *, on_all_addresses: bool) -> None:
        """Count a rejection that could not be mended as a failure, so that the next call waits."""
        self._billed = not on_all_addresses  # Some of its probes were answered.
        failure = ModelError("auth" if on_all_addresses else "transient", str(error))
        await self._fail(failure, self.route.breaker.failures)

    async def _back_off(self) -> None:
        """This turn's own wait. Other addresses' answers reset the breaker, and do not end it."""
        state = self.route.breaker.state
        why = state.reason if state else f"{self.route.model.name} is failing"
        await self._park(why, pause_seconds(max(1, self._failures), billed=self._billed))

    def _is_worth_retrying(self, request: ModelRequest, error: BaseException) -> bool:
        if not isinstance(error, ModelError) or error.kind in _ABOUT_THE_REQUEST:
            return False
        if request.purpose == "summary" and error.kind == "transient":  # Trimming needs no model.
            return not self._billed and self._failures < _SUMMARY_ATTEMPTS
        return True

    async def _attempt(self, request: ModelRequest) -> tuple[Message, RecordCall]:
        """Try the model, and then its fallback. A probe goes where the rejection came from."""
        untried = [self.route] if request.purpose == "probe" else list(self._router.routes)
        await self._prepare()
        refusal: ModelError | None = None
        while True:
            route = await self._admit(request, untried)
            failures_before = route.breaker.failures
            try:
                answered = await self._call(request, route)
            except _LineTooWideError:
                others = [other for other in untried if other is not route]
                if any(not other.wait_seconds(self._live.address) for other in others):
                    untried = others
                continue
            except ModelError as error:
                untried.remove(route)
                if error.kind not in _ABOUT_THE_REQUEST:
                    await self._fail(error, failures_before)
                elif error.kind == "refused":
                    self._is_reachable, refusal = True, error
                else:
                    self._is_reachable = True
                    raise
                if all(other.wait_seconds(self._live.address) for other in untried):
                    raise refusal or error from None
            else:
                if request.purpose != "probe" and (recovery := route.breaker.succeed()):
                    self._log.record(recovery)
                    self._router.recovered.notify()
                return answered
            finally:  # The next in line goes only once the breaker has heard of a failure.
                self._places.give_back()

    async def _prepare(self) -> None:
        """Read from the store whatever decides if a call may be made."""
        spend_limits, address = self._router.spend_limits, self._live.address
        if spend_limits.caps_addresses(self._router.agent):
            spent = await self._log.read(charged_to_address, spend_limits.today(), address)
            before, self._own_account = (
                self._own_account,
                spend_limits.address_account(address, spent),
            )
            if before and before.spent.tokens == spent.tokens:  # A wait repeats no alert.
                self._own_account.alerted |= before.alerted
        if tasks.may_be_child(address):
            self._task_limits = await TaskLimits.read(self._log, spend_limits)
        await self._router.prepare(self._log)

    async def _admit(self, request: ModelRequest, routes: list[ModelRoute]) -> ModelRoute:
        """Stay parked until a call may go to one of the routes, and take its places in line."""
        router, spend_limits, address = self._router, self._router.spend_limits, self._live.address
        passes_breaker = request.purpose == "probe" and self._is_reachable
        try:
            while True:
                route = routes[0]
                if len(routes) > 1:
                    route = min(routes, key=lambda route: route.wait_seconds(address))
                state, seconds = route.breaker.state, route.breaker.wait_seconds(address)
                limits = self._task_limits
                if limits and (why := limits.objection(request.tokens, route.rates)):
                    await self._log.record(StopTask(address, why)).wait()
                    self._live.cancel()
                    raise TurnCancelledError
                own, is_urgent = self._own_account, self._live.is_urgent
                if is_urgent:
                    spend_limits.keep_reserve(router.agent)
                if hold := spend_limits.hold(
                    router.agent, request.tokens, route.rates, own, is_urgent=is_urgent
                ):
                    await self._wait_for_spend(hold)
                elif state and seconds and not passes_breaker:
                    await self._park(state.reason, seconds, router.recovered)
                elif not self._places.take(route):
                    # Much may have changed by the end of this wait.
                    await self._wait_in_line(has_other_route=len(routes) > 1)
                elif passes_breaker or route.breaker.admit(address):
                    return route
                await self._prepare()
        except BaseException:
            self._places.give_back()
            raise

    async def _wait_in_line(self, *, has_other_route: bool) -> None:
        places = self._places
        self._note_wait()
        wait = places.wait_unless_paused if has_other_route else places.wait
        await self._log.park(places.why, wait)

    async def _wait_for_spend(self, hold: SpendHold) -> None:
        """Park until the hold may have ended, or an urgent write comes for the address."""
        router, live = self._router, self._live
        if hold.is_own_cap:  # Any number of strangers may be at their caps, so none stays awake.
            self._places.give_back()
            aside = SetAside(hold.why, router.spend_limits.next_day_at(), live.is_urgent)
            await self._log.record(SetTurnAside(live.address, aside)).wait()
            raise SetAsideError
        freed = router.spend_limits.freed.listen() if hold.is_brief else trio.Event()

        async def wait() -> None:
            with router.spend_line.waiting_for(live.address, hold.seconds):
                await freed.wait()
            if not live.is_urgent:  # Of the turns that wake together, urgent ones go first.
                await trio.lowlevel.checkpoint()

        self._places.give_back()
        self._note_wait()
        await self._log.park(hold.why, wait)

    def _note_wait(self) -> None:
        """Store that a crash would now cut off no call. That holds until the next call."""
        if not self._has_waited:
            self._has_waited = True
            self._log.record(NoteStop(self._live.address))

    async def _park(self, why: str, seconds: float, sooner: Signal | None = None) -> None:
        notified = sooner.listen() if sooner else trio.Event()

        async def wait() -> None:
            with trio.move_on_after(seconds):
                await notified.wait()
            if not self._live.is_urgent:  # Of the turns that wake together, urgent ones go first.
                await trio.lowlevel.checkpoint()

        self._places.give_back()
        self._note_wait()
        await self._log.park(why, wait)

    async def _call(self, request: ModelRequest, route: ModelRoute) -> tuple[Message, RecordCall]:
        router = self._router
        self.route = route
        if self._has_waited:
            self._has_waited = False
            self._log.record(NoteStop(self._live.address, is_stopped=False))
        is_watched = request.purpose == "turn"
        attempt = Attempt(
            request.purpose, request.output_tokens, output_schema=request.output_schema
        )
        attempt.on_text = self._publish if is_watched else None
        tools = self._tools_for(route, request.tools) if is_watched else request.tools
        self._live.activity.step = route.model.name if is_watched else request.purpose
        # The record takes the reservation's place, with no checkpoint between them.
        reservation = router.spend_limits.reserve(
            router.agent, request.tokens, self._most_output(request), route.rates
        )
        try:
            with reservation, self._live.interruptible():
                answer = await self._send(request, route, tools, attempt)
        except TurnCancelledError:
            await self._log.record(self._record(request, attempt, "cancelled")).wait()
            raise
        except ModelError as error:
            attempt.usage = error.usage or attempt.usage
            self._billed = attempt.billed = attempt.billed or attempt.usage is not None
            if is_watched and attempt.characters:
                take_back_text(self._events, self._live.address)
                self._live.drop_text()
            await self._log.record(self._record(request, attempt, error.kind)).wait()
            if self._was_too_wide:
                raise _LineTooWideError from None
            raise
        except trio.Cancelled:  # The host is stopping.
            self._log.record(self._record(request, attempt, "cancelled"))
            raise
        finally:
            self.save_profile(route)
        attempt.usage, attempt.billed, attempt.is_thinking = answer.usage, True, False
        return answer, self._record(request, attempt, "answered")

    async def _send(
        self, request: ModelRequest, route: ModelRoute, tools: Sequence[ToolSpec], attempt: Attempt
    ) -> Message:
        """Make the call, and tell the provider's line of a refusal before the place is given up."""
        if provider := route.provider:
            provider.begin_call()
        try:
            call = request.conversation(route.model).complete(request.system, tools, attempt)
            if self._tracer:
                call = self._tracer.call_model(self._live.address, route.model, attempt, call)
            return await call
        except ModelError as error:
            seconds, self._was_too_wide = error.retry_after_seconds, False
            self._rate_refusals += error.is_rate_limit
            # A request that is refused again and again must not narrow the line for all others.
            if provider and error.is_rate_limit and self._rate_refusals <= _MOST_TOO_WIDE:
                others_were_taken = provider.narrow()
                self._was_too_wide = others_were_taken and not seconds
            if provider and seconds:
                provider.pause(seconds)
            if error.is_rate_limit:  # The next refusal must not count this call as being taken.
                self._places.give_back()
            raise
        finally:
            if provider:
                provider.end_call()

    def save_profile(self, route: ModelRoute) -> None:
        if route.profile.is_unsaved:
            body = route.profile.save(self._router.spend_limits.now())
            self._log.record(SetFact(route.profile_fact, body))

    def _tools_for(self, route: ModelRoute, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
        """Leave out the tools that the model's server does not take, with one alert."""
        taken = route.profile.tools_taken(tools)
        if taken is not tools:
            kept = {tool.name for tool in taken}
            names = tuple(tool.name for tool in tools if tool.name not in kept)
            if new := [name for name in names if name not in route.tools_set_aside]:
                most = route.profile.current.most_tools
                why = f"takes only {most} tools" if len(taken) == most else "rejects each schema"
                self._alerts.alert(
                    "tools-set-aside",
                    f"{route.model.name} is not offered {', '.join(new)}, as it {why}. Mend them, "
                    "or choose which tools to offer with hide_tools or only_tools.",
                    agent=self._router.agent,
                    data={"model": route.model.name, "tools": new},
                )
            route.tools_set_aside = names
        return taken

    def _most_output(self, request: ModelRequest) -> int:
        return request.output_tokens or self._config.output_tokens

    def _publish(self, text: str) -> None:
        self._live.add_text(text)
        if self._events.watchers:
            address = self._live.address
            self._events.publish("turn:text", {"agent": address, "text": clean(text)}, address)

    def _record(self, request: ModelRequest, attempt: Attempt, outcome: str) -> RecordCall:
        """What the provider has not reported of a call that it may bill is estimated.

        A model may have thought for long unseen, so a call that broke off costs its reservation.
        """
        usage = reported = attempt.usage or Usage()
        if attempt.billed and not (outcome in ("answered", "refused") and reported.input_tokens):
            unseen = self._most_output(request) if attempt.broke_off or attempt.is_thinking else 0
            seen = attempt.characters // BYTES_PER_TOKEN
            usage = attrs.evolve(
                reported,
                input_tokens=reported.input_tokens or request.tokens,
                output_tokens=max(reported.output_tokens, seen, unseen),
            )
        model, rates, live = self.route.model.name, self.route.rates, self._live
        usd, now = rates.usd(usage) if rates else None, self._router.spend_limits.now()
        record = RecordCall(
            live.address,
            now,
            model,
            request.purpose,
            outcome,
            usage,
            usd,
            usage is not reported,
            self._log.head,
        )
        self._router.spend_limits.add(self._router.agent, record, self._own_account)
        live.activity.tokens += usage.tokens
        return record

    async def _fail(self, error: ModelError, failures_before: int) -> None:
        breaker = self.route.breaker
        self._failures += 1
        self._is_reachable = False
        stored = breaker.fail(self._live.address, error, failures_before, self._billed)
        if self._failures == ALERT_FAILURES * len(self._router.routes):
            breaker.alert(error)
        await self._log.record(stored).wait()
