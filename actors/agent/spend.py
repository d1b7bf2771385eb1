"""Today's spend, and the ceilings on it. A day is a UTC day."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal

import attrs
import trio

from tarry.actors.alerts import Alerts
from tarry.actors.mailbox import Signal
from tarry.actors.reader import Reader
from tarry.actors.runtime.retry import retrying
from tarry.actors.signals import CLOCK_SECONDS
from tarry.messages.access import Grant
from tarry.messages.config import Config
from tarry.messages.config.server import ServerConfig
from tarry.messages.config.token import TokenConfig
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.history import Usage
from tarry.messages.money import dollars
from tarry.messages.prices import Rates
from tarry.messages.writes import agent_of
from tarry.store.spend import DAY_SECONDS, RecordCall, totals_of
from tarry.store.totals import Totals

Unit = Literal["tokens", "usd"]

WARNING_SHARE = 0.8
RESERVE_SHARE = 0.1  # Where urgent writes are expected, this much of a ceiling is kept for them.
_SHARED_POLL_SECONDS = 10.0
_NOTHING = nullcontext()


@attrs.define
class Account:
    """The ceilings and today's spend of one address, of one agent, or of the whole host."""

    kind: Literal["address", "agent", "host"]
    name: str | None  # The host has none.
    daily_tokens: int | None
    daily_usd: float | None
    keeps_reserve: bool  # Only urgent turns may use the last part of its ceilings.
    spent: Totals = attrs.Factory(Totals)
    pending: Totals = attrs.Factory(Totals)  # The calls in flight may cost up to this.
    alerted: set[str] = attrs.Factory(set)  # These name the alerts that it has raised today.

    @property
    def is_capped(self) -> bool:
        return (self.daily_tokens, self.daily_usd) != (None, None)

    def passed_by(self, tokens: int, usd: float, share: float) -> Unit | None:
        """The ceiling of which this much more would pass the given share."""
        spent = self.spent
        if self.daily_tokens is not None and spent.tokens + tokens > share * self.daily_tokens:
            return "tokens"
        if self.daily_usd is not None and usd and spent.usd + usd > share * self.daily_usd:
            return "usd"
        return None

    def nearly_spent(self) -> list[Unit]:
        """The ceilings that call for a warning."""
        units: list[Unit] = []
        if self.daily_tokens and self.spent.tokens >= WARNING_SHARE * self.daily_tokens:
            units.append("tokens")
        if self.daily_usd and self.spent.usd >= WARNING_SHARE * self.daily_usd:
            units.append("usd")
        return units

    def key_of(self, unit: Unit) -> str:
        """A ceiling, by its key in the config."""
        return f"the {self.kind}'s daily_{unit}{'_per_address' * (self.kind == 'address')}"

    def describe(self, unit: Unit) -> str:
        """A ceiling, and how much of it is used."""
        if unit == "tokens":
            used = f"{self.spent.tokens:,} of {self.daily_tokens:,}"
        else:
            used = f"{dollars(self.spent.usd)} of {dollars(self.daily_usd or 0)}"
        return f"{self.key_of(unit)} ({used} used)"


@attrs.frozen
class SpendHold:
    """Why a call must wait, and for how long unless `SpendLimits.freed` is notified."""

    why: str
    seconds: float
    is_brief: bool  # The wait lasts only until the calls in flight have ended.
    is_own_cap: bool = False  # It is the address's own cap that holds the call, and no other.


