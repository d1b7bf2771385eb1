"""Mistral's API, which forbids every field that it does not know."""

import itertools
import re

from tests.models.fakes.base import InvalidError, pieces, require
from tests.models.fakes.chat import OpenAI, chunk, whole_call

FIELDS = """frequency_penalty guardrails max_tokens messages metadata model n parallel_tool_calls
prediction presence_penalty prompt_cache_key prompt_mode random_seed reasoning_effort
response_format safe_prompt service_tier stop stream temperature tool_choice tools top_p"""
MESSAGE_FIELDS = {
    "system": "role content",
    "user": "role content",
    "assistant": "role content tool_calls prefix",
    "tool": "role content tool_call_id name",
}
EXTRA = "Extra inputs are not permitted"


def forbid_extras(value, known, where):
    extras = sorted(value.keys() - set(known.split()))
    if problems := [problem("extra_forbidden", [*where, key], EXTRA, value[key]) for key in extras]:
        raise InvalidError(f"{EXTRA}: {', '.join(extras)}", status=422, param=problems)


def problem(kind, where, message, value):
    """One item of a validation error. It quotes what was sent."""
    return {"type": kind, "loc": ["body", *where], "msg": message, "input": value}


def check_call_id(call_id):
    message = f"Tool call id was {call_id} but must be a-z, A-Z, 0-9, with a length of 9."
    require(re.fullmatch("[a-zA-Z0-9]{9}", call_id), message, code="3280")


class Mistral(OpenAI):
    """Mistral's API. Its reasoning comes as a list of parts in the place of the text."""

    model, url = "mistral-medium-latest", "https://api.mistral.ai/v1"
    most_tools = None
    too_long = (
        "Prompt contains 140000 tokens, too large for model with 131072 maximum context length"
    )

    def error_body(self, refusal):
        body = {"object": "error", "message": refusal.message, "type": "invalid_request_error"}
        if not isinstance(refusal.param, list):
            return body | {"param": None, "code": refusal.code}
        return body | {"message": {"detail": refusal.param}, "param": None, "code": None}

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
        where = ["messages", index, "user", "content"]
        if part["type"] == "file":
            inner = [*where, "list[tagged-union[TextChunk,ImageURLChunk]]", place, "file"]
            problems = [
                problem("string_type", [*where, "str"], "Input should be a valid string", [part]),
                problem("missing", [*inner, "file_id"], "Field required", part),
                problem("extra_forbidden", [*inner, "file"], EXTRA, part["file"]),
            ]
            raise InvalidError(f"{EXTRA}: file", status=422, param=problems)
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
