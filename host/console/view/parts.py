"""The small pieces that every panel is made of."""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

import attrs
from rich.box import ROUNDED
from rich.cells import cell_len, set_cell_size
from rich.console import Console, ConsoleOptions, RenderResult
from rich.panel import Panel
from rich.segment import Segment
from rich.text import Text

from tarry.messages.text import printable

BORDER_COLUMNS, BORDER_LINES = 4, 2  # A box's border and padding take this much.
_BARS = " ▁▂▃▄▅▆▇█"
_LINE_CHARS = 1_000
_measure = Console(width=80)


def plain(value: object) -> str:
    """Any value as one line, with its control codes spelled out."""
    return printable(str(value)[:_LINE_CHARS]).replace("\n", "↵").replace("\t", " ")


def fit(text: str, width: int, *, right: bool = False) -> str:
    spare = width - cell_len(text)
    if spare < 0:
        return set_cell_size(text, width - 1) + "…" if width > 0 else ""
    return " " * spare + text if right else text + " " * spare


def tail(text: str, width: int) -> str:
    """As much of the end as fits."""
    while text and cell_len(text) > width:
        text = text[1:]
    return text


def spread(left: Text, right: Text, width: int) -> Text:
    """One text at each edge. The left one gives way."""
    left = left.copy()
    left.truncate(max(1, width - right.cell_len - 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, " ", right)


@lru_cache(maxsize=256)
def wrap(text: str, width: int) -> tuple[str, ...]:
    lines = Text(printable(text.replace("\r\n", "\n"))).wrap(_measure, max(2, width), tab_size=4)
    return tuple(line.plain.rstrip() for line in lines)


def age(seconds: float) -> str:
    seconds = max(0.0, seconds)
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, whole = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{whole:02}s" if minutes else f"{whole}s"


def age_of(iso_time: str, now: float) -> str:
    """Blank for a time that cannot be read, as in a host-mode record written by hand."""
    try:
        return age(now - datetime.fromisoformat(iso_time).timestamp())
    except (TypeError, ValueError):
        return ""


def amount(number: float) -> str:
    for unit in ("", "k", "M"):
        if number < 999.5:
            return f"{number:.1f}{unit}" if unit and number < 99.95 else f"{number:.0f}{unit}"
        number /= 1000
    return f"{number:.1f}G"


def gauge(share: float, width: int) -> Text:
    filled = min(width, round(share * width)) or int(share > 0)
    colour = "red" if share >= 0.9 else "yellow" if share >= 0.7 else "green"
    return Text.assemble(
        ("━" * filled, colour), ("─" * (width - filled), "dim"), f"{min(share, 9.99):>5.0%}"
    )


def sparkline(values: Sequence[float], width: int, height: int = 1) -> list[str]:
    """The newest values, at the right and scaled to the highest. Only zero draws nothing."""
    values = list(values)[-width:] if width > 0 else []
    top = max(values, default=0) or 1
    eighths = [max(round(8 * height * value / top), value > 0) for value in values]
    return [
        "".join(_BARS[min(max(each - 8 * row, 0), 8)] for each in eighths).rjust(width)
        for row in reversed(range(height))
    ]


def keys(*hints: tuple[str, str]) -> Text:
    return Text("  ").join(
        Text.assemble((key, "bold cyan"), (f" {meaning}", "dim")) for key, meaning in hints
    )


@attrs.frozen
class Rows:
    """Lines that are cut at the edge. This spares rich the cost of wrapping them."""

    lines: Sequence[Text]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in self.lines[: options.height]:
            if line.cell_len > options.max_width:
                line = line.copy()
                line.truncate(options.max_width, overflow="ellipsis")
            yield from Text.assemble(line).render(console) if line.style else line.render(console)
            yield Segment.line()


def box(title: str | Text, lines: Sequence[Text], note: str = "", style: str = "dim") -> Panel:
    return Panel(
        Rows(lines),
        ROUNDED,
        title=Text.assemble(title, style="bold not dim"),
        title_align="left",
        subtitle=Text(note) if note else None,
        subtitle_align="right",
        border_style=style,
    )
