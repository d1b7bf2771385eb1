"""The attributes of spans, named as in OpenTelemetry's GenAI conventions. None holds any text."""

from urllib.parse import urlsplit

from tarry.actors.ports import Model
from tarry.messages.history import Message, Usage
from tarry.models.model import HttpModel

Attributes = dict[str, str | int | bool | tuple[str, ...]]

# The keys are the names of servers in `host/models/profiles.py`.
_PROVIDERS = {"Azure": "azure.ai.openai", "Gemini": "gcp.gemini", "Mistral": "mistral_ai"}


def of_model(model: Model) -> Attributes:
    """What every call of the model has in common. One that runs in this process has no server."""
    attributes: Attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "tarry",
        "gen_ai.request.model": model.name,
    }
    if isinstance(model, HttpModel):
        url, server = urlsplit(model.endpoint.base_url), model.profile.server
        speaks = "anthropic" if model.api(model.profile.current) == "messages" else "openai"
        is_named = server in ("OpenAI", "Anthropic", "DeepSeek", "Ollama", "OpenRouter")
        attributes["gen_ai.provider.name"] = _PROVIDERS.get(
            server, server.lower() if is_named else speaks
        )
        attributes["gen_ai.request.model"] = model.endpoint.model
        if url.hostname:
            attributes["server.address"] = url.hostname
            attributes["server.port"] = url.port or (443 if url.scheme == "https" else 80)
    return attributes


def of_usage(usage: Usage) -> Attributes:
    attributes: Attributes = {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
    }
    if usage.cache_read_tokens:
        attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read_tokens
    if usage.cache_write_tokens:
        attributes["gen_ai.usage.cache_creation.input_tokens"] = usage.cache_write_tokens
    return attributes


def finish_reason(answer: Message) -> str:
    if answer.ending == "cut_off":
        return "length"
    return "tool_call" if answer.calls else "stop"
