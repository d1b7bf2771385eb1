"""From an agent's config to its models."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import attrs

from tarry.actors.ports import Model
from tarry.actors.runtime.jobs import StartJob
from tarry.messages.config import AgentConfig
from tarry.messages.errors import ConfigError
from tarry.models.anthropic import AnthropicModel
from tarry.models.http import Endpoint
from tarry.models.offline import OfflineModel
from tarry.models.openai import OpenAIModel


@attrs.frozen
class _Provider:
    model: type[AnthropicModel | OpenAIModel]
    url: str
    key_variable: str


_PROVIDERS = {
    "anthropic": _Provider(AnthropicModel, "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "openai": _Provider(OpenAIModel, "https://api.openai.com/v1", "OPENAI_API_KEY"),
}


def choose_models(config: AgentConfig, start_job: StartJob) -> list[Model]:
    """The agent's model, and its fallback if it has one. Raises `ConfigError`."""

    def choose(
        name: Any, url: str | None, key: str | None, options: Mapping[str, Any], key_name: str
    ) -> Model:
        if not isinstance(name, str):
            model: Model = name
            return model
        if name == "offline":
            return OfflineModel()
        provider_name, _, model_name = name.partition(":")
        provider = _PROVIDERS[provider_name]
        url = url or provider.url
        is_own = urlsplit(url)[:2] == urlsplit(provider.url)[:2]
        if is_own:  # The environment's key is never sent to any other server.
            key = key or os.environ.get(provider.key_variable)
        key = key and key.strip()
        if is_own and not key:
            raise ConfigError(f"{name} needs {key_name}, or {provider.key_variable} to be set")
        if key and not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{key_name} has a character that no key has")
        endpoint = Endpoint(model_name, url, key, options, is_own)
        return provider.model(name, endpoint, config, start_job)

    models = [choose(config.model, config.base_url, config.api_key, config.options, "api_key")]
    if fallback := config.fallback_model:
        url, key = config.fallback_base_url, config.fallback_api_key
        if not url and str(fallback).partition(":")[0] == str(config.model).partition(":")[0]:
            url, key = config.base_url, key or config.api_key
        models.append(choose(fallback, url, key, config.fallback_options, "fallback_api_key"))
    return models
