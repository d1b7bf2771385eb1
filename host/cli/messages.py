"""Commands that talk to an agent."""

import io
import sys
import uuid
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from tarry.cli import Add
from tarry.client import Client, RefusedError
from tarry.messages import json, limits
from tarry.messages.errors import ContentDiffersError, TarryError
from tarry.printing import progress, say, say_answer, say_json

Fields = dict[str, Any]


def add_commands(add: Add) -> None:
    sending, paging = add("send", send), add("history", history)
    for command in (sending, paging, add("chat", chat, json=False), add("cancel", cancel)):
        command.add_argument("address", help="an agent, or agent:key")
    sending.add_argument("text", help="the message, or - to read it from standard input")
    sending.add_argument("--wait", action="store_true", help="wait for the reply, and print it")
    sending.add_argument("--id", help="sending the same id again is the same write")
    sending.add_argument("--sender", help="who the agent is told it is from")
    sending.add_argument("--tag", action="append", default=[], help="for wake rules; repeatable")
    sending.add_argument("--urgent", action="store_true", help="go ahead of other addresses")
    sending.add_argument("--no-wake", action="store_true", help="start no turn")
    paging.add_argument("--after", type=int, default=0, metavar="SEQ", help="start past this entry")
    paging.add_argument("--limit", type=int, metavar="N", help="at most N entries (default: all)")
    paging.add_argument("--newest", action="store_true", help="the last entries, up to 1,000")


def send(args: Namespace) -> None:
    """Send a message. It is on disk when the command returns."""
    client = Client(args.config)
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if args.text == "-" else args.text
    wake = False if args.no_wake else args.wait or None
    body = {"text": text, "id": args.id, "sender": args.sender, "tags": args.tag, "wake": wake}
    if args.wait and not args.id:  # The wait may have to send the write again.
        body["id"] = uuid.uuid4().hex
    if args.urgent:  # An older host would refuse the field.
        body["urgent"] = True
    receipt = client.call("message.send", address=args.address, **body)
    if receipt.get("contentDiffers"):
        raise ContentDiffersError(receipt["id"])
    if args.wait:
        receipt = {**_wait_for_reply(client, receipt, body), "duplicate": receipt["duplicate"]}
        if args.id and receipt["duplicate"] is None:
            # The store was away. A repeat that waits is refused if the reply is to other content.
            client.call("message.send", address=args.address, wait=True, **body)
    if args.json:
        say_json(receipt)
    elif args.wait:
        _say_reply(receipt)
    else:
        say(f"{receipt['id']} {receipt['state']}{' (duplicate)' if receipt['duplicate'] else ''}")


def _wait_for_reply(
    client: Client, receipt: Fields, body: Fields, *, is_shown: bool = True
) -> Fields:
    """A host that restarts answers early, without the reply, and the next one is asked."""
    wait = partial(client.call, address=receipt["agent"], id=receipt["id"], wait=True, seconds=None)

    def ask() -> Any:
        try:
            return wait("message.receipt")
        except RefusedError as error:
            if error.answer.get("code") != "forbidden":
                raise
        return wait("message.send", **body)  # A token that may not read can wait for its own write.

    with progress("Waiting for the reply") if is_shown else nullcontext():
        while "ending" not in receipt and receipt["state"] not in ("replaced", "retracted"):
            try:
                receipt = ask()
            except TarryError as error:
                raise TarryError(
                    f"Write {receipt['id']} is safe, but has no reply yet. {error}"
                ) from None
    return receipt


def _say_reply(receipt: Fields) -> None:
    if receipt.get("reply"):
        say(receipt["reply"])
    else:
        say(f"(no reply: {receipt.get('ending', receipt['state'])})", to_stderr=True)


