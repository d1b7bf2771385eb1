"""Strict stand-ins for model servers, which run on the mock clock.

Each rejects what its provider's documentation says is invalid, and keeps the reason in `invalid`.
A step of its script is a text, a `Call`, a `Think`, a list of those, a `Say`, a `Refuse`, raw
`Events`, or a function from the request to one of these.
"""

from tests.models.fakes.anthropic import Anthropic
from tests.models.fakes.base import Fake, Request
from tests.models.fakes.chat import OpenAI, chunk
from tests.models.fakes.responses import Responses
from tests.models.fakes.script import Call, Events, Refuse, Say, Think

__all__ = [
    "Anthropic",
    "Call",
    "Events",
    "Fake",
    "OpenAI",
    "Refuse",
    "Request",
    "Responses",
    "Say",
    "Think",
    "chunk",
]
