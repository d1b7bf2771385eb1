"""Commands that manage the conversation at an address."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from tarry.cli import FAILED, Add, Handler
from tarry.client import Client, RefusedError
from tarry.printing import progress, say, say_answer


def add_commands(add: Add) -> None:
    def on_address(name: str, run: Handler) -> ArgumentParser:
        command = add(name, run)
        command.add_argument("address", help="an agent, or agent:key")
        return command

    turns: dict[str, Any] = {"type": int, "metavar": "N", "help": "how many turns (default: 1)"}
    amount = on_address("undo", undo).add_mutually_exclusive_group()
    amount.add_argument("--turns", **turns)
    amount.add_argument("--entries", type=int, metavar="N", help="the last N entries, of any role")
    on_address("redo", redo).add_argument("--turns", **turns)
    command = on_address("hide", hide)
    command.add_argument("first", type=int, help="a seq, as `tarry history` prints it")
    command.add_argument("last", type=int, nargs="?", help="the last seq (default: the first)")
    on_address("nudge", nudge)
    command = on_address("fork", fork)
    command.add_argument("to", help="an address that has no history")
    command.add_argument("--at", type=int, metavar="SEQ", help="the last entry that it shares")
    command.add_argument("--posts", action="store_true", help="let the fork post its replies")
    command = on_address("settings", settings)
    command.add_argument("--context", metavar="TEXT", help="follows the system prompt; '' clears")
    command.add_argument("--model", help="in the place of the agent's; '' clears")
    on_address("pause", pause)
    on_address("unpause", unpause)
    command = on_address("say", say_as_agent)
    command.add_argument("text", help="the reply, or - to read it from standard input")
    command.add_argument("--id", help="saying the same id again is the same reply")
    command = on_address("erase", erase)
    command.add_argument("--forks", action="store_true", help="erase its forks too")
    command.add_argument("--yes", action="store_true", help="do not ask first")


def _call(args: Namespace, name: str, **params: Any) -> Any:
    return Client(args.config).call(name, address=args.address, **params)


def has_history(args: Namespace) -> bool:
    return bool(_call(args, "agent.history", limit=1)["entries"])


def _warn_of_typo(address: str) -> None:
    say(f"{address} had no history. Check the address with `tarry list`.", to_stderr=True)


def undo(args: Namespace) -> None:
    """Take back the last turns. The history keeps them, and the model no longer sees them."""
    answer = _call(args, "agent.undo", turns=args.turns, entries=args.entries)
    what = "Turns" if args.entries is None else "Entries"
    text = f"{what} undone: {answer['count']:,}."
    say_answer(answer, text, as_json=args.json)


def redo(args: Namespace) -> None:
    """Bring back the turns that were last undone."""
    answer = _call(args, "agent.redo", turns=args.turns)
    text = f"Turns brought back: {answer['count']:,}."
    say_answer(answer, text, as_json=args.json)


def hide(args: Namespace) -> None:
    """Hide a range of entries from the model. The history keeps them."""
    last = args.first if args.last is None else args.last
    answer = _call(args, "agent.hide", **{"from": args.first, "to": last})
    say_answer(answer, f"Entries hidden: {answer['count']:,}.", as_json=args.json)


def nudge(args: Namespace) -> None:
    """Ask for a turn, with no new message."""
    answer = _call(args, "agent.nudge")
    say_answer(answer, f"{args.address} will take a turn.", as_json=args.json)


def fork(args: Namespace) -> None:
    """Start another address from a point of this one's history."""
    answer = _call(args, "agent.fork", to=args.to, at=args.at, posts=args.posts)
    posts = "" if args.posts else " It posts its replies nowhere."
    say_answer(answer, f"{args.to} is a fork of {args.address}.{posts}", as_json=args.json)


def settings(args: Namespace) -> None:
    """Give an address its own context or model, and print what it has."""
    if args.context is None and args.model is None:
        answer = _call(args, "agent.get_settings")
    else:
        answer = _call(args, "agent.settings", context=args.context, model=args.model)
    model, context = answer.get("model") or "the agent's", answer.get("context") or "none"
    say_answer(answer, f"Model: {model}\nContext: {context}", as_json=args.json)


def pause(args: Namespace) -> None:
    """Hold an address's turns, so that a person can take over. It keeps accepting messages."""
    is_new = not has_history(args)
    answer = _call(args, "agent.pause")
    if is_new:
        _warn_of_typo(args.address)
    text = f"{args.address} is paused. Answer with `tarry say`, and end with `tarry unpause`."
    if answer["inTurn"]:
        text += " The turn that has begun runs to its end, unless you `tarry cancel` it."
    say_answer(answer, text, as_json=args.json)


def unpause(args: Namespace) -> None:
    """Hand an address back to its agent, which answers what came after the last `say`."""
    text = f"{args.address} is back with its agent."
    say_answer(_call(args, "agent.unpause"), text, as_json=args.json)


def say_as_agent(args: Namespace) -> None:
    """Record a person's reply, and deliver it as the agent's would be."""
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if args.text == "-" else args.text
    is_new = not has_history(args)
    answer = _call(args, "agent.say", text=text, id=args.id)
    if is_new:
        _warn_of_typo(args.address)
    say_answer(answer, "Said.", as_json=args.json)


def erase(args: Namespace) -> int:
    """Erase an address for good. At a terminal, it asks first."""
    if sys.stdin.isatty() and not args.yes:
        forks = ", and its forks" if args.forks else ""
        say(f"Erase {args.address}{forks}? This cannot be undone. [y/N]", to_stderr=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            say("Nothing was erased.", to_stderr=True)
            return FAILED
    try:
        with progress("Erasing"):
            answer = _call(args, "agent.erase", forks=args.forks, seconds=None)
    except RefusedError as error:  # The host names the parameter, which is an option here.
        reason = error.answer["error"].replace("or set forks to", "or add --forks to")
        raise RefusedError(error.answer | {"error": reason}) from None
    lines = [f"{args.address} is erased."]
    if others := [name for name in answer["erased"] if name != args.address]:
        lines += ["These forks and tasks were erased with it:", *(f"  {name}" for name in others)]
    say_answer(answer, "\n".join(lines), as_json=args.json)
    return 0
