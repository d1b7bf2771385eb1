"""Printing. Whatever comes from a sender or a model stays text on the terminal."""

import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tarry.messages import json
from tarry.messages.money import dollars
from tarry.messages.text import printable


def say(text: object = "", *, to_stderr: bool = False) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(printable(str(text)).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say_json(value: object) -> None:
    print(json.lenient_dumps(value))


def say_answer(answer: object, text: str, *, as_json: bool) -> None:
    """Print a command's answer as JSON, or else the `text` that describes it."""
    if as_json:
        say_json(answer)
    else:
        say(text)


def say_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints nothing if there are no rows."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    if not cells:
        return
    from rich.console import Console
    from rich.table import Column, Table

    headers = [Column(name, overflow="fold") for name in columns]
    table = Table(*headers, box=None, pad_edge=False)
    for row in cells:
        table.add_row(*row)
    width = None if sys.stdout.isatty() else 1_000
    console = Console(markup=False, emoji=False, highlight=False, width=width)
    with console.capture() as captured:
        console.print(table)
    print(f"\n{title}", *(line.rstrip() for line in captured.get().splitlines()), sep="\n")


def complain(error: Exception, *, as_json: bool, config: Path | None) -> None:
    """Say what went wrong, and the ways out as commands to paste."""
    answer = getattr(
        error, "answer", {"error": str(error), "code": getattr(error, "code", "failed")}
    )
    if as_json:
        say_json(answer)
    say(f"tarry: {error}", to_stderr=True)
    if commands := answer.get("commands"):
        option = f" -c {shlex.quote(str(config))}" if config else ""
        say("\nThe commands for that:", to_stderr=True)
        for command in commands:
            say(f"  {command}{option}", to_stderr=True)


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Show, on a terminal, that a long command is alive. Call the result with done and total."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn(doing), bars.BarColumn(), bars.TaskProgressColumn()
    with bars.Progress(
        *columns, bars.TimeElapsedColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def cost(usd: float | None, unpriced_tokens: int = 0) -> str:
    if usd is None:
        return "price unknown"
    return f"at least {dollars(usd)}" if unpriced_tokens else dollars(usd)


def duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s"
