"""The spans of a host: webhooks, turns, model calls, tool calls and deliveries.

A span's parent is always named, and never taken from the task that happens to run the work. The
host's tasks inherit the span that was current when the host was opened, which is nobody's parent.
"""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import attrs
import trio
from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, Span, SpanKind, StatusCode

from tarry.actors.agent.turn_log import FencedError, SetAsideError
from tarry.actors.host_mode.gate import LiveTurn, TurnCancelledError
from tarry.actors.ports import Attempt, Invocation, Model, ModelError, PostError, Tool, ToolOutput
from tarry.messages.history import Message, Reply, Text, Usage
from tarry.messages.work import Outgoing
from tarry.messages.writes import agent_of
from tarry.tracing import conventions, traceparent
from tarry.tracing.content import Content
from tarry.tracing.conventions import Attributes

if TYPE_CHECKING:  # A program with a provider of its own may not have the extra.
    from tarry.tracing.spans import Recorder

_MOST_LINKS = 128
_SOURCES_WITH_NO_CALLER = ("schedule:", "chat:", "server:")
_INTERRUPTIONS = (trio.Cancelled, TurnCancelledError, SetAsideError, FencedError)
_FAILED_ENDINGS = ("stopped", "refused", "cut_off")
_NO_PARENT = Context()


@attrs.define
class _Turn:
    """A live turn's span. It is started late, as the turn has first to read who its senders are."""

    live: LiveTurn
    resumed: bool
    began_ns: int
    span: Span | None = None
    parent: str | None = None  # This is the `traceparent` under which the span was started.
    inside: Context = _NO_PARENT  # The turn's children start in this.
    input_tokens: int = 0
    output_tokens: int = 0


def _under(parent: str | None) -> Context:
    span = traceparent.parse(parent)
    return trace.set_span_in_context(NonRecordingSpan(span), _NO_PARENT) if span else _NO_PARENT


@contextmanager
def _attached(current: Context) -> Iterator[None]:
    token = context.attach(current)
    try:
        yield
    finally:
        context.detach(token)


async def _run_inside(span: Span, tool: Tool, invocation: Invocation) -> ToolOutput:
    token = context.attach(trace.set_span_in_context(span))
    try:
        own = traceparent.of(span.get_span_context())
        return await tool.run(attrs.evolve(invocation, traceparent=own))
    finally:
        context.detach(token)


def _current_traceparent() -> str | None:
    return traceparent.of(trace.get_current_span().get_span_context())


