"""The top of the screen: the mode, what must not be missed, and the sparklines."""

from collections.abc import Sequence
from statistics import fmean

import attrs
from rich.panel import Panel
from rich.text import Text

from tarry.console.state import Pulse, State
from tarry.console.view import parts
from tarry.console.view.parts import plain
from tarry.messages.access import OWNER
from tarry.messages.status import HostMode, Status
from tarry.printing import count

_DOT = (" · ", "dim")
_RECENT_SAMPLES = 4


def _badge(mode: HostMode) -> Text:
    if not mode.quiesced:
        return Text(" SERVING ", "bold reverse green")
    if mode.drained:
        return Text(" QUIESCED ", "bold reverse yellow")
    return Text(" DRAINING ", "bold reverse magenta")


def _safety(mode: HostMode) -> Text:
    if mode.safe_to_restart:
        return Text("✓ safe to restart", "bold green")
    if mode.quiesced or mode.held_writes:
        return Text("✗ not safe to restart", "bold red")
    return Text("quiesce before a restart", "dim")


def mode_line(state: State, width: int) -> Text:
    name, status = (" tarry  ", "bold"), state.status
    if status is None or state.lost:
        return Text.assemble(name, (" NO HOST " if state.lost else " CONNECTING ", "bold reverse"))
    mode = status.host_mode
    left = Text.assemble(name, _badge(mode), " ")
    if mode.quiesced:
        left.append(f"{parts.age_of(mode.since or '', state.now)} ", "dim")
        left.append(plain(mode.reason or ""), "yellow")
        if mode.quiesced_by and mode.quiesced_by != OWNER.name:
            left.append(f" by {plain(mode.quiesced_by)}", "dim")
    else:
        left.append(f"up {parts.age(status.uptime_seconds)}", "dim")
    right = Text.assemble(
        count(mode.active_turns, "turn"), _DOT, f"{mode.deferred_writes:,} queued", _DOT
    )
    if left.cell_len + right.cell_len + _safety(mode).cell_len + 2 > width:
        right = Text()  # The reason matters more, and the rows show the same.
    return parts.spread(left, Text.assemble(right, _safety(mode), " "), width)


def _warnings(status: Status) -> list[str]:
    mode = status.host_mode
    found = [problem for problem in status.problems if "in memory only" not in problem]
    if mode.unabandonable:
        found.append(f"these turns will not stop: {', '.join(mode.unabandonable)}")
    return found


def banners(state: State, width: int) -> list[Text]:
    def banner(text: str, style: str) -> Text:
        return Text(parts.fit(f" {plain(text)}", width), f"bold reverse {style}")

    lines, status = [], state.status
    if state.lost:
        lines.append(banner(f"Reconnecting; what is shown is old. {state.lost}", "red"))
    if status and (held := status.host_mode.held_writes):
        advice = "Resume before any restart." if status.host_mode.quiesced else "Do not restart."
        text = f"! {count(held, 'write').upper()} HELD in memory only, not on disk. {advice}"
        lines.append(banner(text, "red"))
    if status and (warnings := _warnings(status)):
        lines.append(banner(f"! {'; '.join(warnings)}", "yellow"))
    if state.caption:
        lines += [Text(f" {line}", "italic") for line in parts.wrap(state.caption, width - 2)]
    return lines


@attrs.frozen
class Series:
    """One rate over time, with its label and its unit."""

    name: str
    values: Sequence[float]
    unit: str
    colour: str

    def figure(self, value: float) -> str:
        return (f"{value:.1f}" if value < 9.95 else parts.amount(value)) + self.unit

    @property
    def latest(self) -> str:
        recent = list(self.values)[-_RECENT_SAMPLES:]
        if self.unit != "/s":  # A sample without a commit says nothing of how long one takes.
            recent = [value for value in recent if value]
        return self.figure(fmean(recent or [0]))


def series(pulse: Pulse) -> list[Series]:
    return [
        Series("Writes", pulse.writes, "/s", "cyan"),
        Series("Turns", pulse.turns, "/s", "magenta"),
        Series("Commit", pulse.commit_ms, " ms", "blue"),
    ]


def chart(each: Series, width: int, height: int) -> Panel:
    width -= parts.BORDER_COLUMNS
    bars = parts.sparkline(each.values, width, height - parts.BORDER_LINES)
    peak = each.figure(max(list(each.values)[-width:], default=0))
    title = Text.assemble(f"{each.name} ", (each.latest, each.colour))
    return parts.box(title, [Text(row, each.colour) for row in bars], f"peak {peak}")


def sparklines(pulse: Pulse, width: int) -> Text:
    """The three charts in one line."""
    line = Text()
    for each in series(pulse):
        label = Text.assemble((f" {each.name.lower()} ", "dim"), each.latest.ljust(8))
        bars = parts.sparkline(each.values, width // 3 - label.cell_len - 1)[0]
        line += Text.assemble(label, (bars, each.colour), " ")
    return line
