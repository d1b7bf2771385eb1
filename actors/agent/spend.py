"""Today's spend, and the ceilings on it. A day is a UTC day."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import attrs
import trio

from tarry.actors.alerts import Alerts
from tarry.actors.mailbox import Signal
from tarry.actors.reader import Reader
from tarry.actors.runtime.retry import retrying
from tarry.actors.signals import CLOCK_SECONDS
from tarry.messages.config import Config
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.history import Usage
from tarry.messages.prices import Rates
from tarry.store.spend import DAY_SECONDS, RecordCall, Totals, totals_of

_SHARED_POLL_SECONDS = 10.0
_NOTHING = nullcontext()


@attrs.define
class Account:
    """The ceilings and the spend of one agent, or of the whole host."""

    agent: str | None
    daily_tokens: int | None
    daily_usd: float | None
    spent: Totals = attrs.Factory(Totals)
    pending: Totals = attrs.Factory(Totals)  # The calls in flight may cost up to this.
    alerted: bool = False

    def passed_by(self, tokens: int, usd: float) -> str | None:
        """The ceiling that this much more would pass."""
        if self.daily_tokens is not None and self.spent.tokens + tokens > self.daily_tokens:
            return f"daily_tokens ({self.spent.tokens:,} of {self.daily_tokens:,} used)"
        if self.daily_usd is not None and usd and self.spent.usd + usd > self.daily_usd:
            return f"daily_usd (${self.spent.usd:.2f} of ${self.daily_usd:.2f} used)"
        return None


@attrs.frozen
class SpendHold:
    """Why a call must wait, and for how long unless `SpendLimits.freed` is notified."""

    why: str
    seconds: float
    is_brief: bool  # The wait lasts only until the calls in flight have ended.


class SpendLimits:
    """Owns what each agent and the host have spent today, and what calls in flight may add."""

    def __init__(
        self, config: Config, alerts: Alerts, now: Callable[[], float], *, shared: bool
    ) -> None:
        self.freed = Signal()  # A call has ended, and its reservation with it.
        self._config = config
        self._alerts = alerts
        self.now = now
        self._shared = shared
        self._has_read_today = False  # It is set once the store's totals have been merged.
        self._host = Account(None, config.host.daily_tokens, config.host.daily_usd)
        self._agents = {
            name: Account(name, agent.daily_tokens, agent.daily_usd)
            for name, agent in config.agents.items()
        }
        self._capped = {
            name: [a for a in (own, self._host) if (a.daily_tokens, a.daily_usd) != (None, None)]
            for name, own in self._agents.items()
        }
        self._day = 0

    def today(self) -> int:
        day = int(self.now() // DAY_SECONDS)
        if day != self._day:  # The clock may also have been put back.
            self._day, self._has_read_today = day, False
            for account in (self._host, *self._agents.values()):
                account.spent, account.alerted = Totals(), False
        return self._day

    def is_stale(self, agent: str) -> bool:
        """Whether the store may know of spend that decides the agent's next call."""
        return not self._has_read_today or (self._shared and bool(self._capped[agent]))

    def report(self) -> list[dict[str, Any]]:
        """Each agent's spend today. `usd` is None if none of its tokens has a known price."""
        self.today()
        return [
            {
                "agent": account.agent,
                "tokens": (spent := account.spent).tokens,
                "usd": None if 0 < spent.tokens == spent.unpriced_tokens else round(spent.usd, 6),
                "unpricedTokens": spent.unpriced_tokens,
                "dailyTokens": account.daily_tokens,
                "dailyUsd": account.daily_usd,
            }
            for account in self._agents.values()
        ]

    async def follow(self, reader: Reader) -> None:
        """For the report, learn what was spent before this host started, and what others spend."""
        while True:
            day = self.today()
            self.merge(day, await retrying(StoreUnavailableError)(reader.read, totals_of, day))
            if not self._shared:
                return
            await trio.sleep(_SHARED_POLL_SECONDS)

    def merge(self, day: int, stored: Mapping[str, Totals]) -> None:
        """Take in the store's totals. They may lack this host's latest calls."""
        if day != self.today():
            return
        self._has_read_today = True
        everyone = [attrs.astuple(totals) for totals in stored.values()]
        for account in (self._host, *self._agents.values()):
            if account.agent is None:
                theirs = [sum(column) for column in zip(*everyone, (0, 0.0, 0), strict=True)]
            else:
                theirs = list(attrs.astuple(stored.get(account.agent, Totals())))
            account.spent = Totals(*map(max, attrs.astuple(account.spent), theirs))

    def hold(self, agent: str, tokens: int, rates: Rates | None) -> SpendHold | None:
        """Check a request of this size against the ceilings. Reaching one raises an alert."""
        if not self._capped[agent]:
            return None
        usd = rates.usd(Usage(tokens)) if rates else 0.0
        seconds = min((self.today() + 1) * DAY_SECONDS - self.now(), CLOCK_SECONDS)
        for account in self._capped[agent]:
            if ceiling := account.passed_by(tokens, usd):
                why = f"the next call would pass the {'agent' if account.agent else 'host'}'s "
                self._alert(account, why + ceiling)
                return SpendHold(why + ceiling, seconds, is_brief=False)
        for account in self._capped[agent]:
            pending = account.pending
            if pending.tokens and account.passed_by(tokens + pending.tokens, usd + pending.usd):
                return SpendHold(
                    "calls in flight may use up the daily ceiling", seconds, is_brief=True
                )
        return None

    def reserve(
        self, agent: str, input_tokens: int, output_tokens: int, rates: Rates | None
    ) -> AbstractContextManager[None]:
        """For the length of a call, count it at its input and the longest answer."""
        if not self._capped[agent]:
            return _NOTHING
        most = Usage(input_tokens, output_tokens)
        return self._reserved(self._capped[agent], most.tokens, rates.usd(most) if rates else 0.0)

    @contextmanager
    def _reserved(self, accounts: list[Account], tokens: int, usd: float) -> Iterator[None]:
        for account in accounts:
            account.pending.tokens += tokens
            account.pending.usd += usd
        try:
            yield
        finally:
            for account in accounts:
                account.pending.tokens -= tokens
                account.pending.usd -= usd
            self.freed.notify()

    def add(self, agent: str, call: RecordCall) -> None:
        self.today()
        tokens = call.usage.tokens
        for spent in (self._agents[agent].spent, self._host.spent):
            spent.tokens += tokens
            if call.usd is None:
                spent.unpriced_tokens += tokens
            else:
                spent.usd += call.usd

    def _alert(self, account: Account, why: str) -> None:
        if not account.alerted:
            account.alerted = True
            self._alerts.alert(
                "spend-ceiling",
                f"Work is held, as {why}. It goes on at 00:00 UTC, or after a restart with a "
                "higher ceiling.",
                agent=account.agent,
            )
