"""Commands that set a host up and run it."""

import sys
from argparse import SUPPRESS, Namespace
from contextlib import redirect_stdout
from importlib import import_module

from tarry.api.collector import fewer_collections
from tarry.cli import BAD_USAGE, Add
from tarry.config.file import find_data_dir
from tarry.messages.errors import ConflictError
from tarry.printing import count, progress, say, say_json

_STARTER = """\
[host]
data_dir = ".tarry"
listen = "127.0.0.1:8765"

[agents.assistant]
model = "offline"  # It echoes, and needs no key. For a real model:
# model = "anthropic:MODEL_NAME"
# api_key = "${ANTHROPIC_API_KEY}"
system = "You are a helpful assistant."
# tools = ["my_tools:lookup"]  # Functions from my_tools.py in this folder.
"""


def add_commands(add: Add) -> None:
    add("demo", demo, json=False)
    add("init", init, json=False)
    command = add("check", check)
    about = "also make one small call to each model, which the provider bills"
    command.add_argument("--call", action="store_true", help=about)
    command.add_argument("--for-restart", action="store_true", help=SUPPRESS)
    command = add("run", run, json=False)
    command.add_argument("--console", action="store_true", help="show the live console")
    command.add_argument(
        "--json", "--log-json", dest="log_json", action="store_true", help="log JSON lines"
    )
    command.add_argument(
        "--log-level", choices=["debug", "info", "warning", "error"], default="info"
    )
    add("console", console, json=False)


def demo(args: Namespace) -> int:
    """Watch a host take traffic, quiesce and resume. It needs no key or config."""
    from tarry.demo import main

    return main()


def init(args: Namespace) -> None:
    """Write a config to start from."""
    args.config.parent.mkdir(parents=True, exist_ok=True)
    try:
        with args.config.open("x") as file:
            file.write(_STARTER)
    except FileExistsError:
        raise ConflictError(f"{args.config} exists already, and was left as it is.") from None
    say(f"Wrote {args.config}. Start the host with `tarry run`, then try `tarry chat assistant`.")


def check(args: Namespace) -> int:
    """Check the config, its tools and its servers, without touching the data folder."""
    import trio

    from tarry.config.load import load_config, naming
    from tarry.process import check as checking

    config = load_config(args.config)
    with progress("Checking"), naming(args.config), redirect_stdout(sys.stderr):  # Tools may print.
        found = trio.run(lambda: checking.check(config, args.for_restart, calls_models=args.call))
    if args.json:
        say_json(found)
    elif found["ok"]:
        kinds = ("agent", "server", "webhook", "schedule", "chat", "token")
        counts = [count(len(found[f"{kind}s"]), kind) for kind in kinds if found[f"{kind}s"]]
        say(f"{args.config} is good: {', '.join(counts)}.")
    for line in () if args.json else found["reach"]:
        say(line)
    for note in found["notes"]:
        say(f"tarry: note: {note}", to_stderr=True)
    for problem in found["problems"]:
        say(f"tarry: {args.config}: {problem}", to_stderr=True)
    return 0 if found["ok"] or args.for_restart else BAD_USAGE


def run(args: Namespace) -> None:
    """Run the host, until SIGTERM or Ctrl-C."""
    with fewer_collections():
        from tarry.config.load import load_config
        from tarry.process import logs
        from tarry.process.run import run

    show = import_module("tarry.console").show if args.console else None
    config = load_config(args.config)
    in_colour = sys.stderr.isatty() and not args.console  # The console keeps the log as text.
    style = "json" if args.log_json else "rich" if in_colour else "plain"
    lines = logs.start_logging(style, args.log_level)
    lines.hide(*logs.secrets_in(config))
    run(config, args.config, lines.hide, show)


def console(args: Namespace) -> int:
    """Watch and steer the running host. Leaving does not touch it."""
    from tarry.console import attach

    return attach(find_data_dir(args.config))
