"""The record of model calls, and each day's totals."""

from datetime import UTC, datetime
from functools import lru_cache

import attrs

from tarry.messages import json
from tarry.messages.history import Usage
from tarry.messages.writes import agent_of
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction

DAY_SECONDS = 86_400

_ADD = (
    "INSERT INTO spend VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (day, agent, host) DO UPDATE SET "
    "tokens = spend.tokens + excluded.tokens, usd = spend.usd + excluded.usd, "
    "unpriced_tokens = spend.unpriced_tokens + excluded.unpriced_tokens"
)


@attrs.define
class Totals:
    """What has been spent in one day."""

    tokens: int = 0
    usd: float = 0.0
    unpriced_tokens: int = 0  # This many of `tokens` have no known price, so `usd` leaves them out.


@lru_cache(maxsize=4)
def _date(day: int) -> str:
    return datetime.fromtimestamp(day * DAY_SECONDS, UTC).date().isoformat()


def totals_of(db: Database, day: int) -> dict[str, Totals]:
    """Each agent's totals for a day. `day` counts UTC days from the epoch."""
    sql = (
        "SELECT agent, CAST(sum(tokens) AS BIGINT), sum(usd), CAST(sum(unpriced_tokens) AS BIGINT) "
        "FROM spend WHERE day = ? GROUP BY agent"
    )
    return {agent: Totals(*numbers) for agent, *numbers in db.query(sql, (_date(day),))}


@attrs.frozen
class RecordCall(Operation[None]):
    """Record one model call, and add it to its agent's totals for the day."""

    address: str
    at: float
    model: str
    purpose: str  # "turn", "summary" or "probe".
    outcome: str  # "answered", "cancelled", "lost" in a crash, or the kind of its failure.
    usage: Usage
    usd: float | None
    estimated: bool  # The provider did not report all of `usage`.

    def apply(self, tx: Transaction) -> None:
        usage = self.usage
        body = {
            "model": self.model,
            "purpose": self.purpose,
            "outcome": self.outcome,
            "input": usage.input_tokens,
            "output": usage.output_tokens,
            "cacheRead": usage.cache_read_tokens,
            "cacheWrite": usage.cache_write_tokens,
            "usd": self.usd,
            "estimated": self.estimated,
        }
        tx.new_model_calls.append((self.address, self.at, json.dumps(body).decode()))
        if tokens := usage.tokens:
            day, agent = _date(int(self.at // DAY_SECONDS)), agent_of(self.address)
            # Each host has its own row, so that no host waits for another's.
            host = tx.host if tx.shared else ""
            tx.db.query(
                _ADD, (day, agent, host, tokens, self.usd or 0.0, tokens * (self.usd is None))
            )
