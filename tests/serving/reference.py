"""The reference tables of docs/http.md and docs/cli.md. Run this module to write them afresh."""

import re
import tempfile
from argparse import SUPPRESS
from pathlib import Path

from tarry.cli import _parser
from tests.processes import HostProcess

DOCS = Path(__file__).parents[2] / "docs"
_TABLE = re.compile(r"(?s)(?<=writes this table\. -->\n).*?(?=<!-- End of the table)")


def _table(*rows):
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows]
    lines = [f"| {line} |" for line in lines]
    return "\n".join(["", lines[0], "|---" * len(rows[0]) + "|", *lines[1:], "", ""])


def _routes(document):
    for path, by_method in document["paths"].items():
        for method, each in by_method.items():
            names = each.get("x-parameters") or [it["name"] for it in each["parameters"]]
            yield (
                f"`{method.upper()} {path}`",
                f"`{each['operationId']}`" if "operationId" in each else "",
                ", ".join(f"`{name}`" for name in names if f"{{{name}}}" not in path),
                each["x-right"] or "",
                each["summary"],
            )


def _usage(action):
    """argparse's own usage line differs between versions of Python."""
    if not action.option_strings:
        name = action.metavar or action.dest.upper()
        return {None: name, "?": f"[{name}]", "*": f"[{name} ...]"}[action.nargs]
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    if isinstance(value, tuple):
        value = " ".join(value)
    return f"[{action.option_strings[0]}{'' if action.nargs == 0 else f' {value}'}]"


def _commands():
    for name, parser in _parser()._subparsers._group_actions[0].choices.items():
        shown = [it for it in parser._actions if it.dest not in ("help", "config")]
        shown.sort(key=lambda action: bool(action.option_strings))
        usage = [_usage(action) for action in shown if action.help != SUPPRESS]
        yield f"`{' '.join([name, *usage])}`", parser.description


def pages(document):
    """Each page as it should be, given the OpenAPI document of a host without plugins."""
    tables = {
        "http.md": _table(("Route", "Command", "Takes", "Right", "Does"), *_routes(document)),
        "cli.md": _table(("Command", "Does"), *_commands()),
    }
    for name, table in tables.items():
        before, after = _TABLE.split((DOCS / name).read_text())
        yield DOCS / name, before + table + after


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, HostProcess(folder) as host:
        for page, text in pages(host.get("/openapi.json").body):
            page.write_text(text)