def chat(args: Namespace) -> None:
    """Talk to an agent, and at a terminal decide its approvals. Ctrl-D leaves."""
    client, prompt = Client(args.config), ""
    client.call("agent.history", address=args.address, limit=1)  # This fails before anyone types.
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    if sys.stdin.isatty():
        prompt = "> "
        with suppress(ImportError):
            import readline  # noqa: F401  (It gives `input` line editing.)
        if sys.stdout.isatty():
            _chat_at_terminal(client, args)
            return
    with suppress(EOFError):
        while True:
            if (text := input(prompt)).strip():
                body: Fields = {"text": text, "id": uuid.uuid4().hex, "wake": True}
                receipt = client.call("message.send", address=args.address, **body)
                _say_reply(_wait_for_reply(client, receipt, body))
                sys.stdout.flush()


def _chat_at_terminal(client: Client, args: Namespace) -> None:
    # At the top of the file, these imports would slow every other command.
    from tarry.cli.chat import Chat, StreamedTurns, UnstreamedTurns
    from tarry.remote import connect_sync

    if "lines" in client.call("host.status"):  # The first release has neither those nor streams.
        with connect_sync(args.config) as host:
            Chat(args.address, client, StreamedTurns(host)).run()
    else:
        turns = UnstreamedTurns(client, partial(_wait_for_reply, client, body={}, is_shown=False))
        Chat(args.address, client, turns).run()


def history(args: Namespace) -> None:
    """Print a history, oldest first."""
    client = Client(args.config)
    pages = filter(None, _pages(client, args))
    if args.json:  # The output is one JSON value, printed a page at a time.
        print(json.lenient_dumps({"entries": next(pages, [])}).removesuffix("]}"), end="")
        for page in pages:
            print(",", json.lenient_dumps(page)[1:-1], end="")
        print("]}")
    else:
        for page in pages:
            hidden = _hidden_seqs(client, args.address, page[0]["seq"] - 1)
            say("\n".join(describe_entry(each, is_hidden=each["seq"] in hidden) for each in page))


def _hidden_seqs(client: Client, address: str, after: int) -> set[int]:
    try:
        return set(client.call("agent.hidden", address=address, after=after)["seqs"])
    except RefusedError as error:
        if error.answer.get("code") != "not_found":  # A host of the first release hides nothing.
            raise
        return set()


def _pages(client: Client, args: Namespace) -> Iterator[list[Fields]]:
    after, left = args.after, sys.maxsize if args.limit is None else args.limit
    while True:
        which = {"after": after, "limit": min(left, limits.HISTORY_PAGE), "newest": args.newest}
        page = client.call("agent.history", address=args.address, **which)["entries"]
        yield page
        left -= len(page)
        if args.newest or not page or not left:
            return
        after = page[-1]["seq"]


def _source(entry: Fields) -> str:
    """A source with a space is quoted, since a stranger may have chosen an agent's key."""
    source: str = entry.get("source", "api")
    return json.lenient_dumps(source, ensure_ascii=False) if " " in source else source


def describe_entry(entry: Fields, *, is_hidden: bool = False) -> str:
    """Later lines are indented, so that no text can pass for an entry of its own."""
    lines = [entry["text"]] if entry["text"] else []
    for block in entry["content"]:
        if block["type"] == "toolCall":
            arguments = json.lenient_dumps(block["arguments"], ensure_ascii=False)
            lines.append(f"calls {block['name']} {arguments}")
        elif block["type"] in ("image", "document"):
            lines.append(f"[{' '.join(filter(None, (block['mediaType'], block.get('name'))))}]")
    who = f"hidden {entry['role']}" if is_hidden else entry["role"]
    if "writeId" in entry:  # The source comes first, since a sender chooses its own name.
        who += f" via {_source(entry)}"
    if entry.get("sender"):
        who += f" ({entry['sender']})"
    text = "\n".join(lines) or f"({entry.get('ending', 'empty')})"
    return f"{entry['seq'] or '-':>5} {entry['at']} {who}: {text}".replace("\n", "\n        ")


def cancel(args: Namespace) -> None:
    """Cancel the turn that an address is running."""
    answer = Client(args.config).call("agent.cancel", address=args.address)
    text = "Cancelled." if answer["cancelled"] else f"{args.address} has no turn to cancel."
    say_answer(answer, text, as_json=args.json)
