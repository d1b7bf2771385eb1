"""From an agent's config to its models. `MAKERS` has a row for each prefix of `model`."""

import os
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import attrs

from tarry.actors.ports import Model
from tarry.actors.runtime.jobs import StartJob
from tarry.messages.config import AgentConfig
from tarry.messages.errors import ConfigError
from tarry.messages.profiles import Api
from tarry.models.endpoint import KEY_HEADERS, Endpoint
from tarry.models.model import HttpModel
from tarry.models.offline import OfflineModel


@attrs.frozen(kw_only=True)
class ModelSettings:
    """What the config says of one model: the agent's own, or its fallback."""

    model: str | Model  # The text is "prefix:NAME" or "offline". Code may give a model itself.
    base_url: str | None = attrs.field(repr=False)
    api_key: str | None = attrs.field(repr=False)
    api: Api | None
    headers: Mapping[str, str] = attrs.field(repr=False)
    options: Mapping[str, Any]
    key_setting: str  # Errors name the key by this, "api_key" or "fallback_api_key".


@attrs.frozen
class HttpProvider:
    """Makes the models of one HTTP API, at the provider's own URL unless the config has another."""

    url: str
    key_variable: str
    api: Api | None = None  # This is set if the provider has only one.

    def __call__(self, settings: ModelSettings, agent: AgentConfig, start_job: StartJob) -> Model:
        name, url, key = str(settings.model), settings.base_url or self.url, settings.api_key
        is_own = urlsplit(url)[:2] == urlsplit(self.url)[:2]
        if is_own:  # The environment's key is never sent to any other server.
            key = key or os.environ.get(self.key_variable)
        key = key and key.strip()
        if is_own and not key and not any(it.lower() in KEY_HEADERS for it in settings.headers):
            needs = f"{settings.key_setting}, or {self.key_variable} to be set"
            raise ConfigError(f"{name} needs {needs}")
        if key and not (key.isascii() and key.isprintable()):
            raise ConfigError(f"{settings.key_setting} has a character that no key has")
        endpoint = Endpoint(
            model=name.partition(":")[2],
            base_url=url,
            api_key=key,
            api=self.api or settings.api,
            headers=settings.headers,
            options=settings.options,
        )
        return HttpModel(name, endpoint, agent, start_job)


# `AgentConfig` refuses any other prefix, so a new row must be allowed there too.
MAKERS: Mapping[str, Callable[[ModelSettings, AgentConfig, StartJob], Model]] = {
    "anthropic": HttpProvider("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "messages"),
    "openai": HttpProvider("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "offline": lambda settings, agent, start_job: OfflineModel(),
}


def choose_models(agent: AgentConfig, start_job: StartJob) -> list[Model]:
    """Make the agent's model, and its fallback if it has one. Raises `ConfigError`."""
    return [
        MAKERS[_prefix(each.model)](each, agent, start_job)
        if isinstance(each.model, str)
        else each.model
        for each in _settings_of(agent)
    ]


def with_model(agent: AgentConfig, model: str) -> AgentConfig:
    """The agent's config with another model in the place of both its own. Raises `ConfigError`.

    A URL, a key and options carry over only within one provider, and a price only to its model.
    """
    known = _settings_of(agent)
    prices = {agent.model: agent.price_per_million} if isinstance(agent.model, str) else {}
    if isinstance(agent.fallback_model, str):
        prices.setdefault(agent.fallback_model, agent.fallback_price_per_million)
    alike = [each for each in known if each.model == model] or [
        each for each in known if _prefix(each.model) == _prefix(model)
    ]
    like = alike[0] if alike else None
    return attrs.evolve(
        agent,
        model=model,
        base_url=like.base_url if like else None,
        api_key=like.api_key if like else None,
        api=like.api if like and like.api != "messages" else None,
        headers=like.headers if like else {},
        options=like.options if like else {},
        price_per_million=prices.get(model),
        fallback_model=None,
        fallback_base_url=None,
        fallback_api_key=None,
        fallback_api=None,
        fallback_headers={},
        fallback_options={},
        fallback_price_per_million=None,
    )


def _prefix(model: object) -> str:
    return str(model).partition(":")[0]


def _settings_of(agent: AgentConfig) -> list[ModelSettings]:
    first = ModelSettings(
        model=agent.model,
        base_url=agent.base_url,
        api_key=agent.api_key,
        api=agent.api,
        headers=agent.headers,
        options=agent.options,
        key_setting="api_key",
    )
    if not agent.fallback_model:
        return [first]
    url, key = agent.fallback_base_url, agent.fallback_api_key
    api, headers = agent.fallback_api, agent.fallback_headers
    if not url and _prefix(agent.fallback_model) == _prefix(agent.model):
        url, key = first.base_url, key or first.api_key  # The same server has the fallback too.
        api, headers = api or agent.api, headers or agent.headers
    fallback = ModelSettings(
        model=agent.fallback_model,
        base_url=url,
        api_key=key,
        api=api,
        headers=headers,
        options=agent.fallback_options,
        key_setting="fallback_api_key",
    )
    return [first, fallback]
