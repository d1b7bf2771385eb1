"""A reply as a completion, or as the chunks of one."""

import attrs

from tarry.http import wire
from tarry.http.openai_errors import OpenAiError
from tarry.messages.history import Reply, Usage
from tarry.messages.stream import StreamEvent, TextDelta, TextVoid, ToolStarted

REFUSAL = "The model refused to answer."


def finish_reason(reply: Reply) -> str:
    """Raises `OpenAiError` for a turn that has no answer, which must not look like an empty one."""
    if reply.ending == "cancelled":
        raise OpenAiError(409, "turn_cancelled", "The turn was cancelled.")
    if reply.ending == "stopped":
        problem = f"The turn was stopped before it had an answer. The history of {reply.agent}"
        raise OpenAiError(500, "turn_stopped", f"{problem} says why.")
    return {"cut_off": "length", "refused": "content_filter"}.get(reply.ending, "stop")


def with_bare_json(reply: Reply) -> Reply:
    """A model may put its typed answer in a block of code, but a client parses the whole text."""
    if reply.ending != "replied":
        return reply
    return attrs.evolve(reply, text=wire.dumps(reply.output).decode())


def event(plain: object) -> bytes:
    return b"data: %b\n\n" % wire.dumps(plain)


@attrs.frozen
class Envelope:
    """The fields that a completion and each of its chunks begin with."""

    id: str
    created: int
    model: str

    def completion(self, reply: Reply, usage: Usage) -> dict[str, object]:
        is_refused = reply.ending == "refused"
        message = {
            "role": "assistant",
            "content": None if is_refused else reply.text,
            "refusal": REFUSAL if is_refused else None,
        }
        reason = finish_reason(reply)
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": reason}
        return self._around("chat.completion", [choice], usage)

    def chunk(self, delta: dict[str, str], reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        return event(self._around("chat.completion.chunk", [choice], None))

    def usage_chunk(self, usage: Usage) -> bytes:
        return event(self._around("chat.completion.chunk", [], usage))

    def _around(self, kind: str, choices: list[object], usage: Usage | None) -> dict[str, object]:
        counts = usage and {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.tokens,
        }
        names = {"id": self.id, "object": kind, "created": self.created, "model": self.model}
        return {**names, "choices": choices, "usage": counts}


@attrs.define
class ForwardText:
    """Makes a turn's events into text that only grows, since a chunk cannot be taken back.

    After a void, the client gets nothing until the new text has repeated what it has. If the new
    text differs, `take` raises. What the model says beside its calls is a paragraph of its own.
    """

    _sent: list[str] = attrs.Factory(list)  # The client has this text since the last tool call.
    _owed: str = ""  # This much of that text is void, and has not been written again.
    _space: str = ""  # White space waits for what follows it, as a reply may drop it at its end.
    _separator: str = ""

    def take(self, event: StreamEvent) -> str:
        """The text to send for this event, which may be none."""
        match event:
            case TextDelta(text):
                return self._add(text)
            case TextVoid():
                self._owed, self._space = "".join(self._sent), ""
            case ToolStarted():
                if self._owed:
                    raise _taken_back()
                if self._sent:
                    self._separator = "\n\n"
                self._sent, self._space = [], ""
            case Reply(text=text):
                sent = "".join(self._sent)
                if not text.startswith(sent):
                    raise _taken_back()
                rest = text[len(sent) :]
                return rest and self._separator + rest
        return ""

    def _add(self, text: str) -> str:
        if owed := self._owed:
            if text[: len(owed)] != owed[: len(text)]:
                raise _taken_back()
            text, self._owed = text[len(owed) :], owed[len(text) :]
        text = self._space + text
        shown = text.rstrip()
        self._space = text[len(shown) :]
        if not shown:
            return ""
        self._sent.append(shown)
        separator, self._separator = self._separator, ""
        return separator + shown


def _taken_back() -> OpenAiError:
    problem = "The text so far is void, as the model has taken it back. Discard it, and ask again."
    return OpenAiError(500, "text_void", problem)
