"""Marking what a call prints with the call's id, so that the host's log can say whose it is."""

import io
import os
import select
import sys
from contextvars import ContextVar
from typing import TYPE_CHECKING

from tarry.tools.workers.protocol import PRINT_MARK

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# This is the id of the call that the code runs for. It is empty while a module is being imported.
CALL_ID: ContextVar[str] = ContextVar("tarry_call_id", default="")

# The host reads one pipe. A write of up to this size does not mix with those of other threads.
_RECORD_BYTES = select.PIPE_BUF
_unfinished_lines: dict[str, bytes] = {}  # The key is a call's id.


class _MarkedLines(io.RawIOBase):
    """Stands in for the bytes under `sys.stdout` or `sys.stderr`."""

    def __init__(self, descriptor: int) -> None:
        self.name = descriptor

    def fileno(self) -> int:
        return self.name

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        call_id, new = CALL_ID.get(), bytes(data)
        *lines, rest = (_unfinished_lines.pop(call_id, b"") + new).split(b"\n")
        if rest:
            _unfinished_lines[call_id] = rest[:_RECORD_BYTES]
        for line in lines:
            _write_line(self.name, call_id, line)
        return len(new)


def _write_line(descriptor: int, call_id: str, line: bytes) -> None:
    record = b"%s%s %s" % (PRINT_MARK, call_id.encode(), line[:_RECORD_BYTES])
    os.write(descriptor, record[: _RECORD_BYTES - 1] + b"\n")


def mark_output() -> None:
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(_MarkedLines(each.fileno()), "utf-8", "replace", write_through=True)
        for each in (sys.stdout, sys.stderr)
    )


def end_line(call_id: str) -> None:
    """Pass on what a call that has ended printed with no line break after it."""
    if line := _unfinished_lines.pop(call_id, None):
        _write_line(2, call_id, line)
