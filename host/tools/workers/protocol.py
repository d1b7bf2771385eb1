"""What a host and a worker say over their socket: MessagePack, with a length before each message.

They also share some memory, with a *stop flag* for each call. A `Stop` message may wait in the
socket, or behind a tool that holds the GIL. The flag is seen at once, and a worker looks at it as
the last thing before it starts a call, so a call that has been given up never starts.
"""

from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from tarry.actors.ports import Invocation, ToolSpec
from tarry.messages import limits

M = TypeVar("M")

# A worker runs the code that is installed now, which may be newer than its host's.
VERSION = 1
SLOTS = 65_536  # A call has one of so many stop flags, and its number, until the worker answers.
PRINT_MARK = b"\x1e"  # A line of output that starts with this has its call's id as its first word.

_LENGTH_BYTES = 4
_MOST_BYTES = limits.RESULT_BYTES + limits.MIB


class Load(msgspec.Struct, tag=2, array_like=True):
    """The first request: import these tools, each named as "module:function"."""

    version: int
    references: list[str]
    folder: str
    finds_doubts: bool  # It is set for `tarry check`.


class Call(msgspec.Struct, tag=0, array_like=True, gc=False):
    """Run the tool with this reference."""

    slot: int
    reference: str
    invocation: Invocation


class Stop(msgspec.Struct, tag=1, array_like=True):
    """Ask a call to stop. The worker answers with `Stopping`, and with a `Result` once it has."""

    slot: int


class LoadedTool(msgspec.Struct):
    """What the host must know of a tool that it does not import."""

    spec: ToolSpec
    idempotent: bool
    doubts: tuple[str, ...]
    is_background: bool = False


class Loaded(msgspec.Struct, tag=2, array_like=True):
    """The answer to `Load`: the tools by their references, or else what went wrong."""

    tools: dict[str, LoadedTool] = {}
    problem: str | None = None


class DocumentBlock(msgspec.Struct, gc=False):
    """A document in a result. It travels as a map, which tells it from an image."""

    media_type: str
    data: str
    name: str | None


class Result(msgspec.Struct, tag=0, array_like=True, gc=False):
    """A call has ended. In `content`, a string is a text, and a pair is an image."""

    slot: int
    content: list[str | tuple[str, str] | DocumentBlock]
    is_error: bool
    traceback: str


class Stopping(msgspec.Struct, tag=1, array_like=True):
    """The worker has passed a `Stop` on to its call, which shows that the worker is not stuck."""

    slot: int


_encode = msgspec.msgpack.Encoder().encode


def frame(message: object) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(_LENGTH_BYTES) + body


class FrameReader(Generic[M]):
    """Owns the bytes of a message that has not come whole yet."""

    def __init__(self, decoder: msgspec.msgpack.Decoder[M]) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[M]:
        """Gives the messages that `data` completes. Raises `msgspec.DecodeError`."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTH_BYTES:
            end = _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES])
            if end > _MOST_BYTES:
                raise msgspec.DecodeError(f"a message has more than {_MOST_BYTES} bytes")
            if len(buffer) < end:
                return
            message = self._decode(buffer[_LENGTH_BYTES:end])
            del buffer[:end]
            yield message


Request = Load | Call | Stop
Answer = Loaded | Result | Stopping
REQUESTS: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
ANSWERS: msgspec.msgpack.Decoder[Answer] = msgspec.msgpack.Decoder(Answer)
