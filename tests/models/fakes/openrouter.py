"""OpenRouter, with a Gemini model behind it."""

import itertools
import json

import attrs

from tests.models.fakes import gemini
from tests.models.fakes.base import pieces
from tests.models.fakes.chat import OpenAI, chunk

PRESERVE = "Gemini models require OpenRouter reasoning details to be preserved in each request."
KEEP_ALIVE = b": OPENROUTER PROCESSING\n\n"


def signature_in_details(message):
    details = message.get("reasoning_details") or ()
    return next((it.get("data") for it in details if it["type"] == "reasoning.encrypted"), None)


class OpenRouter(OpenAI):
    """OpenRouter wants `reasoning_details` back, and gives an error's cause in `metadata.raw`."""

    model, url = "google/gemini-3.5-flash", "https://openrouter.ai/api/v1"
    most_tools = None
    too_long = "This endpoint's maximum context length is less than you requested."
    filler = KEEP_ALIVE

    def __init__(self, **where):
        super().__init__(**where)
        self.call_numbers = itertools.count()

    def error_body(self, refusal):
        if refusal.status in (401, 402, 404) or refusal.message == self.too_long:
            return {"error": {"message": refusal.message, "code": refusal.status}}
        raw = json.dumps(gemini.google_error(refusal), indent=2)
        if "missing a thought_signature" in raw:
            raw = f"{PRESERVE} Upstream error: {raw}"
        metadata = {"raw": raw, "provider_name": "Google AI Studio"}
        error = {"message": "Provider returned error", "code": refusal.status, "metadata": metadata}
        return {"error": error, "user_id": "user_1"}

    def check_order(self, messages):
        super().check_order(messages)
        gemini.check_signatures(messages, signature_in_details, self.url)

    def opening_events(self):
        return [KEEP_ALIVE, chunk(role="assistant", content="")]

    def reasoning_events(self, text):
        detail = {"type": "reasoning.text", "format": "google-gemini-v1", "index": 0}
        return [
            chunk(content="", reasoning=piece, reasoning_details=[detail | {"text": piece}])
            for piece in pieces(text)
        ]

    def call_events(self, call, index):
        call = attrs.evolve(call, id=f"{call.id}_{next(self.call_numbers)}")
        detail = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "index": 0}
        signed = chunk(reasoning_details=[detail | {"id": call.id, "data": gemini.sign(self.url)}])
        return [*([] if index else [signed]), *super().call_events(call, index)]

    def closing_events(self, request, finish, usage):
        return [chunk(finish), chunk(content="") | {"usage": usage}]