class OpenTelemetryTracer:
    """Owns the span of each live turn. Without `content`, no span holds any text of a message.

    Without a `recorder`, it uses the program's global provider.
    """

    def __init__(self, recorder: "Recorder | None", content: Content | None) -> None:
        self._tracer = recorder or trace.get_tracer("tarry")
        self._content = content
        self._turns: dict[str, _Turn] = {}

    def stamp(self, message: Message) -> Message:
        if message.traceparent or message.source.startswith(_SOURCES_WITH_NO_CALLER):
            return message
        current = _current_traceparent()
        return attrs.evolve(message, traceparent=current) if current else message

    def stamp_outgoing(self, item: Outgoing, *, is_reply: bool) -> Outgoing:
        if (turn := self._turns.get(item.agent)) is None:
            return item
        span = self._span_of(turn) if is_reply else trace.get_current_span()
        return attrs.evolve(item, traceparent=traceparent.of(span.get_span_context()))

    def continuing(self, traceparent: str) -> AbstractContextManager[object]:
        return _attached(_under(traceparent))

    @contextmanager
    def webhook(self, name: str) -> Iterator[None]:
        attributes = {"tarry.webhook.name": name}
        span = self._tracer.start_span(f"webhook {name}", None, SpanKind.SERVER, attributes)
        with self._ending(span), _attached(trace.set_span_in_context(span)):
            yield

    def begin_turn(self, live: LiveTurn, *, resumed: bool) -> None:
        self._turns[live.address] = _Turn(live, resumed, time.time_ns())

    async def note_reply(self, reply: Reply) -> None:
        turn = self._turns[reply.agent]
        span = self._span_of(turn)
        span.set_attributes({"tarry.reply.id": reply.id, "tarry.reply.ending": reply.ending})
        if reply.ending in _FAILED_ENDINGS:
            self._fail(span, reply.ending, "")
        if self._content and span.is_recording():
            answer = Message("assistant", (Text(reply.text),))
            span.set_attribute("gen_ai.output.messages", self._content.output(answer, "stop"))
            if read := await self._content.input(reply.agent, turn.live.after, turn.live.head):
                span.set_attribute("gen_ai.input.messages", read)

    def end_turn(self, address: str, error: BaseException | None) -> None:
        if (turn := self._turns.pop(address, None)) is None:
            return
        span, senders = self._span_of(turn), turn.live.traceparents
        if senders:
            self._link_to_senders(turn, span)
        if turn.input_tokens or turn.output_tokens:
            span.set_attributes(conventions.of_usage(Usage(turn.input_tokens, turn.output_tokens)))
        if error:
            self._note_error(span, error)
        span.end()

    async def call_model(
        self, address: str, model: Model, attempt: Attempt, call: Awaitable[Message]
    ) -> Message:
        turn = self._turns[address]
        if not self._span_of(turn).is_recording():
            return await call
        attributes = conventions.of_model(model)
        attributes["gen_ai.conversation.id"] = address
        if attempt.purpose != "turn":
            attributes["tarry.call.purpose"] = attempt.purpose
        name = f"chat {attributes['gen_ai.request.model']}"
        span = self._tracer.start_span(name, turn.inside, SpanKind.CLIENT, attributes)
        usage = None
        try:
            answer = await call
            usage, reason = answer.usage, conventions.finish_reason(answer)
            span.set_attribute("gen_ai.response.finish_reasons", (reason,))
            if self._content:
                span.set_attribute("gen_ai.output.messages", self._content.output(answer, reason))
            return answer
        except BaseException as error:
            usage = (error.usage if isinstance(error, ModelError) else None) or attempt.usage
            self._note_error(span, error)
            raise
        finally:
            if usage:
                span.set_attributes(conventions.of_usage(usage))
                turn.input_tokens += usage.input_tokens
                turn.output_tokens += usage.output_tokens
            span.end()

    async def call_tool(
        self, tool: Tool, invocation: Invocation, run: Callable[[Tool], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        turn, call = self._turns[invocation.address], invocation.call
        name = tool.spec.name or "unknown"  # A name that no tool has is the model's own text.
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.id,
        }
        span = self._span_of(turn)
        if is_recorded := span.is_recording():
            span = self._tracer.start_span(
                f"execute_tool {name}", turn.inside, attributes=attributes
            )
        # Even a trace that is not sampled is passed on, so that what follows is left out too.
        work = run(attrs.evolve(tool, run=partial(_run_inside, span, tool)))
        if not is_recorded:
            return await work
        with self._ending(span):
            output = await work
            if self._content:
                span.set_attribute("gen_ai.tool.call.arguments", self._content.arguments(call))
                span.set_attribute("gen_ai.tool.call.result", self._content.result(output.content))
            if output.is_error:
                self._fail(span, "tool_error", "")
            return output

    @contextmanager
    def delivery(self, item: Outgoing) -> Iterator[str | None]:
        attributes = {"gen_ai.conversation.id": item.agent, "tarry.reply.id": item.id}
        name = f"deliver {item.channel.server if item.channel else 'reply_url'}"
        span = self._tracer.start_span(name, _under(item.traceparent), SpanKind.CLIENT, attributes)
        with self._ending(span):
            yield traceparent.of(span.get_span_context())

    def _span_of(self, turn: _Turn) -> Span:
        if turn.span is None:
            address, senders = turn.live.address, turn.live.traceparents
            agent = agent_of(address)
            attributes: Attributes = {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.provider.name": "tarry",
                "gen_ai.agent.name": agent,
                "gen_ai.conversation.id": address,
            }
            if turn.resumed:
                attributes["tarry.turn.resumed"] = True
            turn.parent = senders[0] if senders else None
            turn.span = self._tracer.start_span(
                f"invoke_agent {agent}",
                _under(turn.parent),
                attributes=attributes,
                start_time=turn.began_ns,
            )
            turn.inside = trace.set_span_in_context(turn.span, _NO_PARENT)
        return turn.span

    def _link_to_senders(self, turn: _Turn, span: Span) -> None:
        others = [each for each in dict.fromkeys(turn.live.traceparents) if each != turn.parent]
        for other in others[:_MOST_LINKS]:
            if linked := traceparent.parse(other):
                span.add_link(linked)

    @contextmanager
    def _ending(self, span: Span) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._note_error(span, error)
            raise
        finally:
            span.end()

    def _note_error(self, span: Span, error: BaseException) -> None:
        if isinstance(error, _INTERRUPTIONS):
            span.set_attribute("tarry.interrupted", True)
        elif isinstance(error, ModelError):
            self._fail(span, "rate_limit" if error.is_rate_limit else error.kind, str(error))
        elif isinstance(error, PostError) and error.status:
            self._fail(span, str(error.status), str(error))
        else:
            self._fail(span, type(error).__name__, str(error))

    def _fail(self, span: Span, kind: str, message: str) -> None:
        """An error's message can quote what was sent, so it counts as content."""
        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR, self._content.text(message) if self._content else None)
