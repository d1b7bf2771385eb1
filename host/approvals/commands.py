"""The commands that list and decide approvals."""

from typing import Literal

from tarry.approvals.requests import Approvals, Decision
from tarry.messages.work import Approval
from tarry.plugin import Caller, Command


def approval_commands(requests: Approvals) -> list[Command]:
    async def listed(
        caller: Caller, state: Literal["pending", "all"] = "pending"
    ) -> list[Approval]:
        """List the calls that wait for a decision, and then approved ones that have not started.

        With `state=all`, the latest decided ones follow.
        """
        return await (requests.all if state == "all" else requests.pending)(by=caller.grant)

    async def get(caller: Caller, id: str) -> Approval:
        """Show one approval, whatever its state."""
        return await requests.get(id, by=caller.grant)

    async def decide(
        caller: Caller, id: str, decision: Decision, reason: str | None = None
    ) -> Approval:
        """Decide a waiting call. `decision` is "approve" or "deny", and the model sees `reason`.

        Repeating a decision is harmless, and it is a conflict if another one stands. An approved
        call can still be denied until it starts.
        """
        return await requests.decide(id, decision, reason, by=caller.grant)

    one = "/approvals/{id}"
    return [
        Command(
            "approval.list",
            listed,
            "read",
            "GET /approvals",
            key="approvals",
            checks_addresses=True,
        ),
        Command("approval.get", get, "read", f"GET {one}", checks_addresses=True),
        Command("approval.decide", decide, "approve", f"POST {one}", checks_addresses=True),
    ]
