"""The recovery file: writes that the store could not take, one checksummed JSON line each.

    {"crc":"89abcdef","write":{"address":…}}

The checksum is the CRC-32 of the bytes of `write`.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.errors import BootError
from tarry.messages.history import Message
from tarry.messages.writes import Write
from tarry.store.disk import Disk

_START = b'{"crc":"'
_LINE = re.compile(rb'\{"crc":"([0-9a-f]{8})","write":(.*)\}', re.DOTALL)
_BLOCK_BYTES = 1 << 20


def encode(write: Write) -> bytes:
    body = to_json(write)
    return b'%s%08x","write":%s}\n' % (_START, zlib.crc32(body), body)


def _decode(line: bytes) -> Write | None:
    found = _LINE.fullmatch(line)
    if not found or int(found[1], 16) != zlib.crc32(found[2]):
        return None
    write = from_json(found[2], Write)
    # A host of format 1 stored the channel key as "lane", and left the thread out of it.
    if b'"lane":' in line and (channel := from_json(write.body, Message).channel):
        return attrs.evolve(write, channel_key=channel.key)
    return write


@attrs.frozen
class RecoveryFile:
    """The format of a recovery file, with no state of its own.

    The caller knows how much of the file has been acknowledged, and passes that offset as `end`.
    """

    disk: Disk
    path: Path

    def append(self, end: int, writes: Sequence[Write]) -> int:
        """Add writes after `end`, durably, and return the new end. A failed append is cut off."""
        data = b"".join(map(encode, writes))
        try:
            if end and self.disk.read(self.path, end - 1, 1) != b"\n":
                data = b"\n" + data  # An editor has dropped the last newline.
            self.disk.write(self.path, end, data)
            self.disk.sync(self.path)
            # A host that made the file may have died before it synced the folder.
            self.disk.sync(self.path.parent)
        except OSError:
            with suppress(OSError):  # If this fails too, the next append cuts the remains off.
                self.cut(end)
            raise
        return end + len(data)

    def ends_with(self, end: int, tail: bytes, *, exactly: bool) -> bool:
        """Whether `tail` comes just before `end` and, if `exactly`, nothing comes after it."""
        try:
            return self.disk.read(self.path, end - len(tail), len(tail) + exactly) == tail
        except FileNotFoundError:
            return not tail

    def cut(self, end: int) -> None:
        """Drop all that follows `end`, and the file itself if that leaves nothing."""
        if end:
            self.disk.write(self.path, end, b"")
            self.disk.sync(self.path)
        else:
            self.disk.remove(self.path)
            self.disk.sync(self.path.parent)

    def read(self, start: int = 0, end: float = float("inf")) -> Iterator[tuple[Write, int]]:
        """Each write from `start` on, with the offset that follows it.

        A torn last entry is passed over. Any other damage raises `BootError`.
        """
        for number, (line, offset) in enumerate(self._lines(start, end), 1):
            entry = line.removeprefix(b"\xef\xbb\xbf").strip()
            if write := _decode(entry):
                yield write, offset
            elif entry and not self._is_torn(line, first=number == 1):
                raise BootError(
                    f"{self.path} is damaged at line {number}: it does not match its checksum. "
                    "Nothing was changed. To salvage the other writes, copy the file, delete "
                    "that line and start again; then send that line's message anew."
                )

    @staticmethod
    def _is_torn(line: bytes, *, first: bool) -> bool:
        """Whether a line that fails its checksum is an append that a crash has cut short."""
        written = line.rstrip(b"\0")  # A crash can leave zeros where the rest was to go.
        if line.endswith((b"\n", b"\r")) or _decode(line[:-1]):
            return False
        return not first or _START.startswith(written[: len(_START)])

    def _lines(self, offset: int, end: float) -> Iterator[tuple[bytes, int]]:
        rest = b""
        while size := int(min(_BLOCK_BYTES, end - offset - len(rest))):
            block = self.disk.read(self.path, offset + len(rest), size)
            if not block:
                break
            *lines, rest = (rest + block).splitlines(keepends=True)
            for line in lines:
                offset += len(line)
                yield line, offset
        if rest:
            yield rest, offset + len(rest)
