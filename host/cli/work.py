"""Commands for approvals, schedules, replies that have not arrived and unrouted deliveries."""

import sys
from argparse import Namespace
from functools import partial
from typing import Any

from tarry.cli import FAILED, Add
from tarry.client import Client, RefusedError
from tarry.messages import json
from tarry.messages.errors import TarryError
from tarry.messages.text import spelled_out
from tarry.printing import count, progress, say, say_answer

Fields = dict[str, Any]

_PREVIEW_CHARS = 200
_REDELIVERED = {
    "delivered": "delivered to {agent}",
    "duplicate": "{agent} has it already",
    "filtered": "dropped by the filter",
    "failed": "still unrouted: {problem}",
}


def add_commands(add: Add) -> None:
    add("approvals", approvals).add_argument("--all", action="store_true", help="decided ones too")
    for command in (add("approve", approve), add("deny", deny)):
        command.add_argument("id", help="as `tarry approvals` lists it")
        command.add_argument("--reason", help="why, for the record and for the agent")
    add("reset", reset).add_argument("address", help="an agent, or agent:key")
    add("schedules", schedules)
    add("replies", replies)
    which = add("resend", resend).add_mutually_exclusive_group(required=True)
    which.add_argument("id", nargs="?", help="as `tarry replies` lists it")
    which.add_argument("--all", action="store_true", help="every failed reply")
    add("discard", discard).add_argument("id", help="as `tarry replies` lists it")
    listed = "as `tarry deliveries` lists it"
    add("deliveries", deliveries).add_argument("id", nargs="?", help="print this one in full")
    which = add("redeliver", redeliver).add_mutually_exclusive_group(required=True)
    which.add_argument("id", nargs="?", help=listed)
    which.add_argument("--all", action="store_true", help="every one, oldest first")
    add("discard-delivery", discard_delivery).add_argument("id", help=listed)


def _describe_call(approval: Fields) -> str:
    """The call is shown whole, since a person decides by it."""
    arguments = json.lenient_dumps(approval["arguments"], ensure_ascii=False)
    return spelled_out(f"{approval['tool']} {arguments}")


def _newer_writes(approval: Fields) -> str:
    writes = count(approval["newerWrites"], "new message")
    return f"{writes} came after the request. `tarry history` shows what has been said since."


def _describe_approval(approval: Fields) -> str:
    state = approval["state"]
    if state == "pending":
        state = f"expires {approval['expiresAt']}"
    elif "decidedBy" in approval:
        state += f" by {approval['decidedBy']} at {approval['decidedAt']}"
    lines = [f"{approval['id']}  {approval['agent']}  {state}", _describe_call(approval)]
    if "why" in approval:
        lines.append(f"It needs a person because {approval['why']}.")
    if "newerWrites" in approval:
        lines.append(_newer_writes(approval))
    if "reason" in approval:
        lines.append(f"The reason: {' '.join(approval['reason'].split())}")
    return "\n    ".join(lines)


def approvals(args: Namespace) -> None:
    """List the tool calls that wait for a person, and approved ones that have not started."""
    call = partial(Client(args.config).call, "approval.list")
    answer = call(state="all") if args.all else call()
    lines = map(_describe_approval, answer["approvals"])
    say_answer(answer, "\n".join(lines) or "Nothing waits for approval.", as_json=args.json)


def approve(args: Namespace) -> None:
    """Let a waiting tool call run, once."""
    if sys.stdin.isatty() and sys.stdout.isatty() and not args.json:
        _confirm_if_overtaken(args)
    _decide(args, "approve")


def deny(args: Namespace) -> None:
    """Refuse a waiting tool call, or stop an approved one that has not started."""
    _decide(args, "deny")


def _decide(args: Namespace, decision: str) -> None:
    # An older host would refuse a `reason`, even an empty one.
    decide = partial(Client(args.config).call, "approval.decide", id=args.id, decision=decision)
    approval = decide(reason=args.reason) if args.reason else decide()
    text = f"{approval['state'].title()} for {approval['agent']}: {_describe_call(approval)}"
    if decision == "approve" and "newerWrites" in approval:
        text += f"\n{_newer_writes(approval)}"
    say_answer(approval, text, as_json=args.json)


