"""The models that an agent may call: its own, and then its fallback."""

from collections.abc import Callable, Sequence

import attrs

from tarry.actors.agent.breaker import Breaker
from tarry.actors.agent.profile import ModelProfile
from tarry.actors.agent.provider_line import ProviderLine
from tarry.actors.agent.spend import SpendLimits
from tarry.actors.agent.spend_line import SpendLine
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.line import Line
from tarry.actors.mailbox import Signal
from tarry.actors.ports import Model
from tarry.actors.reader import Reader
from tarry.actors.runtime.jobs import Job
from tarry.actors.runtime.retry import retrying
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.prices import Rates
from tarry.store.facts import fact
from tarry.store.spend import totals_of


@attrs.define
class ModelRoute:
    """One model, with its breaker, its profile and its price."""

    model: Model
    breaker: Breaker
    profile: ModelProfile
    profile_fact: str  # What is learnt of the model is stored under this name.
    provider: ProviderLine | None  # A model that runs in this process has none.
    rates: Rates | None  # It is None while the price is unknown.
    look_up_rates: Callable[[], Job[Rates | None]] | None = None  # It always gives the same job.
    most_counted: int = 0  # This is the size of the largest request that its server has reported.
    tools_set_aside: tuple[str, ...] = ()  # The last alert named these.

    def wait_seconds(self, address: str) -> float:
        """How long until a call for the address may be tried."""
        seconds = self.breaker.wait_seconds(address)
        return max(seconds, self.provider.pause_seconds()) if self.provider else seconds


@attrs.define
class ModelRouter:
    """Owns the routes of one agent, which all its addresses share."""

    agent: str
    routes: Sequence[ModelRoute]
    spend_limits: SpendLimits
    share: Line | None  # This holds the agent to its `max_calls_at_once`.
    spend_line: SpendLine = attrs.Factory(SpendLine)
    recovered: Signal = attrs.Factory(Signal)  # One of the models answers again.
    is_restored: bool = False  # The breakers and profiles have been read from the store.
    _checked_day: int = 0  # On this day, the profiles have forgotten what is too old.

    @property
    def lines(self) -> list[Line]:
        providers = [route.provider.line for route in self.routes if route.provider]
        return [*filter(None, [self.share]), *providers, self.spend_line]

    async def read_profiles(self, reader: Reader) -> None:
        """For the status, read what earlier runs have learnt, without waiting for a turn."""
        for route in self.routes:
            retry = retrying(StoreUnavailableError)
            learnt: str | None = await retry(reader.read, fact, route.profile_fact)
            if not self.is_restored:
                route.profile.restore(learnt)

    async def prepare(self, log: TurnLog) -> None:
        """Before a call, read from the store whatever decides if it may be made."""
        day = self.spend_limits.today()
        if day != self._checked_day and self.is_restored:
            self._checked_day = day
            for route in self.routes:
                route.profile.forget_if_old(self.spend_limits.now())
        if self.spend_limits.is_stale(self.agent):
            self.spend_limits.merge(day, await log.read(totals_of, day))
        if self.is_restored:
            return
        for route in self.routes:
            if route.look_up_rates:
                route.rates = await route.look_up_rates().wait_result()
            stored = await log.read(fact, route.breaker.fact_name)
            learnt = await log.read(fact, route.profile_fact)
            if not self.is_restored:  # Another address may have got here first, and used it since.
                route.breaker.restore(stored)
                route.profile.restore(learnt)
        self.is_restored = True
