"""Every model call of a turn: within the ceilings, past the breakers, retried, and recorded."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import attrs
import tenacity
import trio

from tarry.actors.agent.breaker import ALERT_FAILURES, pause_seconds
from tarry.actors.agent.context.prompt import BYTES_PER_TOKEN
from tarry.actors.agent.router import ModelRoute, ModelRouter
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.events import Events
from tarry.actors.host_mode.gate import TurnCancelledError
from tarry.actors.mailbox import Signal
from tarry.actors.ports import Conversation, Model, ModelError, Progress, ToolSpec
from tarry.actors.runtime.retry import retrying
from tarry.messages.history import Message, Usage
from tarry.messages.text import clean
from tarry.store.spend import RecordCall

_SUMMARY_ATTEMPTS = 3


@attrs.frozen
class ModelRequest:
    """What to ask, in a form that each of the agent's models can take."""

    purpose: Literal["turn", "summary", "probe"]
    system: str
    tools: Sequence[ToolSpec]
    conversation: Callable[[Model], Conversation]
    tokens: int  # This is the host's estimate.


class ModelCaller:
    """Makes the calls for one answer, and owns the count of their failures.

    It raises only the errors that waiting cannot mend, and retries all others.
    """

    def __init__(self, router: ModelRouter, log: TurnLog, events: Events) -> None:
        self.route = router.routes[0]  # The latest call went this way.
        self._router = router
        self._log = log
        self._events = events
        self._live = log.live
        self._failures = 0
        self._billed = False  # The provider may have billed the latest failure.
        self._is_reachable = False  # The route has rejected a request, and not failed since.

    async def ask(self, request: ModelRequest) -> tuple[Message, RecordCall]:
        """The answer, and its record, which the caller must commit."""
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

    async def ask_aside(self, request: ModelRequest) -> Message:
        """For an answer that is not stored."""
        answer, record = await self.ask(request)
        await self._log.record(record).wait()
        return answer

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
        if not isinstance(error, ModelError) or error.kind in ("overflow", "rejected"):
            return False
        if request.purpose == "summary" and error.kind == "transient":  # Trimming needs no model.
            return not self._billed and self._failures < _SUMMARY_ATTEMPTS
        return True

    async def _attempt(self, request: ModelRequest) -> tuple[Message, RecordCall]:
        """Try the model, and then its fallback. A probe goes where the rejection came from."""
        untried = [self.route] if request.purpose == "probe" else list(self._router.routes)
        await self._router.prepare(self._log)
        while True:
            route = await self._admit(request, untried)
            untried.remove(route)
            failures_before = route.breaker.failures
            try:
                answered = await self._call(request, route)
            except ModelError as error:
                if error.kind in ("overflow", "rejected"):
                    self._is_reachable = True
                    raise
                await self._fail(error, failures_before)
                if all(other.breaker.wait_seconds(self._live.address) for other in untried):
                    raise
            else:
                if request.purpose != "probe" and (recovery := route.breaker.succeed()):
                    self._log.record(recovery)
                    self._router.recovered.notify()
                return answered

    async def _admit(self, request: ModelRequest, routes: list[ModelRoute]) -> ModelRoute:
        """Stay parked until a call may go to one of the routes."""
        router, spend_limits, address = self._router, self._router.spend_limits, self._live.address
        passes_breaker = request.purpose == "probe" and self._is_reachable
        while True:
            route = min(routes, key=lambda route: route.breaker.wait_seconds(address))
            if hold := spend_limits.hold(router.agent, request.tokens, route.rates):
                await self._park(
                    hold.why, hold.seconds, spend_limits.freed if hold.is_brief else None
                )
            elif passes_breaker or route.breaker.admit(address):
                return route
            elif state := route.breaker.state:
                await self._park(
                    state.reason, route.breaker.wait_seconds(address), router.recovered
                )
            await self._router.prepare(self._log)

    async def _park(self, why: str, seconds: float, sooner: Signal | None = None) -> None:
        notified = sooner.listen() if sooner else trio.Event()

        async def wait() -> None:
            with trio.move_on_after(seconds):
                await notified.wait()

        await self._log.park(why, wait)

    async def _call(self, request: ModelRequest, route: ModelRoute) -> tuple[Message, RecordCall]:
        router = self._router
        self.route = route
        is_watched = request.purpose == "turn"
        progress = Progress(self._publish if is_watched else None)
        self._live.activity.step = route.model.name if is_watched else request.purpose
        # The record takes the reservation's place, with no checkpoint between them.
        reservation = router.spend_limits.reserve(router.agent, request.tokens, route.rates)
        try:
            with reservation, self._live.interruptible():
                conversation = request.conversation(route.model)
                answer = await conversation.complete(request.system, request.tools, progress)
        except TurnCancelledError:
            await self._log.record(self._record(request, progress, "cancelled")).wait()
            raise
        except ModelError as error:
            progress.usage = error.usage or progress.usage
            self._billed = progress.billed = progress.billed or progress.usage is not None
            if is_watched and progress.characters:
                address = self._live.address
                self._events.publish("turn:retry", {"agent": address}, address)
            await self._log.record(self._record(request, progress, error.kind)).wait()
            raise
        except trio.Cancelled:  # The host is stopping.
            self._log.record(self._record(request, progress, "cancelled"))
            raise
        progress.usage, progress.billed = answer.usage, True
        return answer, self._record(request, progress, "answered")

    def _publish(self, text: str) -> None:
        if self._events.watchers:
            address = self._live.address
            self._events.publish("turn:text", {"agent": address, "text": clean(text)}, address)

    def _record(self, request: ModelRequest, progress: Progress, outcome: str) -> RecordCall:
        """What the provider has not reported of a call that it may bill is estimated."""
        usage = reported = progress.usage or Usage()
        if progress.billed and not (outcome == "answered" and reported.input_tokens):
            usage = attrs.evolve(
                reported,
                input_tokens=reported.input_tokens or request.tokens,
                output_tokens=max(reported.output_tokens, progress.characters // BYTES_PER_TOKEN),
            )
        model, rates, live = self.route.model.name, self.route.rates, self._live
        usd, now = rates.usd(usage) if rates else None, self._router.spend_limits.now()
        record = RecordCall(
            live.address, now, model, request.purpose, outcome, usage, usd, usage is not reported
        )
        self._router.spend_limits.add(self._router.agent, record)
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
