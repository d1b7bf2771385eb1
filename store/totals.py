"""What has been spent in a day, and adding a commit's model calls to the stored totals."""

from collections import defaultdict
from collections.abc import Mapping

import attrs

from tarry.messages.writes import agent_of
from tarry.store.database import Database

_AMOUNTS = ("tokens", "usd", "unpriced_tokens")


@attrs.define
class Totals:
    """What has been spent in one day."""

    tokens: int = 0
    usd: float = 0.0
    unpriced_tokens: int = 0  # This many of `tokens` have no known price, so `usd` leaves them out.

    def add(self, tokens: int, usd: float | None) -> None:
        self.tokens += tokens
        if usd is None:
            self.unpriced_tokens += tokens
        else:
            self.usd += usd

    @property
    def known_usd(self) -> float | None:
        """The cost, or None if none of the tokens has a known price."""
        return None if 0 < self.tokens == self.unpriced_tokens else round(self.usd, 6)


def _adding(table: str, key: tuple[str, ...], *others: str) -> tuple[str, str]:
    """The start and the end of an insert that adds its amounts to those of any row in its way."""
    sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in _AMOUNTS)
    columns = ", ".join((*key, *others, *_AMOUNTS))
    return f"{table} ({columns})", f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {sums}"


_AGENTS, _ADD_TO_AGENTS = _adding("spend", ("day", "agent", "host"))
_ADDRESSES, _ADD_TO_ADDRESSES = _adding("address_spend", ("day", "address"), "agent")
_DELEGATORS, _ADD_TO_DELEGATORS = _adding("task_spend", ("address", "day"))


def add_to_addresses(db: Database, spent: Mapping[tuple[str, str], Totals]) -> None:
    """Each key of `spent` is a date and an address."""
    rows = [
        (date, address, agent_of(address), it.tokens, it.usd, it.unpriced_tokens)
        for (date, address), it in spent.items()
    ]
    db.insert(_ADDRESSES, rows, _ADD_TO_ADDRESSES)


def add_to_agents(db: Database, spent: Mapping[tuple[str, str], Totals], host: str) -> None:
    """Each host has its own rows, so that no host waits for another's."""
    by_agent: defaultdict[tuple[str, str], Totals] = defaultdict(Totals)
    for (date, address), more in spent.items():
        totals = by_agent[date, agent_of(address)]
        totals.tokens += more.tokens
        totals.usd += more.usd
        totals.unpriced_tokens += more.unpriced_tokens
    rows = [(*key, host, it.tokens, it.usd, it.unpriced_tokens) for key, it in by_agent.items()]
    db.insert(_AGENTS, rows, _ADD_TO_AGENTS)


def add_to_delegator(db: Database, address: str, date: str, tokens: int, usd: float | None) -> None:
    """Count a call of a task against an address above it."""
    spent = Totals()
    spent.add(tokens, usd)
    db.insert(_DELEGATORS, [(address, date, *attrs.astuple(spent))], _ADD_TO_DELEGATORS)
