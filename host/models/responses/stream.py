"""Answers of the Responses API."""

from typing import Any

from tarry.actors.ports import Attempt, ModelError
from tarry.messages import json
from tarry.messages.history import Block, Message, Thinking
from tarry.messages.profiles import Profile
from tarry.models import failures, formats
from tarry.models.apis import Assembler

# A response's stop reason is "completed", or else the reason why it is incomplete.
_OUTCOMES = {
    "completed": "good",
    **dict.fromkeys(("max_output_tokens", "max_tokens", "reasoning_deadline_exceeded"), "cut"),
    "content_filter": "refused",
}
_REASONING_KEYS = ("type", "id", "summary", "content", "encrypted_content")


class ResponsesAssembler(Assembler):
    """Owns the items of one answer. Deltas only show progress, as each item also comes whole."""

    pings_while_thinking = False

    def __init__(self, model: str, profile: Profile, attempt: Attempt) -> None:
        super().__init__(model, profile, attempt)
        self._items: list[dict[str, Any]] = []
        self._text: list[str] = []  # This is for a server whose items come without their text.

    def feed(self, event: Any) -> None:
        attempt = self._attempt
        if event is None:
            self.ended = True
            return
        match event.get("type"):
            case "response.output_text.delta":
                self._text.append(formats.require_text(event["delta"]))
                self._stream.add(event["delta"])
            case "response.output_item.added":
                attempt.is_thinking = event["item"].get("type") == "reasoning"
                attempt.characters += 1
            case "response.output_item.done":
                if len(self._items) == formats.MOST_BLOCKS:
                    raise ValueError("too many items")
                self._items.append(dict(event["item"]))
                attempt.is_thinking = False
                attempt.characters += 1
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._end(event["response"], kind.removeprefix("response."))
            case None if "output" in event:  # The server has ignored `stream`.
                self._end(event, event.get("status") or "completed")
            case "error":
                raise failures.stream_error(event)
            case None if event.get("error"):
                raise failures.stream_error(event)
            case _ if isinstance(delta := event.get("delta"), str):
                attempt.characters += len(delta)

    def answer(self) -> Message:
        if not self.stop_reason:
            raise self.broke_off()
        items = self._items
        if not any(item.get("type") == "function_call" for item in items):
            # A model may say what it is about to do, and then give its answer as another message.
            has_answer = any(item.get("phase") == "final_answer" for item in items)
            items = [it for it in items if not (has_answer and it.get("phase") == "commentary")]
        blocks = [block for item in items for block in self._blocks(item)]
        if self._text and not any(
            it.get("type") == "message" and it.get("content") for it in items
        ):
            blocks.append(self._text_block(formats.joined(self._text)))
        return self._finish(blocks, _OUTCOMES)

    def _end(self, response: dict[str, Any], status: str) -> None:
        if counts := response.get("usage"):
            tier = response.get("service_tier")
            self._attempt.usage = formats.openai_usage(counts, ("input", "output"), tier)
        self._attempt.is_thinking = False
        if response.get("error"):
            raise failures.stream_error(response)
        output = [dict(item) for item in response.get("output") or ()][: formats.MOST_BLOCKS]
        if len(output) > len(self._items):
            self._items = output
        reason = (response.get("incomplete_details") or {}).get("reason")
        self.stop_reason = formats.require_text(reason or response.get("status") or status)
        self.ended = True

    def _blocks(self, item: dict[str, Any]) -> list[Block | None]:
        match item.get("type"):
            case "message":
                parts = item.get("content") or ()
                if refusal := " ".join([part.get("refusal") or "" for part in parts]).strip():
                    raise ModelError("refused", f"the model said: {refusal}")
                text = self._text_block(formats.joined([it.get("text") or "" for it in parts]))
                if text and item.get("phase"):
                    return [Thinking(self._model, {"type": "phase", "phase": item["phase"]}), text]
                return [text]
            case "function_call" if formats.require_text(item.get("name") or "").strip():
                arguments = item.get("arguments") or ""
                if not isinstance(arguments, str):
                    arguments = json.lenient_dumps(arguments)
                is_cut = _OUTCOMES.get(str(self.stop_reason)) == "cut" and item is self._items[-1]
                return [formats.parse_call(item["name"], arguments, cut_off=is_cut)]
            # With neither of these, the item could only be looked up, and the server has none.
            case "reasoning" if item.get("encrypted_content") or item.get("content"):
                exact = {key: item[key] for key in _REASONING_KEYS if item.get(key) is not None}
                return [Thinking(self._model, {"summary": [], **exact})]
        return []
