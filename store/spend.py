"""The record of model calls, and each day's totals for each agent and each address.

An agent's totals are kept apart from those of its addresses, so they outlast an address's rows.
"""

from datetime import UTC, datetime
from functools import lru_cache

from tarry.messages import json
from tarry.messages.frozen import statically_frozen
from tarry.messages.history import Usage
from tarry.store import tasks
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.totals import Totals, add_to_delegator
from tarry.store.transaction import Transaction

DAY_SECONDS = 86_400


@lru_cache(maxsize=4)
def date_of(day: int) -> str:
    """The ISO date of a day that is counted from the epoch."""
    return datetime.fromtimestamp(day * DAY_SECONDS, UTC).date().isoformat()


def totals_of(db: Database, day: int) -> dict[str, Totals]:
    """Each agent's totals for a day. `day` counts UTC days from the epoch."""
    sql = (
        "SELECT agent, CAST(sum(tokens) AS BIGINT), sum(usd), CAST(sum(unpriced_tokens) AS BIGINT) "
        "FROM spend WHERE day = ? GROUP BY agent"
    )
    return {agent: Totals(*numbers) for agent, *numbers in db.query(sql, (date_of(day),))}


def charged_to_address(db: Database, day: int, address: str) -> Totals:
    """What counts against an address's daily cap: its own calls, and those of tasks below it."""
    select = "SELECT tokens, usd, unpriced_tokens FROM {} WHERE day = ? AND address = ?"
    sql = f"{select.format('address_spend')} UNION ALL {select.format('task_spend')}"
    rows = db.query(sql, (date_of(day), address) * 2)
    return Totals(*map(sum, zip(*rows, strict=True)))


@statically_frozen
class RecordCall(Operation[None]):
    """Record one model call, and add it to the day's totals of its agent and its address."""

    address: str
    at: float
    model: str
    purpose: str  # "turn", "summary" or "probe".
    outcome: str  # "answered", "cancelled", "lost" in a crash, or the kind of its failure.
    usage: Usage
    usd: float | None
    estimated: bool  # The provider did not report all of `usage`.
    head: int  # The history ended at this seq when the call was made.

    def locks(self, db: Database) -> list[str]:
        task = tasks.find(db, self.address)
        return [self.address, task.root] if task else [self.address]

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
            "head": self.head,
        }
        tx.new_model_calls.append((self.address, self.at, json.dumps(body).decode()))
        if tokens := usage.tokens:
            day = date_of(int(self.at // DAY_SECONDS))
            tx.new_spend[day, self.address].add(tokens, self.usd)
            for task in tasks.lineage(tx.db, self.address):
                sql = "UPDATE tasks SET tokens = tokens + ? WHERE child = ?"
                tx.db.query(sql, (tokens, task.child))
                add_to_delegator(tx.db, task.address, day, tokens, self.usd)
