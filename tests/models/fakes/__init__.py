"""Strict stand-ins for model servers, which run on the mock clock.

Each rejects what its server is known to reject, and keeps the reason in `invalid`. The rules come
from the providers' SDKs and from public reports of their errors. Only llama.cpp's were read off a
running server. Where a rule's message is a few words in lower case, the words are not the server's.

`Anthropic`, `OpenAI` (Chat Completions) and `Responses` are the three APIs, with a model that has
no quirks. `SERVERS` are the real servers, each with a real model's name and its real URL.

A step of a script is a text, a `Call`, a `Think`, a list of those, a `Say`, a `Refuse`, raw
`Events`, or a function from the request to one of these.
"""

from tests.models.fakes.anthropic import Anthropic, Claude
from tests.models.fakes.azure import Azure, AzureDeployment
from tests.models.fakes.base import Fake, Network, Request
from tests.models.fakes.chat import OpenAI, chunk
from tests.models.fakes.deepseek import DeepSeek
from tests.models.fakes.gemini import Gemini
from tests.models.fakes.local import LlamaCpp, Ollama, Vllm
from tests.models.fakes.mistral import Mistral
from tests.models.fakes.openai import OpenAIPlatform
from tests.models.fakes.openrouter import OpenRouter
from tests.models.fakes.responses import Responses
from tests.models.fakes.script import Call, Events, Refuse, Say, Think

SERVERS = (
    OpenAIPlatform,
    Claude,
    Gemini,
    Mistral,
    DeepSeek,
    OpenRouter,
    Azure,
    AzureDeployment,
    Ollama,
    Vllm,
    LlamaCpp,
)

__all__ = [
    "SERVERS",
    "Anthropic",
    "Azure",
    "AzureDeployment",
    "Call",
    "Claude",
    "DeepSeek",
    "Events",
    "Fake",
    "Gemini",
    "LlamaCpp",
    "Mistral",
    "Network",
    "Ollama",
    "OpenAI",
    "OpenAIPlatform",
    "OpenRouter",
    "Refuse",
    "Request",
    "Responses",
    "Say",
    "Think",
    "Vllm",
    "chunk",
]
