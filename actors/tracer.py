"""What the actors ask of tracing. A host that does not trace has no `Tracer` at all."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Protocol

from tarry.actors.host_mode.gate import LiveTurn
from tarry.actors.ports import Attempt, Invocation, Model, Tool, ToolOutput
from tarry.messages.history import Message, Reply
from tarry.messages.work import Outgoing


class Tracer(Protocol):
    """Records the host's work as spans. `host/tracing/` has the one for OpenTelemetry."""

    def stamp(self, message: Message) -> Message:
        """The message, with the `traceparent` of the code that is sending it, if that has one."""

    def stamp_outgoing(self, item: Outgoing, *, is_reply: bool) -> Outgoing:
        """The item, with the `traceparent` of the turn or the tool that is posting it."""

    def continuing(self, traceparent: str) -> AbstractContextManager[object]:
        """Run a block in a remote caller's trace. A malformed `traceparent` is ignored."""

    def webhook(self, name: str) -> AbstractContextManager[object]:
        """Record the block as the receipt of one delivery."""

    def begin_turn(self, live: LiveTurn, *, resumed: bool) -> None: ...

    async def note_reply(self, reply: Reply) -> None:
        """Record how a turn has ended. It waits only if spans are to carry the messages' text."""

    def end_turn(self, address: str, error: BaseException | None) -> None: ...

    async def call_model(
        self, address: str, model: Model, attempt: Attempt, call: Awaitable[Message]
    ) -> Message: ...

    async def call_tool(
        self, tool: Tool, invocation: Invocation, run: Callable[[Tool], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        """`run` is given the tool in a form whose own code runs inside the call's span."""

    def delivery(self, item: Outgoing) -> AbstractContextManager[str | None]:
        """Record the block as one attempt to post. It gives the `traceparent` to send along."""
