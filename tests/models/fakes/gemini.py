"""Gemini's endpoint for OpenAI's clients."""

import base64

from tests.models.fakes.base import InvalidError, require
from tests.models.fakes.chat import OpenAI, chunk, open_turn, whole_call

FIELDS = """extra_body max_completion_tokens max_tokens messages model n parallel_tool_calls
presence_penalty reasoning_effort response_format service_tier stop stream stream_options
temperature tool_choice tools top_p user"""
STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
SKIP = "skip_thought_signature_validator"  # This stands in for the signature of a foreign call.


def sign(issuer):
    return base64.b64encode(f"signed by {issuer}".encode()).decode()


def google_error(refusal):
    status = STATUSES.get(refusal.status, "INTERNAL")
    return {"error": {"code": refusal.status, "message": refusal.message, "status": status}}


def check_signatures(messages, signature_of, issuer):
    """Of each answer in the open turn, the first call must come back with its signature."""
    for index, message in open_turn(messages):
        if calls := message.get("tool_calls"):
            require(
                signature := signature_of(message),
                "Function call is missing a thought_signature in functionCall parts. This is "
                "required for tools to work correctly, and missing thought_signature may lead to "
                "degraded model performance. Additional data, function call "
                f"`default_api:{calls[0]['function']['name']}` , position {index + 1}.",
            )
            require(signature in (SKIP, sign(issuer)), "Corrupted thought signature.")


def signature_in_call(message):
    extra = message["tool_calls"][0].get("extra_content", {})
    return extra.get("google", {}).get("thought_signature")


class Gemini(OpenAI):
    """Gemini signs its calls, sends each whole and with no index, and puts an error in a list."""

    model = "gemini-3.5-flash"
    url = "https://generativelanguage.googleapis.com/v1beta/openai/"
    most_tools = None
    too_long = "The input token count exceeds the maximum number of tokens allowed."

    def error_body(self, refusal):
        return [google_error(refusal)]

    def check_fields(self, body):
        if unknown := sorted(body.keys() - set(FIELDS.split())):
            line = 'Invalid JSON payload received. Unknown name "{}": Cannot find field.'
            raise InvalidError("\n".join(map(line.format, unknown)))

    def check_part(self, part, index, place):
        kind = part["type"]
        require(kind in ("text", "image_url"), f"Invalid content part type: {kind}")
        # Gemini reads a PDF that is sent as an image.
        if kind == "image_url" and not part[kind]["url"].startswith("data:application/pdf;base64,"):
            super().check_part(part, index, place)

    def check_order(self, messages):
        super().check_order(messages)
        check_signatures(messages, signature_in_call, self.url)

    def call_events(self, call, index):
        signed = {"extra_content": {"google": {"thought_signature": sign(self.url)}}}
        return [chunk(role="assistant", tool_calls=[whole_call(call) | ({} if index else signed)])]

    def reasoning_events(self, text):
        return []

    def closing_events(self, request, finish, usage):
        """The reasoning counts only toward the total, and an answer with calls ends in "stop"."""
        usage = usage | {"total_tokens": usage["total_tokens"] + 50}
        return [chunk("stop" if finish == "tool_calls" else finish) | {"usage": usage}]
