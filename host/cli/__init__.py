"""The `tarry` command.

Each module in `_MODULES` has `add_commands(add)`. All of them load for every command, so each
imports what is heavy inside its handlers. A handler returns the exit status, or None for 0.
"""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Protocol

from tarry.messages.errors import ConfigError, TarryError
from tarry.printing import complain

_MODULES = (
    "hosting",
    "messages",
    "transfer",
    "conversations",
    "status",
    "mode",
    "records",
    "work",
    "notes",
    "jobs",
    "trial",
    "call",
    "copy",
)

FAILED, BAD_USAGE, NOT_SAFE, INTERRUPTED = 1, 2, 3, 130
DEFAULT_CONFIG = Path("tarry.toml")

Handler = Callable[[argparse.Namespace], int | None]


class Add(Protocol):
    """What each module is given to add its commands with."""

    def __call__(self, name: str, run: Handler, /, *, json: bool = ...) -> argparse.ArgumentParser:
        """Add a command, with `-c` and usually `--json`. Its help is the handler's docstring."""


def _parser() -> argparse.ArgumentParser:
    def add_config(to: argparse.ArgumentParser, default: object) -> None:
        about = f"the config (default: ./{DEFAULT_CONFIG})"
        to.add_argument("-c", "--config", type=Path, default=default, metavar="FILE", help=about)

    def add(name: str, run: Handler, /, *, json: bool = True) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_config(command, argparse.SUPPRESS)
        if json:
            command.add_argument("--json", action="store_true", help="print JSON")
        command.set_defaults(run=run)
        return command

    parser = argparse.ArgumentParser(
        prog="tarry",
        description="A durable host process for always-on LLM agents.",
        epilog="Exit status: 0 done, 1 refused or failed, 2 bad usage or config, "
        "3 done but not safe to restart.",
    )
    add_config(parser, DEFAULT_CONFIG)
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.set_defaults(json=False, run=None)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for module in _MODULES:
        import_module(f"tarry.cli.{module}").add_commands(add)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    args = parser.parse_args(argv)
    if args.version:
        print("tarry", import_module("importlib.metadata").version("tarry"))
        return 0
    if args.run is None:
        parser.print_help(sys.stderr)
        return BAD_USAGE
    try:
        status = args.run(args) or 0
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has left, as in `tarry history oncall | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (TarryError, OSError) as error:
        complain(
            error, as_json=args.json, config=None if args.config == DEFAULT_CONFIG else args.config
        )
        return BAD_USAGE if isinstance(error, ConfigError) else FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    return status
