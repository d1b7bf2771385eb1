"""Commands for approvals, schedules, replies that have not arrived and unrouted deliveries."""

from argparse import Namespace
from functools import partial
from typing import Any

from tarry.cli import FAILED, Add
from tarry.client import Client
from tarry.messages import json
from tarry.printing import progress, say_answer

Fields = dict[str, Any]

_PREVIEW_CHARS = 200
_REDELIVERED = {
    "delivered": "delivered to {agent}",
    "duplicate": "{agent} has it already",
    "filtered": "dropped by the filter",
    "failed": "still unrouted: {problem}",
}


def add_commands(add: Add) -> None:
    add("approvals", approvals)
    for command in (add("approve", approve), add("deny", deny)):
        command.add_argument("id", help="as `tarry approvals` lists it")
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
    return f"{approval['tool']} {json.lenient_dumps(approval['arguments'], ensure_ascii=False)}"


def approvals(args: Namespace) -> None:
    """List the tool calls that wait for a person."""
    answer = Client(args.config).call("approval.list")
    lines = [
        f"{each['id']}  {each['agent']}  "
        + (
            f"expires {each['expiresAt']}"
            if each["state"] == "pending"
            else "approved, not started"
        )
        + f"\n    {_describe_call(each)}"
        for each in answer["approvals"]
    ]
    say_answer(answer, "\n".join(lines) or "Nothing waits for approval.", as_json=args.json)


def approve(args: Namespace) -> None:
    """Let a waiting tool call run, once."""
    _decide(args, "approve")


def deny(args: Namespace) -> None:
    """Refuse a waiting tool call, or stop an approved one that has not started."""
    _decide(args, "deny")


def _decide(args: Namespace, decision: str) -> None:
    approval = Client(args.config).call("approval.decide", id=args.id, decision=decision)
    say_answer(
        approval,
        f"{approval['state'].title()} for {approval['agent']}: {_describe_call(approval)}",
        as_json=args.json,
    )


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
