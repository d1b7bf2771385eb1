"""The command that shows and corrects an agent's notes."""

from argparse import Namespace
from functools import partial
from typing import Any

from tarry.cli import Add
from tarry.client import Client, RefusedError
from tarry.printing import say_answer

_PAGE = 500


def add_commands(add: Add) -> None:
    command = add("notes", notes)
    command.add_argument("address", help="an agent, or agent:key")
    change = command.add_mutually_exclusive_group()
    change.add_argument("--set", nargs=2, metavar=("NAME", "TEXT"), help="write or correct a note")
    change.add_argument("--delete", metavar="NAME", help="delete a note")


def _describe(note: dict[str, Any]) -> str:
    """Later lines are indented, so that no text can pass for a note of its own."""
    head = [note["name"], note["at"]]
    if note.get("callId"):
        head.append(f"by {note['address']}")
    if note.get("setBy"):
        head.append(f"set by {note['setBy']}")
    if note.get("origins"):
        head.append(f"after reading {', '.join(note['origins'])}")
    return f"{'  '.join(head)}\n{note['text']}".replace("\n", "\n    ")


def _call(args: Namespace, name: str, /, **params: Any) -> Any:
    try:
        return Client(args.config).call(name, address=args.address, **params)
    except RefusedError as error:
        if not str(error).startswith(f"There is no command {name!r}"):
            raise
        reason = "No agent of the running host has notes. Set an agent's `memory`, and restart."
        raise RefusedError(error.answer | {"error": reason}) from None


def notes(args: Namespace) -> None:
    """List the notes that an address can search, or change one."""
    call = partial(_call, args)
    if args.set:
        answer = call("note.set", name=args.set[0], text=args.set[1])
        text = _describe(answer)
    elif args.delete is not None:
        answer, text = call("note.delete", name=args.delete), "Deleted."
    else:
        found = page = call("note.list", limit=_PAGE)["notes"]
        while len(page) == _PAGE:
            page = call("note.list", limit=_PAGE, after=page[-1]["name"])["notes"]
            found = [*found, *page]
        answer = {"notes": found}
        text = "\n".join(map(_describe, found)) or f"{args.address} has no notes."
    say_answer(answer, text, as_json=args.json)
