"""The whole screen: which panel goes where, at any size.

Scrolling is held to its bounds here, as only the view knows how many lines there are.
"""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.layout import Layout
from rich.panel import Panel
from rich.text import Text

from tarry.console.state import State
from tarry.console.view import details, footer, header, parts
from tarry.console.view.addresses import addresses
from tarry.console.view.details import Section
from tarry.console.view.parts import BORDER_COLUMNS, BORDER_LINES, Rows
from tarry.console.view.transcript import transcript
from tarry.printing import count

_LEAST_COLUMNS, _LEAST_LINES = 40, 14
_ROOMY_COLUMNS, _ROOMY_LINES = 110, 30
_LEAST_PANEL = 4

Sized = tuple[RenderableType, int]


def _split(panes: Sequence[Sized], splitter: str = "column") -> Layout:
    layout = Layout()
    layout.split(*(Layout(pane, size=size) for pane, size in panes if size > 0), splitter=splitter)
    return layout


def _scrolled(state: State, section: Section, height: int, *, from_end: bool = False) -> Panel:
    room = height - BORDER_LINES
    hidden = max(0, len(section.lines) - room)
    state.scroll = min(state.scroll, hidden)
    first = hidden - state.scroll if from_end else state.scroll
    note = f"{count(hidden - first, 'line')} below" if hidden > first else ""
    return parts.box(section.title, section.lines[first : first + room], note, section.style)


def _page(state: State, width: int, height: int) -> Panel:
    width -= BORDER_COLUMNS
    if state.page == "help":
        return _scrolled(state, Section("Keys", footer.help_lines()), height)
    if state.page == "log":
        newest = list(state.log.copy())[-height - state.scroll :]
        lines = [Text(row) for line in newest for row in parts.wrap(line, width)]
        return _scrolled(state, Section("Log", lines), height, from_end=True)
    lines = []
    for section in details.sections(state, width):
        lines += [Text(section.title, "bold blue"), *section.lines, Text()]
    return _scrolled(state, Section("Details", lines[:-1]), height)


def _sidebar(state: State, width: int, height: int) -> Layout:
    """The longest section gives up lines until all fit, and the alerts get what is left over."""
    sections = details.sections(state, width - BORDER_COLUMNS)[: height // (BORDER_LINES + 1)]
    sizes = [min(len(section.lines) + BORDER_LINES, height) for section in sections]
    while sum(sizes) > height:
        sizes[sizes.index(max(sizes))] -= 1
    panes: list[Sized] = []
    for section, size in zip(sections, sizes, strict=True):
        size += height - sum(sizes) if section.title == "Alerts" else 0
        note = "i for more" if len(section.lines) + BORDER_LINES > size else ""
        panes.append((parts.box(section.title, section.lines, note, section.style), size))
    return _split(panes)


def _roomy(state: State, width: int, height: int) -> Layout:
    charts_height = 4 if height < 45 else 6
    widths = (width // 3, width - 2 * (width // 3), width // 3)
    charts = [
        (header.chart(each, columns, charts_height), columns)
        for each, columns in zip(header.series(state.pulse), widths, strict=True)
    ]
    height -= charts_height
    table, side = height * 2 // 5, min(max(width // 3 - 2, 42), 62)
    main, rest = width - side, height - table
    history = transcript(state, main, rest)
    if main >= _ROOMY_COLUMNS:  # The table is wide enough beside the sidebar.
        left = _split([(addresses(state, main, table), table), (history, rest)])
        body = _split([(left, main), (_sidebar(state, side, height), side)], "row")
    else:
        below = _split([(history, main), (_sidebar(state, side, rest), side)], "row")
        body = _split([(addresses(state, width, table), table), (below, rest)])
    return _split([(_split(charts, "row"), charts_height), (body, height)])


def _compact(state: State, width: int, height: int) -> Layout:
    assert state.status
    table = max(_LEAST_PANEL, min(len(state.rows) + BORDER_LINES + 1, height * 2 // 5))
    rest = height - table - 2
    if rest < _LEAST_PANEL:
        table, rest = height - 2, 0
    return _split(
        [
            (Rows([header.sparklines(state.pulse, width)]), 1),
            (addresses(state, width, table), table),
            (transcript(state, width, rest), rest),
            (Rows([Text.assemble(" ", details.summary(state.status))]), 1),
        ]
    )


def _body(state: State, width: int, height: int) -> RenderableType:
    if state.status is None or height <= _LEAST_PANEL:
        return Rows([])
    if state.page != "main" and not state.front:
        return _page(state, width, height)
    if width >= _ROOMY_COLUMNS and height >= _ROOMY_LINES - _LEAST_PANEL:
        return _roomy(state, width, height)
    return _compact(state, width, height)


def frame(state: State, width: int, height: int) -> RenderableType:
    top = [header.mode_line(state, width), *header.banners(state, width)]
    if width < _LEAST_COLUMNS or height < _LEAST_LINES:
        need = Text(f" It needs {_LEAST_COLUMNS}×{_LEAST_LINES}. q quits.", "dim")
        return _split([(Rows([*top, need]), height)])
    bottom = footer.footer(state, width)
    room = height - len(top) - len(bottom)
    front: Sized = ("", 0)
    if state.front:
        section = footer.dialog(state.front, width - BORDER_COLUMNS)
        size = min(len(section.lines) + BORDER_LINES, room)
        front = (_scrolled(state, section, size), size)
        room -= size
    body = _body(state, width, room)
    return _split([(Rows(top), len(top)), (body, room), front, (Rows(bottom), len(bottom))])
