"""What a person and a model are told of a call that waits."""

from tarry.messages import json
from tarry.messages.text import spelled_out
from tarry.messages.work import Approval


def _inert(text: str) -> str:
    """Escape what would end a block of code, or pass for the request's own command."""
    return spelled_out(text).replace("`", "\\u0060").replace("tarry ", "tarry\\u0020")


def call_text(approval: Approval) -> str:
    """The call, with its arguments as JSON that has the same value and hides nothing."""
    of_server = f" (of {approval.server})" if approval.server else ""
    return _inert(f"{approval.tool}{of_server} {json.to_sorted_text(approval.arguments)}")


def request_text(approval: Approval) -> str:
    """The call is in a block of code, since a chat would take parts of it for formatting."""
    why = f"It needs a person because {approval.why}.\n" if approval.why else ""
    return (
        f"Approval needed: {_inert(approval.agent)} wants to run\n"
        f"```\n{call_text(approval)}\n```\n{why}"
        f"Answer by {approval.expires_at} with `tarry approve {approval.id}` "
        f"or `tarry deny {approval.id}`."
    )


def waiting_text(approval: Approval) -> str:
    why = f"It needs a person because {approval.why}. " if approval.why else ""
    return (
        f"The call has not run. It waits for a person's approval, with the id {approval.id}. "
        f"{why}You will be told the decision; do not call it again meanwhile."
    )
