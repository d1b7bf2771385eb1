"""A row for each address: what it is doing, or why it waits."""

from rich.cells import cell_len
from rich.panel import Panel
from rich.text import Text

from tarry.console.state import State
from tarry.console.view import parts
from tarry.console.view.parts import fit, plain
from tarry.messages.status import AddressStatus
from tarry.messages.transfer import ListedAddress

_STATES = {
    "idle": ("○", "dim"),
    "waiting": ("◌", "yellow"),
    "thinking": ("●", "magenta"),
    "tools": ("●", "cyan"),
    "parked": ("◌", "bold yellow"),
    "paused": ("‖", "bold yellow"),
    "restarting": ("✗", "red"),
    "failed": ("✗", "bold red"),
}
_HEADINGS = {"step": "step, or why it waits"}
_SHORT_HEADINGS = {"step": "step, or why", "tokens": "tok", "context": "ctx"}
_WIDE = 100
_GAUGE = 8
_LEAST_STEP = 12

Cells = dict[str, tuple[str, str] | Text]  # The keys are columns. A pair is a text and its style.


def _widths(state: State, width: int) -> dict[str, int]:
    """The columns that fit. The step takes what is left."""
    longest = max(map(cell_len, state.names), default=0)
    wide = width >= _WIDE
    widths = {
        "address": min(max(longest, 7), width // 4 + 8 if wide else width // 5 + 2),
        "state": 12 if wide else 8,
        "step": 0,
        "age": 6,
        "queue": 9 if wide else 5,
        "wait": 6,
        "tokens": 6 if wide else 5,
        "context": _GAUGE + 6 if wide else 4,
    }
    gap = 2 if wide else 1
    for dropped in ("", "context", "tokens", "wait", "age"):
        widths.pop(dropped, None)
        spare = width - 2 - sum(widths.values()) - gap * (len(widths) - 1)
        if spare >= _LEAST_STEP:
            break
    return widths | {"step": max(1, spare)}


def _cells(row: AddressStatus, *, wide: bool) -> Cells:
    mark, colour = _STATES[row.state]
    share = row.context_tokens / (row.context_budget_tokens or 1)
    queue = (parts.amount(row.queued) if row.queued else "", "")
    if row.held:
        queue = (f"{parts.amount(row.held)}{' held' if wide else '!'}", "bold reverse red")
    context: tuple[str, str] | Text = (f"{share:.0%}" if share else "", "")
    if share and wide:
        context = Text.assemble(" ", parts.gauge(share, _GAUGE))
    return {
        "state": (f"{mark} {row.state}" if wide else row.state, colour),
        "step": (plain(row.why).removeprefix("the "), "yellow")
        if row.why
        else (plain(row.step), ""),
        "age": (parts.age(row.step_age_seconds) if row.step_age_seconds else "", "dim"),
        "queue": queue,
        "wait": (parts.age(row.oldest_wait_seconds) if row.queued else "", ""),
        "tokens": (parts.amount(row.tokens) if row.tokens else "", "dim"),
        "context": context,
    }


def _describe(listed: ListedAddress) -> str:
    last = listed.last_activity_at and f"last {listed.last_activity_at[:16].replace('T', ' ')} UTC"
    fork = listed.fork_of and f"fork of {plain(listed.fork_of)}"
    entries = "1 entry" if listed.entries == 1 else f"{listed.entries:,} entries"
    return ", ".join(filter(None, (entries, fork, last)))


def _line(cells: Cells, widths: dict[str, int], gap: str) -> Text:
    line = Text()
    for name, width in widths.items():
        cell = cells.get(name, ("", ""))
        line.append(gap if line else "")
        if isinstance(cell, Text):
            line.append(cell)
        else:
            right = name not in ("address", "state", "step")
            line.append(fit(cell[0], width, right=right), cell[1] or None)
    return line


def _name(address: str, width: int) -> str:
    """A long one keeps its end, where instances of an agent differ."""
    name = plain(address)
    if cell_len(name) <= width:
        return name
    head = fit(name, width // 3)
    return head + parts.tail(name, width - cell_len(head))


def _in_sight(rows: int, selected: int, room: int) -> list[int]:
    """The busiest stay at the top, and the last third follows the selection down."""
    if selected < room:
        return list(range(min(rows, room)))
    following = max(1, room // 3)
    return [*range(room - following), *range(selected - following + 1, selected + 1)]


def addresses(state: State, width: int, height: int) -> Panel:
    assert state.status
    width, room = width - parts.BORDER_COLUMNS, max(1, height - parts.BORDER_LINES - 1)
    rows, names, selected = state.rows, state.names, state.transcript.address
    places = _in_sight(len(rows), names.index(selected) if selected in names else 0, room)
    widths, wide = _widths(state, width), width >= _WIDE
    gap = "  " if wide else " "
    headings = _HEADINGS if wide else _HEADINGS | _SHORT_HEADINGS
    heading = _line({name: (headings.get(name, name), "dim") for name in widths}, widths, gap)
    lines = [Text.assemble("  ", heading)]
    active = state.status.active_addresses
    unlisted = "asleep" if len(state.status.addresses) == active else ""
    for name, row in ((names[place], rows[place]) for place in places):
        cells: Cells = {"state": (f"· {unlisted}" if wide else unlisted, "dim")}
        if isinstance(row, AddressStatus):
            cells = _cells(row, wide=wide)
        elif listed := state.listed(name):
            cells["step"] = (_describe(listed), "dim")
        if state.is_paused(name) and (isinstance(row, str) or row.state in ("idle", "waiting")):
            mark, colour = _STATES["paused"]
            cells["state"] = (f"{mark} paused" if wide else "paused", colour)
        mark, style = ("❯ ", "bold blue") if name == selected else ("  ", "")
        cells["address"] = (_name(name, widths["address"]), style)
        lines.append(Text.assemble((mark, style), _line(cells, widths, gap)))
    title = Text.assemble("Addresses", (f" {active:,} active", "dim not bold"))
    note = f"{max(len(rows), active) - room:,} more, busiest first" if len(rows) > room else ""
    if state.prefix is not None:
        title = Text.assemble("Addresses", (f" {plain(state.prefix)}*", "dim not bold"))
        note = note and f"{len(rows) - room:,} more of the first {len(state.found)}"
    return parts.box(title, lines, note)
