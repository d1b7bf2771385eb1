"""Mistral's API, which forbids every field that it does not know."""

import itertools
import re

from tests.models.fakes.base import InvalidError, pieces, require
from tests.models.fakes.chat import OpenAI, chunk, whole_call

FIELDS = """frequency_penalty guardrails max_tokens messages metadata model n parallel_tool_calls
prediction presence_penalty prompt_mode random_seed reasoning_effort response_format safe_prompt
stop stream temperature tool_choice tools top_p"""
MESSAGE_FIELDS = {
    "system": "role content",
    "user": "role content",
    "assistant": "role content tool_calls prefix",
    "tool": "role content tool_call_id name",
}
EXTRA = "Extra inputs are not permitted"


def forbid_extras(value, known, where):
    for key in sorted(value.keys() - set(known.split())):
        message = f"{EXTRA}: {key}"
        raise InvalidError(message, status=422, code="extra_forbidden", param=[*where, key])


def check_call_id(call_id):
    message = f"Tool call id was {call_id} but must be a-z, A-Z, 0-9, with a length of 9."
    require(re.fullmatch("[a-zA-Z0-9]{9}", call_id), message, code="3280")


class Mistral(OpenAI):
    """Mistral's API. Its reasoning comes as a list of parts in the place of the text."""

    model, url = "mistral-medium-latest", "https://api.mistral.ai/v1"
    too_long = (
        "Prompt contains 140000 tokens, too large for model with 131072 maximum context length"
    )

    def error_body(self, refusal):
        body = {"object": "error", "message": refusal.message, "type": "invalid_request_error"}
        if not isinstance(refusal.param, list):
            return body | {"param": None, "code": refusal.code}
        problem = {"type": refusal.code, "loc": ["body", *refusal.param]}
        problem["msg"] = EXTRA if refusal.code == "extra_forbidden" else refusal.message
        return body | {"message": {"detail": [problem]}, "param": None, "code": None}

    def check_fields(self, body):
        forbid_extras(body, FIELDS, [])

    def check_message(self, message, index):
        role, where = message["role"], ["messages", index, message["role"]]
        require(role in MESSAGE_FIELDS, f"Input tag '{role}' does not match any expected tag")
        forbid_extras(message, MESSAGE_FIELDS[role], where)
        for place, call in enumerate(message.get("tool_calls") or ()):
            forbid_extras(call, "id type function index", [*where, "tool_calls", place])
            check_call_id(call["id"])
        if role == "tool":
            check_call_id(message["tool_call_id"])
        super().check_message(message, index)

    def check_part(self, part, index, place):
        """A part of type "file" can only name a file that was uploaded."""
        where = ["messages", index, "user", "content", "list[tagged-union]", place, "file"]
        if part["type"] == "file":
            forbid_extras(part, "type file_id", where)
        if part["type"] != "document_url":
            super().check_part(part, index, place)

    def check_order(self, messages):
        # The newest mistral-common allows this order, but the hosted API is reported not to.
        for before, after in itertools.pairwise(message["role"] for message in messages):
            message = "Unexpected role 'user' after role 'tool'"
            require((before, after) != ("tool", "user"), message, code="3230")
        super().check_order(messages)

    def reasoning_events(self, text):
        return [
            chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}])
            for piece in pieces(text)
        ]

    def call_events(self, call, index):
        return [chunk(content="", tool_calls=[whole_call(call) | {"index": index}])]

    def closing_events(self, request, finish, usage):
        return [chunk(finish, content="") | {"usage": usage}]