def _expects_urgent_writes(config: Config, agent: str) -> bool:
    """Whether the config has a sender that can make an urgent write to the agent."""
    if any(it.may_be_urgent and agent_of(it.agent) == agent for it in config.webhooks.values()):
        return True
    callers: list[TokenConfig | ServerConfig] = [*config.tokens.values(), *config.servers.values()]
    grants = [Grant.of("", "", each.may, each.agents) for each in callers]
    return any("urgent" in grant.rights and grant.reaches_agent(agent) for grant in grants)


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
        self.since_start = {name: Totals() for name in config.agents}  # This host spent these.
        urgent = {name: _expects_urgent_writes(config, name) for name in config.agents}
        host = config.host
        self._host = Account("host", None, host.daily_tokens, host.daily_usd, any(urgent.values()))
        self._agents = {
            name: Account("agent", name, agent.daily_tokens, agent.daily_usd, urgent[name])
            for name, agent in config.agents.items()
        }
        self._capped = {
            name: [account for account in (own, self._host) if account.is_capped]
            for name, own in self._agents.items()
        }
        self._day = 0

    def today(self) -> int:
        day = int(self.now() // DAY_SECONDS)
        if day != self._day:  # The clock may also have been put back.
            self._day, self._has_read_today = day, False
            for account in (self._host, *self._agents.values()):
                account.spent, account.alerted = Totals(), set()
        return self._day

    def is_stale(self, agent: str) -> bool:
        """Whether the store may know of spend that decides the agent's next call."""
        return not self._has_read_today or (self._shared and bool(self._capped[agent]))

    def report(self) -> list[dict[str, Any]]:
        """Each agent's spend today. `usd` is None if none of its tokens has a known price."""
        self.today()
        return [
            {
                "agent": account.name,
                "tokens": (spent := account.spent).tokens,
                "usd": spent.known_usd,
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
            if account.name is None:
                theirs = [sum(column) for column in zip(*everyone, (0, 0.0, 0), strict=True)]
            else:
                theirs = list(attrs.astuple(stored.get(account.name, Totals())))
            account.spent = Totals(*map(max, attrs.astuple(account.spent), theirs))

    def caps_addresses(self, agent: str) -> bool:
        config = self._config.agents.get(agent)  # A task's delegator may have left the config.
        caps = config and (config.daily_tokens_per_address, config.daily_usd_per_address)
        return caps not in (None, (None, None))

    def address_account(self, address: str, spent: Totals) -> Account:
        """An account for the caller to keep. Only the store has the totals of every address."""
        agent = agent_of(address)
        config, keeps_reserve = self._config.agents[agent], self._agents[agent].keeps_reserve
        caps = config.daily_tokens_per_address, config.daily_usd_per_address
        account = Account("address", address, *caps, keeps_reserve, spent)
        account.alerted.update(account.nearly_spent())  # The call that got it there has warned.
        return account

    def keep_reserve(self, agent: str) -> None:
        """The agent has had an urgent write, so more may follow."""
        self._agents[agent].keeps_reserve = self._host.keeps_reserve = True

    def hold(
        self, agent: str, tokens: int, rates: Rates | None, own: Account | None, *, is_urgent: bool
    ) -> SpendHold | None:
        """Check a request of this size against the ceilings, and the address's `own` cap.

        Reaching one raises an alert.
        """
        accounts = [own, *self._capped[agent]] if own else self._capped[agent]
        if not accounts:
            return None
        usd = rates.usd(Usage(tokens)) if rates else 0.0
        seconds = min(self.next_day_at() - self.now(), CLOCK_SECONDS)
        shares = [1 - RESERVE_SHARE * (each.keeps_reserve and not is_urgent) for each in accounts]
        for account, share in zip(accounts, shares, strict=True):
            if unit := account.passed_by(tokens, usd, 1):
                alert, why = "ceiling", "the next call would pass {}"
            elif unit := account.passed_by(tokens, usd, share):
                alert, why = "reserve", "the rest of {} is kept for urgent writes"
            else:
                continue
            self._alert_held(account, alert, why.format(account.describe(unit)))
            # A token that is limited to this address sees the reason, and not what others spend.
            ceiling = account.describe(unit) if account is own else account.key_of(unit)
            return SpendHold(
                why.format(ceiling), seconds, is_brief=False, is_own_cap=account is own
            )
        for account, share in zip(accounts, shares, strict=True):
            more = account.pending
            if more.tokens and account.passed_by(tokens + more.tokens, usd + more.usd, share):
                return SpendHold(
                    "calls in flight may use up the daily ceiling", seconds, is_brief=True
                )
        return None

    def next_day_at(self) -> float:
        return (self.today() + 1) * DAY_SECONDS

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

    def add(self, agent: str, call: RecordCall, own: Account | None) -> None:
        """Count a call that has ended. `own` is its address's account, if that has a cap."""
        self.today()
        tokens = call.usage.tokens
        for totals in (self._agents[agent].spent, self._host.spent, self.since_start[agent]):
            totals.add(tokens, call.usd)
        for account in self._capped[agent]:
            self._warn(account)
        if own:
            own.spent.add(tokens, call.usd)
            self._warn(own)

    def _warn(self, account: Account) -> None:
        for unit in account.nearly_spent():
            if unit not in account.alerted:
                account.alerted.add(unit)
                self._alerts.alert(
                    "spend-warning",
                    f"Spend has reached {WARNING_SHARE:.0%} of {account.describe(unit)}.",
                    agent=account.name,
                )

    def _alert_held(self, account: Account, name: str, why: str) -> None:
        if name not in account.alerted:
            account.alerted.add(name)
            self._alerts.alert(
                "spend-ceiling",
                f"Work is held, as {why}. It goes on at 00:00 UTC, or after a restart with a "
                "higher ceiling.",
                agent=account.name,
            )