def _confirm_if_overtaken(args: Namespace) -> None:
    """Ask a person at a terminal whether a request still stands after newer messages."""
    try:
        approval = Client(args.config).call("approval.get", id=args.id)
    except RefusedError:  # The token may not read, or the decision will name the same mistake.
        return
    if approval["state"] == "pending" and "newerWrites" in approval:
        say(f"{_describe_approval(approval)}\nApprove it all the same? [y/N]")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise TarryError("Nothing was decided.")


def reset(args: Namespace) -> None:
    """Start an address afresh, with nothing earlier in its model's reach."""
    answer = Client(args.config).call("agent.reset", address=args.address)
    text = f"{args.address} starts afresh. Its history is kept, and the model cannot reach it."
    if not answer["through"]:
        text = f"{args.address} has no history to put out of its model's reach."
    say_answer(answer, text, as_json=args.json)


def schedules(args: Namespace) -> None:
    """List the schedules, each with its next run."""
    answer = Client(args.config).call("schedule.list")
    lines = ["{nextAt}  {name}  to {agent}  ({timing})".format_map(s) for s in answer["schedules"]]
    say_answer(answer, "\n".join(lines) or "The config has no schedules.", as_json=args.json)


def replies(args: Namespace) -> None:
    """List the replies that have not been delivered."""
    answer = Client(args.config).call("reply.list")
    lines = [
        f"{each['id']}  {each['state']}  {each['at']}  to the {each['destination']}"
        + (f": {each['error']}" if "error" in each else "")
        + f"\n    {' '.join(each['text'].split())[:_PREVIEW_CHARS]}"
        for each in answer["replies"]
    ]
    say_answer(answer, "\n".join(lines) or "Every reply has been delivered.", as_json=args.json)


def resend(args: Namespace) -> None:
    """Send a failed reply again, with no new model call."""
    call = Client(args.config).call
    answer = call("reply.resend_all") if args.all else call("reply.resend", id=args.id)
    say_answer(answer, f"{answer['resent']} back in line.", as_json=args.json)


def discard(args: Namespace) -> None:
    """Give up on an undelivered reply, and let those behind it go."""
    say_answer(
        Client(args.config).call("reply.discard", id=args.id), "Discarded.", as_json=args.json
    )


def deliveries(args: Namespace) -> None:
    """List the webhook deliveries that wait because a filter or an address failed."""
    client = Client(args.config)
    if args.id:
        answer = client.call("delivery.get", id=args.id)
        headers = [f"{name}: {value}" for name, value in answer["headers"].items()]
        say_answer(
            answer,
            _describe_delivery(answer, "\n".join([*headers, "", answer["body"]])),
            as_json=args.json,
        )
        return
    answer = client.call("delivery.list")
    lines = [
        _describe_delivery(each, " ".join(each["preview"].split())) for each in answer["deliveries"]
    ]
    say_answer(answer, "\n".join(lines) or "No delivery is unrouted.", as_json=args.json)


def _describe_delivery(delivery: Fields, content: str) -> str:
    """Later lines are indented, so that no body can pass for a delivery of its own."""
    head = "{id}  {receivedAt}  {problem}".format_map(delivery)
    return f"{head}\n{content}".replace("\n", "\n    ")


def redeliver(args: Namespace) -> int:
    """Put an unrouted delivery through the host's present config, once."""
    call = partial(Client(args.config).call, seconds=None)
    with progress("Delivering"):
        answer = (
            call("delivery.redeliver_all") if args.all else call("delivery.redeliver", id=args.id)
        )
    results = answer["deliveries"] if args.all else [answer]
    lines = [f"{each['id']}  {_REDELIVERED[each['outcome']].format_map(each)}" for each in results]
    say_answer(answer, "\n".join(lines) or "No delivery is unrouted.", as_json=args.json)
    return FAILED if any(each["outcome"] == "failed" for each in results) else 0


def discard_delivery(args: Namespace) -> None:
    """Give up on an unrouted delivery."""
    say_answer(
        Client(args.config).call("delivery.discard", id=args.id), "Discarded.", as_json=args.json
    )
