"""The terminal: its keys, its screen, and keeping everything else that is printed off it."""

import os
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from typing import TextIO

import attrs
import trio
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

from tarry.messages.text import printable

# These codes switch the alternate screen, the cursor, wrapping at the margin and bracketed paste.
ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h"
LEAVE = "\x1b[0m\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l"
_ESCAPE_SECONDS = 0.25  # An escape that nothing follows for this long is the key itself.
_LEAVE_SECONDS = 2.0
_LOG_LINE_CHARS = 2_000
_NAMES = {"c-m": "enter", "c-j": "enter", "c-h": "backspace", "c-i": "tab"}


@attrs.frozen
class Paste:
    """Text that was pasted, and so must not be taken for keys."""

    text: str


Key = str | Paste  # A key is a character, or a name such as "up" or "c-c".


def is_usable() -> bool:
    return os.isatty(0) and os.isatty(1) and os.environ.get("TERM") not in ("dumb", "unknown")


def _key(press: KeyPress) -> Key:
    if press.key == Keys.BracketedPaste:
        return Paste(press.data.replace("\r\n", "\n").replace("\r", "\n"))
    if isinstance(press.key, Keys):
        return _NAMES.get(press.key.value, press.key.value)
    return press.key


class Terminal:
    """Owns the keyboard, and the lines that are on the screen now."""

    def __init__(self, stdin: TextIO, screen: int) -> None:
        self.input = Vt100Input(stdin)
        self._screen = screen
        self._shown: list[str] = []
        self._writing = threading.Lock()  # A write that was abandoned ends before the next.

    @property
    def size(self) -> tuple[int, int]:
        columns, lines = os.get_terminal_size(self._screen)
        return columns or 80, lines or 24

    async def read_keys(self) -> list[Key]:
        """Raises `EOFError` when the terminal has gone."""
        with trio.move_on_after(_ESCAPE_SECONDS) as quiet:
            await trio.lowlevel.wait_readable(self.input.fileno())
        presses = self.input.flush_keys() if quiet.cancelled_caught else self.input.read_keys()
        if self.input.closed:
            raise EOFError
        return [_key(press) for press in presses]

    def forget(self) -> None:
        """Have the next frame drawn whole."""
        self._shown = []

    async def draw(self, lines: list[str]) -> None:
        shown, self._shown = self._shown, lines
        changes = [
            f"\x1b[{row + 1};1H\x1b[2K{line}"
            for row, line in enumerate(lines)
            if shown[row : row + 1] != [line]
        ]
        if changes:  # The changes go as one synchronized update, where the terminal has those.
            await self.write(f"\x1b[?2026h{''.join(changes)}\x1b[?2026l")

    async def write(self, text: str) -> None:
        """On a thread, as a terminal that has stopped reading must not stop the host."""
        screen = os.dup(
            self._screen
        )  # The thread gets its own copy, as it may outlast the console.

        def write() -> None:
            with self._writing, open(screen, "w", errors="replace") as file:
                file.write(text)

        await trio.to_thread.run_sync(write, abandon_on_cancel=True)


@contextmanager
def _divert_output(log: deque[str]) -> Iterator[None]:
    """Collect what this process and its children print."""
    reading, writing = os.pipe()

    def collect() -> None:
        with open(reading, errors="replace") as pipe:
            while line := pipe.readline(_LOG_LINE_CHARS):
                log.append(line.rstrip("\n"))

    def point(targets: dict[int, int]) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, target in targets.items():
            os.dup2(target, descriptor)

    collector = threading.Thread(target=collect, name="console log", daemon=True)
    collector.start()
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2) if os.isatty(descriptor)}
    point(dict.fromkeys(originals, writing))
    try:
        yield
    finally:
        point(originals)
        for descriptor in (writing, *originals.values()):
            os.close(descriptor)
        collector.join(0.1)  # It lasts for as long as a child holds the pipe.


@asynccontextmanager
async def open_terminal(log: deque[str]) -> AsyncIterator[Terminal]:
    """Take over the terminal, and give it back as it was, however the block ends.

    What is printed meanwhile goes to `log`, which is shown once the screen is back.
    """
    with ExitStack() as stack:
        screen = os.dup(1)
        stack.callback(os.close, screen)
        terminal = Terminal(sys.stdin, screen)
        stack.enter_context(terminal.input.raw_mode())
        try:
            with _divert_output(log):
                await terminal.write(ENTER)
                yield terminal
        finally:
            printed = "".join(f"{printable(line)}\n" for line in log.copy())
            with trio.move_on_after(_LEAVE_SECONDS, shield=True), suppress(OSError):
                await terminal.write(LEAVE + printed)
