"""`tarry call`, which reaches every command of the running host, and so those of its plugins."""

from argparse import ArgumentTypeError, Namespace
from typing import Any

from tarry.cli import Add
from tarry.client import ANSWER_SECONDS, Client, request_by_name
from tarry.messages import json
from tarry.printing import progress, say, say_json, say_table


def add_commands(add: Add) -> None:
    command = add("call", call)
    command.add_argument("name", nargs="?", help="such as host.mode; without one, list them all")
    about = "a parameter; KEY:=JSON gives a list or an object"
    command.add_argument("params", nargs="*", type=_parameter, metavar="KEY=VALUE", help=about)


def _parameter(text: str) -> tuple[str, Any]:
    """A value stays text, and the host reads it as a number or a flag if its type says so."""
    key, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not of the form KEY=VALUE")
    try:
        return (key[:-1], json.lenient_loads(value)) if key.endswith(":") else (key, value)
    except (ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"what follows {key}= is not JSON: {error}") from None


def call(args: Namespace) -> None:
    """Run any command of the host or of its plugins, and print the result."""
    client = Client(args.config)
    if args.name is None:
        _say_commands(client.request("GET", "/openapi.json", None, ANSWER_SECONDS), args.json)
        return
    with progress("Waiting for the host"):
        result = client.request(*request_by_name(args.name, dict(args.params)), None)
    if args.json:
        say_json(result)
    elif isinstance(result, str):
        say(result)
    elif result is not None:
        say(json.lenient_dumps(result, indent=2, ensure_ascii=False))


def _say_commands(document: dict[str, Any], as_json: bool) -> None:
    commands = [
        {"name": each["operationId"], "parameters": each["x-parameters"], "does": each["summary"]}
        for by_method in document["paths"].values()
        for each in by_method.values()
        if "x-parameters" in each
    ]
    if as_json:
        say_json({"commands": commands})
    else:
        rows = [(each["name"], " ".join(each["parameters"]), each["does"]) for each in commands]
        say_table("Commands", ["name", "parameters", "does"], rows)
