"""All that the actors ask of the world outside: tools, models, and places to post.

The adapters behind these ports are in `host/`, and no actor imports one.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from mmap import mmap
from typing import Any, Literal, Protocol

import attrs

from tarry.actors.line import Line
from tarry.actors.mailbox import Signal
from tarry.messages.errors import TarryError
from tarry.messages.history import Block, Channel, Message, Text, ToolCall, Usage
from tarry.messages.secrets import Secrets
from tarry.messages.work import Outgoing
from tarry.store.operation import Operation
from tarry.store.subjects import Frozen

# Tools.


@attrs.frozen
class ToolSpec:
    """What a model is told of a tool. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str
    schema: dict[str, Any]


@attrs.frozen
class Invocation:
    """One call of a tool, and the turn that it is made in."""

    address: str
    call: ToolCall
    channel: Channel | None  # The turn's reply will go here.
    hops: int  # So many agents have passed on the messages that led to the call.
    approved: bool = False  # A person allowed this very call.
    # The address has read text from these outside sources. Whatever passes text on carries them.
    origins: tuple[str, ...] = ()
    traceparent: str | None = None  # If the host traces, this names the span of the call.


@attrs.frozen
class ToolOutput:
    """The result of a call, as the model will see it."""

    content: tuple[Block, ...]
    is_error: bool = False
    effects: tuple[Operation[Any], ...] = ()  # These are stored with the result, or not at all.
    traceback: str = ""  # If the tool raised an exception, this goes to the log. It is not stored.
    origins: tuple[str, ...] = ()  # The result holds text from these outside sources.

    @classmethod
    def of(cls, text: str, *effects: Operation[Any]) -> "ToolOutput":
        return cls((Text(text),), effects=effects)

    @classmethod
    def error(cls, text: str) -> "ToolOutput":
        return cls((Text(text),), is_error=True)


@attrs.frozen
class Background:
    """How a tool runs as a job, after the call that asked for it has been answered."""

    # It raises no error of the tool's, and masks the secrets in its result.
    run: Callable[[Invocation, Secrets], Awaitable[ToolOutput]]
    check: Callable[[Invocation], object]  # It raises `InvalidInputError` for wrong arguments.


@attrs.frozen
class Tool:
    """Something that a model can call, and what may be assumed about running it."""

    spec: ToolSpec  # The toolbox replaces a name that providers would not take.
    run: Callable[[Invocation], Awaitable[ToolOutput]]  # An exception becomes an error result.
    idempotent: bool = False  # Calling it twice does no more than calling it once.
    atomic: bool = False  # It acts only through its `effects`, so a crash leaves nothing behind.
    interruptible: bool = True  # A cancelled turn has to wait for code that runs on a thread.
    server: str | None = None  # The host's own tools belong to no server.
    line: Line | None = None  # Each call takes a place in it before `run` is called.
    background: Background | None = None  # With this, each call becomes a job.


# Given the tool that a call names, it returns the tool that is to run, which may wrap that one or
# stand in for it. Every call passes through it, just before the commit that starts the call.
Middleware = Callable[[Tool, Invocation], Tool]


class ToolServer(Protocol):
    """A server that lends an agent its tools, which may change while the host runs."""

    name: str
    tools: Sequence[Tool]  # It is replaced, and never changed in place.
    has_listed: bool  # It has given its tools at least once since the host started.
    is_starting: bool  # Turns should wait for its first list of tools.
    changed: Signal  # It is notified whenever the server connects or lists its tools.

    @property
    def is_connected(self) -> bool: ...

    async def wait_started(self) -> None:
        """Wait, for a bounded time, until `is_starting` is false."""


class WorkerProcess(Protocol):
    """A process that runs tools, as a stream of bytes each way and some memory that is shared."""

    @property
    def stop_flags(self) -> mmap | bytearray: ...

    def send(self, data: bytes, *, at_once: bool) -> None:
        """Send without waiting. Unless `at_once`, the data may wait for more to join it."""

    async def receive(self) -> bytes:
        """Returns no bytes once the process has ended."""

    async def finish(self) -> str:
        """Give the process a moment to exit, and say how it ended, as in "exited with status 1"."""


# It is given a module's name, and a function that masks secrets in what the process prints.
# Leaving the block kills the process, and all its descendants.
OpenWorker = Callable[[str, Callable[[str], str]], AbstractAsyncContextManager[WorkerProcess]]


