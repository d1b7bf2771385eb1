"""`tarry list`, `tarry export` and `tarry import`."""

import sys
from argparse import Namespace
from pathlib import Path

from tarry.cli import Add
from tarry.cli.conversations import has_history
from tarry.client import Client
from tarry.messages.errors import NotFoundError
from tarry.printing import say, say_answer, say_json, say_table


def add_commands(add: Add) -> None:
    command = add("list", list_addresses)
    command.add_argument("prefix", nargs="?", help="only the addresses that start with this")
    command.add_argument("--after", metavar="ADDRESS", help="start past this address")
    about = "at most N addresses, up to 1,000 (default: 100)"
    command.add_argument("--limit", type=int, default=100, metavar="N", help=about)
    exporting, importing = add("export", export, json=False), add("import", import_)
    for command in (exporting, importing):
        command.add_argument("address", help="an agent, or agent:key")
    exporting.add_argument("--format", choices=["json", "markdown"], default="json")
    importing.add_argument("file", help="JSON with the messages, or - for standard input")


def list_addresses(args: Namespace) -> None:
    """List the addresses by name, sleeping ones too."""
    which = {"prefix": args.prefix, "after": args.after, "limit": args.limit}
    answer = Client(args.config).call("agent.list", **which)
    if args.json:
        say_json(answer)
        return
    rows = [
        (
            each["address"],
            f"{each['entries']:,}",
            f"{each['queued']:,}",
            each.get("lastActivityAt", ""),
            "paused" if each["paused"] else "",
            each.get("forkOf", ""),
        )
        for each in answer["addresses"]
    ]
    say_table(
        "Addresses", ["address", "entries", "queued", "last activity", "paused", "fork of"], rows
    )
    if not rows:
        say("No address was found.")
    elif len(rows) == args.limit:
        say("There may be more. For the next page, give the last address to --after.")


def export(args: Namespace) -> None:
    """Print a whole history, as OpenAI-style messages or as Markdown."""
    from tarry.messages.transfer import ExportWriter

    if not has_history(args):
        raise NotFoundError(f"{args.address} has no history. Check the address with `tarry list`.")
    client, writer, after = Client(args.config), ExportWriter(args.format), 0
    while after is not None:
        page = client.call("agent.export", address=args.address, format=args.format, after=after)
        sys.stdout.buffer.write(writer.part(page.get("messages"), page.get("markdown")))
        after = page.get("next")
    sys.stdout.buffer.write(writer.end())


def import_(args: Namespace) -> None:
    """Give a new address a history, from OpenAI-style messages or an export."""
    from tarry.messages.transfer import messages_in

    data = sys.stdin.buffer.read() if args.file == "-" else Path(args.file).read_bytes()
    client = Client(args.config)
    answer = client.call("agent.import", address=args.address, messages=messages_in(data))
    say_answer(answer, f"Entries imported: {answer['entries']:,}.", as_json=args.json)
