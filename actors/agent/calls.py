"""Every model call of a turn: within the ceilings, past the breakers, retried, and recorded."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import attrs
import tenacity
import trio

from tarry.actors.agent.breaker import ALERT_FAILURES, backoff_seconds
from tarry.actors.agent.kit import Kit, Route
from tarry.actors.agent.showing import BYTES_PER_TOKEN
from tarry.actors.agent.steps import Steps
from tarry.actors.core import Core
from tarry.actors.hostmode.gate import TurnCancelledError
from tarry.actors.models.base import Conversation, Model, ModelError, Progress
from tarry.actors.retry import retrying
from tarry.actors.slot import Bell
from tarry.actors.tools.base import ToolSpec
from tarry.messages.history import Message, Usage
from tarry.messages.text import clean
from tarry.store.facts import fact
from tarry.store.spend import RecordCall, totals_of

_SUMMARY_ATTEMPTS = 3


@attrs.frozen
class Request:
    purpose: Literal["turn", "summary", "probe"]
    system: str
    tools: Sequence[ToolSpec]
    conversation: Callable[[Model], Conversation]
    tokens: int  # An estimate.


class Caller:
    """Lasts for one answer. Of a model's errors, it raises those that waiting cannot mend."""

    def __init__(self, core: Core, kit: Kit, steps: Steps) -> None:
        self.route = kit.routes[0]  # That of the latest call.
        self._core = core
        self._kit = kit
        self._steps = steps
        self._live = steps.live
        self._failures = 0
        self._billed = False  # The latest failure was.
        self._is_reachable = False  # The route has rejected a request, and not failed since.

    async def ask(self, request: Request) -> tuple[Message, RecordCall]:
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

    async def ask_aside(self, request: Request) -> Message:
        """For an answer that is not stored."""
        answer, record = await self.ask(request)
        await self._core.journal.commit(record)
        return answer

    async def give_up(self, error: ModelError, *, on_all_addresses: bool) -> None:
        """Count a rejection that could not be mended as a failure, so that the next call waits."""
        self._billed = not on_all_addresses  # Some of its probes were answered.
        failure = ModelError("auth" if on_all_addresses else "transient", str(error))
        await self._fail(failure, self.route.breaker.failures)

    async def _back_off(self) -> None:
        """This turn's own wait. Other addresses' answers reset the breaker, and do not end it."""
        trouble = self.route.breaker.trouble
        why = trouble.reason if trouble else f"{self.route.model.name} is failing"
        await self._park(why, backoff_seconds(max(1, self._failures), billed=self._billed))

    def _is_worth_retrying(self, request: Request, error: BaseException) -> bool:
        if not isinstance(error, ModelError) or error.kind in ("overflow", "rejected"):
            return False
        if request.purpose == "summary" and error.kind == "transient":  # Trimming needs no model.
            return not self._billed and self._failures < _SUMMARY_ATTEMPTS
        return True

    async def _attempt(self, request: Request) -> tuple[Message, RecordCall]:
        """Try the model, and then its fallback. A probe goes where the rejection came from."""
        untried = [self.route] if request.purpose == "probe" else self._kit.routes[:]
        await self._prepare()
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
                if request.purpose != "probe":
                    route.breaker.succeed()
                return answered

    async def _prepare(self) -> None:
        kit, read = self._kit, self._steps.read
        ledger, day = kit.ledger, kit.ledger.today()
        is_spent_elsewhere = self._core.store.backend.shared and ledger.is_capped(kit.name)
        if is_spent_elsewhere or not ledger.has_read_today:
            ledger.merge(day, await read(totals_of, day))
        if not kit.is_restored:
            for route in kit.routes:
                await kit.price(route)
                stored = await read(fact, route.breaker.fact_name)
                if not kit.is_restored:
                    route.breaker.restore(stored)
            if not kit.is_restored and (verdict := kit.verdict()):
                reason = f"Its requests will be over context_tokens, as {verdict}."
                self._core.alerts.alert("context-too-small", reason, agent=kit.name)
            kit.is_restored = True

    async def _admit(self, request: Request, routes: list[Route]) -> Route:
        """Stay parked until a call may go to one of the routes."""
        kit, ledger, address = self._kit, self._kit.ledger, self._live.address
        passes_breaker = request.purpose == "probe" and self._is_reachable
        while True:
            route = min(routes, key=lambda route: route.breaker.wait_seconds(address))
            if hold := ledger.hold(kit.name, request.tokens, route.rates):
                await self._park(hold.why, hold.seconds, ledger.freed if hold.is_brief else None)
            elif passes_breaker or route.breaker.admit(address):
                return route
            elif trouble := route.breaker.trouble:
                await self._park(trouble.reason, route.breaker.wait_seconds(address), kit.recovered)
            await self._prepare()

    async def _park(self, why: str, seconds: float, sooner: Bell | None = None) -> None:
        rung = sooner.listen() if sooner else trio.Event()

        async def wait() -> None:
            with trio.move_on_after(seconds):
                await rung.wait()

        await self._live.park(why, wait)

    async def _call(self, request: Request, route: Route) -> tuple[Message, RecordCall]:
        kit, journal = self._kit, self._core.journal
        self.route = route
        is_watched = request.purpose == "turn"
        progress = Progress(self._publish if is_watched else None)
        self._live.activity.step = route.model.name if is_watched else request.purpose
        # The record takes the reservation's place, with no checkpoint between them.
        reservation = kit.ledger.reserve(kit.name, request.tokens, route.rates)
        try:
            with reservation, self._live.interruptible():
                conversation = request.conversation(route.model)
                answer = await conversation.complete(request.system, request.tools, progress)
        except TurnCancelledError:
            await journal.commit(self._record(request, progress, "cancelled"))
            raise
        except ModelError as error:
            progress.usage = error.usage or progress.usage
            self._billed = progress.billed = progress.billed or progress.usage is not None
            if is_watched and progress.characters:
                address = self._live.address
                self._core.events.publish("turn:retry", {"agent": address}, address)
            await journal.commit(self._record(request, progress, error.kind))
            raise
        except trio.Cancelled:  # The host is stopping.
            journal.commit_nowait(self._record(request, progress, "cancelled"))
            raise
        progress.usage, progress.billed = answer.usage, True
        return answer, self._record(request, progress, "answered")

    def _publish(self, text: str) -> None:
        if self._core.events.watchers:
            address = self._live.address
            self._core.events.publish("turn:text", {"agent": address, "text": clean(text)}, address)

    def _record(self, request: Request, progress: Progress, outcome: str) -> RecordCall:
        """What the provider has not reported of a call that it may bill is estimated."""
        usage = reported = progress.usage or Usage()
        if progress.billed and not (outcome == "answered" and reported.input_tokens):
            usage = attrs.evolve(
                reported,
                input_tokens=reported.input_tokens or request.tokens,
                output_tokens=max(reported.output_tokens, progress.characters // BYTES_PER_TOKEN),
            )
        model, rates, live = self.route.model.name, self.route.rates, self._live
        usd, now = rates.usd(usage) if rates else None, self._core.now()
        record = RecordCall(
            live.address, now, model, request.purpose, outcome, usage, usd, usage is not reported
        )
        self._kit.ledger.add(self._kit.name, record)
        live.activity.tokens += usage.tokens
        return record

    async def _fail(self, error: ModelError, failures_before: int) -> None:
        breaker = self.route.breaker
        self._failures += 1
        self._is_reachable = False
        stored = breaker.fail(self._live.address, error, failures_before, self._billed)
        if self._failures == ALERT_FAILURES * len(self._kit.routes):
            breaker.alert(error)
        await self._core.journal.commit(stored)