# Models.

# transient  Waiting may mend it.
# auth       The provider refuses the key, the account or the model's name.
# overflow   The request is too long.
# rejected   Something else in the request is not taken.
# refused    The model, or a filter around it, will not answer what it has been asked.
Failure = Literal["transient", "auth", "overflow", "rejected", "refused"]
# A "probe" is a request that is sent only to see whether it is taken.
Purpose = Literal["turn", "summary", "probe"]


class ModelError(TarryError):
    """A model call that gave no answer. `usage` is what the attempt is known to have cost.

    `is_rate_limit` says that the provider turned the call down because too many have come.
    """

    def __init__(
        self,
        kind: Failure,
        message: str,
        *,
        retry_after_seconds: float | None = None,
        is_rate_limit: bool = False,
        usage: Usage | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after_seconds = retry_after_seconds
        self.is_rate_limit = is_rate_limit
        self.usage = usage


@attrs.define
class Attempt:
    """One try at an answer: what it is for, and how far it has come, in case it breaks off."""

    purpose: Purpose = "turn"
    output_tokens: int | None = None  # If it is set, it takes the place of the config's limit.
    on_text: Callable[[str], None] | None = None
    billed: bool = False  # The provider has the request, and has not turned it down.
    usage: Usage | None = None  # This is what the provider has reported so far.
    characters: int = 0  # This counts text, thinking and tool calls.
    is_thinking: bool = False  # The model is at work on tokens that it may never show.
    broke_off: bool = False  # It has ended, and the provider has not said what it bills.
    # The final answer is to fit this schema, which the conversation has told the model already.
    output_schema: dict[str, Any] | None = None

    def __call__(self, text: str) -> None:
        """Pass on a piece of the answer's text."""
        self.billed = True
        self.characters += len(text)
        if self.on_text:
            self.on_text(text)


class Conversation(Protocol):
    """A request that grows. Each message is encoded once, when it is appended."""

    def append(self, message: Message, header: str = "") -> None:
        """Add a message. `header` is a line that the host puts before a write's content."""

    async def complete(
        self, system: str, tools: Sequence[ToolSpec], attempt: Attempt, /
    ) -> Message:
        """Make one attempt at an assistant message, which is not appended. Raises `ModelError`.

        The message's `ending` is "cut_off" if it has reached the limit on output.
        """


class Model(Protocol):
    """A language model, behind whatever API it has."""

    name: str

    def start(self) -> Conversation: ...

    async def aclose(self) -> None: ...


# Places to post.


class PostError(TarryError):
    """A reply or an alert was not delivered. A 4xx `status` means that no retry can help."""

    def __init__(
        self, message: str, status: int | None = None, retry_after_seconds: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status  # It is None if no answer came.
        self.retry_after_seconds = retry_after_seconds


class Poster(Protocol):
    """Posts JSON to a URL."""

    async def post(self, url: str, body: object, headers: Mapping[str, str]) -> None:
        """Make one attempt. Raises `PostError` unless the answer is a success."""

    async def aclose(self) -> None: ...


async def _always_ready() -> None:
    """Most sinks have no connection to wait for."""


@attrs.frozen
class ChannelSink:
    """Delivers replies to the channels of one source. Both functions raise `PostError`."""

    # `publish(channel, text, key)` makes one attempt. A retry has the same idempotency key.
    publish: Callable[[Channel, str, str], Awaitable[object]]
    wait_ready: Callable[[], Awaitable[object]] = _always_ready  # A stop cuts this short.


@attrs.frozen
class ChatSink:
    """Delivers to the rooms of one chat, where a text may take several messages.

    Both functions make one attempt, and raise `PostError`.
    """

    # `send(item, was_tried)` posts the item's next part, and gives how much is sent so far.
    send: Callable[[Outgoing, bool], Awaitable[int]]
    # `announce` is `send` for an alert or a page. It starts a thread, and needs no store.
    announce: Callable[[Outgoing, bool], Awaitable[int]]


# A renderer turns notices into content. It gives no blocks to drop them, or None for the fallback.
# It must not ask a server to render a batch that is not `fresh`.
Renderer = Callable[[Frozen], Awaitable[tuple[Block, ...] | None]]

TurnPhase = Literal["started", "completed", "aborted", "failed"]
TurnListener = Callable[[str, TurnPhase], None]  # It is given the address, and must not block.
