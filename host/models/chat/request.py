"""Requests of the Chat Completions API."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Any

from tarry.messages import json
from tarry.messages.history import Document, Image, Message, Thinking
from tarry.messages.profiles import Profile
from tarry.models import formats, profiles
from tarry.models.apis import Settings

_NOTED = {"role": "assistant", "content": "Noted."}  # It stands where a server wants an answer.
_NO_REASONING = "(No reasoning was recorded.)"
_FOREIGN_SIGNATURE = "skip_thought_signature_validator"  # Gemini takes this for another's call.


def fields(settings: Settings) -> dict[str, Any]:
    quirks = settings.profile.quirks
    request: dict[str, Any] = {"stream_options": {"include_usage": True}}
    if settings.output_tokens:
        key = "max_completion_tokens" if profiles.MAX_COMPLETION_TOKENS in quirks else "max_tokens"
        request[key] = settings.output_tokens
    if settings.tools:
        request["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.schema,
                },
            }
            for tool in settings.tools
        ]
    first: list[dict[str, Any]] = []
    if settings.system and profiles.NO_SYSTEM_ROLE in quirks:
        first = [{"role": "user", "content": settings.system}, _NOTED]
    elif settings.system:
        first = [{"role": "system", "content": settings.system}]
    return {**request, **settings.options, "messages": first}


def _text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _attachments(message: Message, quirks: frozenset[str]) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    for block in message.content:
        if type(block) is Image:
            parts.append({"type": "image_url", "image_url": {"url": formats.data_url(block)}})
        elif type(block) is Document:
            parts.append(_document_part(block, quirks))
    return parts


def _document_part(document: Document, quirks: frozenset[str]) -> dict[str, Any]:
    name, url = formats.file_name(document), formats.data_url(document)
    if profiles.PDFS_AS_IMAGES in quirks:
        return {"type": "image_url", "image_url": {"url": url}}
    if profiles.PDFS_AS_URLS in quirks:
        return {"type": "document_url", "document_url": url, "document_name": name}
    return {"type": "file", "file": {"filename": name, "file_data": url}}


def _as_content(parts: list[dict[str, Any]]) -> object:
    """Join parts that are all text into a string, since some servers take no list."""
    texts = [part["text"] for part in parts if part["type"] == "text"]
    return "\n\n".join(texts) if len(texts) == len(parts) else parts


class ChatHistory:
    """Owns one history, encoded as the `messages` of a request."""

    def __init__(self, model: str, profile: Profile, options: Mapping[str, Any]) -> None:
        self._model = model
        self._quirks = profile.quirks
        self._encoded = bytearray()  # It has the JSON of each message, with a comma after each.
        self._last_role = "assistant"
        # These parts of a user's message are not encoded yet, as more may join them. A tool's
        # result cannot hold attachments, so those wait here too, and follow the round's results.
        self._open_parts: list[dict[str, Any]] = []
        self._providers_ids: dict[str, str] = {}  # Some reasoning names a call by the server's id.

    def append(self, message: Message, header: str) -> None:
        text = message.text
        if message.role == "assistant":
            if text.strip() or message.calls:
                self._encoded += self._before_answer()
                self._open_parts = []
                self._add(self._encode_answer(message, text))
            return
        attachments = _attachments(message, self._quirks)
        if message.role == "tool":
            call_id = self._wire_id(message.call_id or "")
            if attachments:
                self._open_parts += [_text_part(f"[From the result of {call_id}:]"), *attachments]
                text = f"{text}\n[Its attachments follow the results.]".lstrip()
            content = formats.result_text(message, text)
            self._add({"role": "tool", "tool_call_id": call_id, "content": content})
            return
        if self._open_parts and profiles.ALTERNATING_ROLES not in self._quirks:
            self._encoded += self._before_answer()
            self._open_parts, self._last_role = [], "user"
        text = f"{header}\n{text}" if header else text
        self._open_parts += [_text_part(text), *attachments] if text.strip() else attachments

    def body(self, head: bytes) -> bytes:
        return formats.whole_body(head, self._encoded, self._before_answer())

    def _before_answer(self) -> bytes:
        """What must follow the encoded messages, for the model's answer to come next."""
        if not self._open_parts and self._last_role != "assistant":
            return b""
        content = _as_content(self._open_parts) or formats.GO_ON
        encoded = json.dumps({"role": "user", "content": content}) + b","
        if self._last_role == "tool" and profiles.NO_USER_AFTER_TOOL in self._quirks:
            return json.dumps(_NOTED) + b"," + encoded
        return encoded

    def _encode_answer(self, message: Message, text: str) -> dict[str, Any]:
        encoded: dict[str, Any] = {"role": "assistant", "content": text if text.strip() else None}
        calls = [
            {
                "id": self._wire_id(call.id),
                "type": "function",
                "function": {
                    "name": formats.replayable_name(call.name),
                    "arguments": json.to_text(call.arguments),
                },
            }
            for call in message.calls
        ]
        if profiles.NO_REASONING not in self._quirks:
            self._add_reasoning(message, encoded, calls)
        return encoded | {"tool_calls": calls} if calls else encoded

    def _add_reasoning(
        self, message: Message, encoded: dict[str, Any], calls: list[dict[str, Any]]
    ) -> None:
        """Send back what came with the calls, or a stand-in for what the server insists on."""
        for block in message.content:
            if type(block) is Thinking and block.model == self._model and "type" not in block.block:
                fields = dict(block.block)
                place = fields.pop("call", None)
                (encoded if place is None else calls[place]).update(fields)
                if "id" in fields:
                    self._providers_ids[message.calls[place].id] = fields["id"]
        quirks = self._quirks
        if profiles.REASONING_CONTENT in quirks:
            encoded.setdefault("reasoning_content", _NO_REASONING if calls else "")
        if calls and profiles.THOUGHT_SIGNATURES in quirks:
            signature = {"google": {"thought_signature": _FOREIGN_SIGNATURE}}
            if not any("extra_content" in call for call in calls):
                for call in calls:
                    call["extra_content"] = signature
        if calls and profiles.REASONING_DETAILS in quirks:
            detail = {"type": "reasoning.encrypted", "data": _FOREIGN_SIGNATURE, "index": 0}
            detail |= {"id": calls[0]["id"], "format": "google-gemini-v1"}
            encoded.setdefault("reasoning_details", [detail])

    def _wire_id(self, call_id: str) -> str:
        if call_id in self._providers_ids:
            return self._providers_ids.pop(call_id)  # A call has one result.
        if profiles.SHORT_CALL_IDS in self._quirks:
            return base64.b32encode(hashlib.sha256(call_id.encode()).digest())[:9].decode()
        return call_id

    def _add(self, message: dict[str, Any]) -> None:
        self._encoded += json.dumps(message) + b","
        self._last_role = message["role"]
