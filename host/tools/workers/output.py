"""From what a worker and its children print to the host's log, at a bounded rate."""

import logging
from collections.abc import Callable

import trio

from tarry.tools.workers.protocol import PRINT_MARK

logger = logging.getLogger("tarry.tools")

LINE_CHARS = 2_000
LINES_AT_ONCE = 1_000
LINES_PER_SECOND = 100
_LINE_BYTES = 16_384  # A line is masked before it is cut to `LINE_CHARS`, so more of it is kept.
_PAUSE_SECONDS = 0.002  # This pause after each read keeps a flood from slowing the host.


class OutputLog:
    """Owns one worker's allowance of log lines, and the count of those that it has left out."""

    def __init__(self, module: str, mask: Callable[[str], str]) -> None:
        self._module = module
        self._mask = mask
        self._unfinished_line = b""
        self._allowance = float(LINES_AT_ONCE)
        self._refilled_at = trio.current_time()
        self._left_out = 0

    async def copy_from(self, stream: trio.abc.ReceiveStream) -> None:
        async for chunk in stream:
            self._take(bytes(chunk))
            await trio.sleep(_PAUSE_SECONDS)

    def close(self) -> None:
        if self._unfinished_line:
            self._take(b"\n")
        self._report_left_out()

    def _take(self, chunk: bytes) -> None:
        now = trio.current_time()
        earned = (now - self._refilled_at) * LINES_PER_SECOND
        self._allowance, self._refilled_at = min(LINES_AT_ONCE, self._allowance + earned), now
        # In a flood, lines come in runs, so that the notes of what was left out are few.
        allowed = 0 if self._left_out and self._allowance < LINES_PER_SECOND else self._allowance
        whole, ending, rest = (self._unfinished_line + chunk).rpartition(b"\n")
        self._unfinished_line = rest[:_LINE_BYTES]
        *lines, surplus = (whole + ending).split(b"\n", int(allowed))
        if lines:
            self._report_left_out()
        for line in lines:
            self._log(line[:_LINE_BYTES])
        self._allowance -= len(lines)
        self._left_out += surplus.count(b"\n")

    def _log(self, line: bytes) -> None:
        unmarked, _, marked = line.partition(PRINT_MARK)
        call_id, _, printed = marked.partition(b" ")
        for source, text in ((b"", unmarked), (call_id, printed)):
            if text.strip():
                shown = self._mask(f"{self._name(source)}: {_decode(text)}")
                logger.info("%s", shown[:LINE_CHARS])

    def _name(self, call_id: bytes) -> str:
        return f"{self._module} in {_decode(call_id)}" if call_id else self._module

    def _report_left_out(self) -> None:
        if self._left_out:
            logger.warning("%s: %d lines of output are left out", self._module, self._left_out)
            self._left_out = 0


def _decode(data: bytes) -> str:
    return data.decode(errors="replace").rstrip()
