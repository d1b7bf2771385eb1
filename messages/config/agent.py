"""The table `[agents.NAME]`, and the checks of its keys."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal
from urllib.parse import urlsplit

import attrs

from tarry.messages.config.wake import WakePolicy
from tarry.messages.errors import ConfigError

# The host sets these request options itself. Each maps to the agent's key to use instead, if any.
_RESERVED_OPTIONS = {
    "model": "model",
    "system": "system",
    "tools": "tools",
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "messages": None,
    "stream": None,
}


def _at_least(least: float, *, whole: bool = False, optional: bool = False) -> Any:
    """Make a validator for a finite number that is `least` or more."""

    def check(_: object, key: "attrs.Attribute[Any]", value: Any) -> None:
        if value is None and optional:
            return
        if type(value) not in ((int,) if whole else (int, float)) or not least <= value < math.inf:
            kind = "a whole number" if whole else "a number"
            raise ConfigError(f"{key.name} must be {kind} of at least {least:g}, not {value!r}")

    return check


def _check_model(_: object, key: "attrs.Attribute[Any]", value: Any) -> None:
    if value == "offline" or hasattr(value, "start") or value is key.default:
        return
    provider, _, name = str(value).partition(":")
    if provider not in ("openai", "anthropic") or not name.strip():
        raise ConfigError(
            f'{key.name} must be "openai:NAME", "anthropic:NAME" or "offline", not {value!r}'
        )


def _check_url(_: object, key: "attrs.Attribute[Any]", value: str | None) -> None:
    """The error leaves the URL out, since it may hold a secret."""
    if value is None:
        return
    try:
        parts = urlsplit(value)
        is_good = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_good = False
    if not is_good or not value.isprintable():
        raise ConfigError(f"{key.name} must be a URL that starts with http:// or https://")


def _check_list(_: object, key: "attrs.Attribute[Any]", value: object) -> None:
    if isinstance(value, str):
        raise ConfigError(f"{key.name} must be a list, such as [{value!r}]")


def _check_options(_: object, key: "attrs.Attribute[Any]", value: Mapping[str, Any]) -> None:
    for name, instead in _RESERVED_OPTIONS.items():
        if name in value:
            advice = f"; use the agent's key {instead}" if instead else ""
            raise ConfigError(f"{key.name} cannot set {name}{advice}")


_COUNT = _at_least(1, whole=True)
_SECONDS = _at_least(0.001)


@attrs.frozen(kw_only=True)
class Price:
    """Dollars for a million tokens. Cached input costs as much as other input unless it is set."""

    input_usd: float = attrs.field(validator=_at_least(0))
    output_usd: float = attrs.field(validator=_at_least(0))
    cache_read_usd: float | None = attrs.field(default=None, validator=_at_least(0, optional=True))
    cache_write_usd: float | None = attrs.field(default=None, validator=_at_least(0, optional=True))


@attrs.frozen(kw_only=True)
class AgentConfig:
    """One agent's model, prompt, tools and limits, which all its addresses share."""

    # A model is "openai:NAME", "anthropic:NAME" or "offline". Code may also give a `Model`.
    model: Any = attrs.field(validator=_check_model)
    base_url: str | None = attrs.field(default=None, validator=_check_url, repr=False)
    api_key: str | None = attrs.field(default=None, repr=False)
    options: Mapping[str, Any] = attrs.field(factory=dict, validator=_check_options)
    price_per_million: Price | None = None
    fallback_model: Any = attrs.field(default=None, validator=_check_model)
    fallback_base_url: str | None = attrs.field(default=None, validator=_check_url, repr=False)
    fallback_api_key: str | None = attrs.field(default=None, repr=False)
    fallback_options: Mapping[str, Any] = attrs.field(factory=dict, validator=_check_options)
    fallback_price_per_million: Price | None = None
    stream_idle_seconds: float = attrs.field(default=300.0, validator=_SECONDS)
    stream_total_seconds: float = attrs.field(default=1_200.0, validator=_SECONDS)

    system: str = ""
    context_tokens: int = attrs.field(default=128_000, validator=_COUNT)
    max_output_tokens: int | None = attrs.field(
        default=None, validator=_at_least(1, whole=True, optional=True)
    )
    images: bool = True  # If this is false, the model sees a marker in place of each image.

    # Each tool is "module:function". Code may also give the function itself.
    tools: Sequence[Any] = attrs.field(default=(), validator=_check_list)
    tool_timeout_seconds: float = attrs.field(default=600.0, validator=_SECONDS)
    servers: Sequence[str] = attrs.field(default=(), validator=_check_list)
    # These are globs on the names of tools. `only_tools` always lets the history tools through.
    hide_tools: Sequence[str] = attrs.field(default=(), validator=_check_list)
    only_tools: Sequence[str] | None = attrs.field(default=None, validator=_check_list)
    # The agents that this one may write to with `message_agent`.
    may_message: Sequence[str] = attrs.field(default=(), validator=_check_list)
    wake: WakePolicy = "always"
    approve: Sequence[str] = attrs.field(default=(), validator=_check_list)
    approval_timeout_seconds: float = attrs.field(default=86_400.0, validator=_SECONDS)
    reply_url: str | None = attrs.field(default=None, validator=_check_url, repr=False)
    reply_format: Literal["auto", "json", "slack", "discord"] = "auto"
    reminders: bool = False  # This gives the agent tools to set, list and cancel reminders.

    max_steps: int = attrs.field(default=50, validator=_COUNT)
    max_hops: int = attrs.field(default=8, validator=_COUNT)
    # Only replies that leave the host count against this limit.
    max_replies_per_hour: int = attrs.field(default=300, validator=_COUNT)
    daily_tokens: int | None = attrs.field(
        default=None, validator=_at_least(0, whole=True, optional=True)
    )
    daily_usd: float | None = attrs.field(default=None, validator=_at_least(0, optional=True))
    # An address with nothing to do stays in memory for `idle_seconds`. At most `max_awake`
    # addresses of the agent are in memory at once.
    idle_seconds: float = attrs.field(default=60.0, validator=_SECONDS)
    max_awake: int = attrs.field(default=2_000, validator=_COUNT)

    def __attrs_post_init__(self) -> None:
        if self.max_output_tokens and self.max_output_tokens >= self.context_tokens:
            raise ConfigError("max_output_tokens must be less than context_tokens, which holds it")
        for key in ("base_url", "api_key", "options", "price_per_million"):
            if self.fallback_model is None and getattr(self, f"fallback_{key}"):
                raise ConfigError(f"fallback_{key} is set, and fallback_model is not")

    @property
    def output_tokens(self) -> int:
        """The part of the context that is kept free for the answer."""
        return self.max_output_tokens or max(1, min(16_000, self.context_tokens // 5))
