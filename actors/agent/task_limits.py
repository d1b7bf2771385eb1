"""The limits on the model calls of an address that works on a delegated task."""

import attrs

from tarry.actors.agent.spend import Account, SpendLimits
from tarry.actors.agent.turn_log import TurnLog
from tarry.messages.history import Usage
from tarry.messages.offloading import TaskRecord
from tarry.messages.prices import Rates
from tarry.messages.writes import agent_of
from tarry.store import tasks
from tarry.store.spend import charged_to_address


@attrs.frozen
class TaskLimits:
    """A task and those above it, with the accounts of their delegators that have a daily cap."""

    _lineage: list[TaskRecord]
    _accounts: list[Account]

    @classmethod
    async def read(cls, log: TurnLog, spend_limits: SpendLimits) -> "TaskLimits":
        lineage, accounts = await log.read(tasks.lineage, log.live.address), []
        for address in [task.address for task in lineage]:
            if spend_limits.caps_addresses(agent_of(address)):
                spent = await log.read(charged_to_address, spend_limits.today(), address)
                accounts.append(spend_limits.address_account(address, spent))
        return cls(lineage, accounts)

    def objection(self, tokens: int, rates: Rates | None) -> str | None:
        """Why a request of this size may not be sent, if it may not."""
        for task in self._lineage:
            if task.state not in ("open", "ended"):
                return "it was cancelled"
            if task.tokens + tokens > task.terms.most_tokens:
                return f"its next call would pass max_task_tokens ({task.terms.most_tokens:,})"
        for account in self._accounts:
            if account.daily_usd is not None and not rates:
                return f"its model's price is unknown, so {account.key_of('usd')} cannot be kept"
            if unit := account.passed_by(tokens, rates.usd(Usage(tokens)) if rates else 0.0, 1):
                return f"its next call would pass {account.describe(unit)} at {account.name}"
        return None
