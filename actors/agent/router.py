"""The models that an agent may call: its own, and then its fallback."""

from collections.abc import Callable, Sequence

import attrs

from tarry.actors.agent.breaker import Breaker
from tarry.actors.agent.spend import SpendLimits
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.mailbox import Signal
from tarry.actors.ports import Model
from tarry.actors.runtime.jobs import Job
from tarry.messages.prices import Rates
from tarry.store.facts import fact
from tarry.store.spend import totals_of


@attrs.define
class ModelRoute:
    """One model, with its breaker and its price."""

    model: Model
    breaker: Breaker
    rates: Rates | None  # It is None while the price is unknown.
    look_up_rates: Callable[[], Job[Rates | None]] | None = None  # It always gives the same job.


@attrs.define
class ModelRouter:
    """Owns the routes of one agent, which all its addresses share."""

    agent: str
    routes: Sequence[ModelRoute]
    spend_limits: SpendLimits
    recovered: Signal = attrs.Factory(Signal)  # One of the models answers again.
    is_restored: bool = False  # The breakers have been read from the store.

    async def prepare(self, log: TurnLog) -> None:
        """Before a call, read from the store whatever decides if it may be made."""
        day = self.spend_limits.today()
        if self.spend_limits.is_stale(self.agent):
            self.spend_limits.merge(day, await log.read(totals_of, day))
        if self.is_restored:
            return
        for route in self.routes:
            if route.look_up_rates:
                route.rates = await route.look_up_rates().wait_result()
            stored = await log.read(fact, route.breaker.fact_name)
            if not self.is_restored:  # Another address may have got here first, and used it since.
                route.breaker.restore(stored)
        self.is_restored = True
