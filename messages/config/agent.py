"""The table `[agents.NAME]`, and the checks of its keys."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import CodeType
from typing import TYPE_CHECKING, Any, Literal, Protocol, runtime_checkable
from urllib.parse import urlsplit

import attrs

from tarry.messages import json
from tarry.messages.config.chat import room_named
from tarry.messages.config.type_check import check_types
from tarry.messages.config.wake import WakePolicy
from tarry.messages.errors import ConfigError
from tarry.messages.zones import zone_named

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
_RESERVED_HEADERS = ("connection", "content-length", "content-type", "transfer-encoding")


@runtime_checkable
class ModelLike(Protocol):
    """A model that code gives in place of a name. `actors/ports.py` has the whole of `Model`."""

    name: str

    def start(self) -> Any: ...

    async def aclose(self) -> None: ...


@runtime_checkable
class SchemaToolLike(Protocol):
    """The shape of `tarry.SchemaTool`, which belongs to a layer that this one cannot import."""

    @property
    def name(self) -> str: ...

    @property
    def schema(self) -> Mapping[str, Any]: ...

    @property
    def function(self) -> Callable[[dict[str, Any]], object]: ...


if TYPE_CHECKING:

    class _AnyFunction(Protocol):
        """What mypy infers for a list of functions whose signatures differ. It is no `Callable`."""

        @property
        def __code__(self) -> CodeType: ...

    ToolFunction = Callable[..., object] | _AnyFunction | partial[Any]
else:
    ToolFunction = Callable[..., object]


def _at_least(least: float) -> Callable[[object, "attrs.Attribute[Any]", float | None], None]:
    """Make a validator for a finite number that is `least` or more, if it is set."""

    def check(_: object, key: "attrs.Attribute[Any]", value: float | None) -> None:
        if value is not None and not least <= value < math.inf:
            raise ConfigError(f"{key.name} must be a number of at least {least:g}, not {value!r}")

    return check


def _check_model(_: object, key: "attrs.Attribute[Any]", value: object) -> None:
    if not isinstance(value, str) or value == "offline":
        return
    provider, _, name = value.partition(":")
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


def _check_url_or_room(config: object, key: "attrs.Attribute[Any]", value: str | None) -> None:
    if not room_named(value or ""):
        _check_url(config, key, value)


def _check_headers(_: object, key: "attrs.Attribute[Any]", value: Mapping[str, str]) -> None:
    """The errors leave the values out, since they may be secrets."""
    for name, text in value.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ConfigError(f"{key.name} has {name!r}, which is no name for a header")
        if name.lower() in _RESERVED_HEADERS:
            raise ConfigError(f"{key.name} cannot set {name}")
        if not (text.strip().isascii() and text.strip().isprintable()):
            raise ConfigError(f"{key.name}.{name} has a character that no header may have")


def _check_options(_: object, key: "attrs.Attribute[Any]", value: Mapping[str, Any]) -> None:
    for name, instead in _RESERVED_OPTIONS.items():
        if name in value:
            advice = f"; use the agent's key {instead}" if instead else ""
            raise ConfigError(f"{key.name} cannot set {name}{advice}")
    for name, option in value.items():
        try:
            json.dumps(option)
        except (TypeError, ValueError):
            raise ConfigError(f"{key.name}.{name} must be a value that JSON can hold") from None


_COUNT = _at_least(1)
_SECONDS = _at_least(0.001)


@attrs.frozen(kw_only=True, field_transformer=check_types)
class Price:
    """Dollars for a million tokens. Cached input costs as much as other input unless it is set."""

    input_usd: float = attrs.field(validator=_at_least(0))
    output_usd: float = attrs.field(validator=_at_least(0))
    cache_read_usd: float | None = attrs.field(default=None, validator=_at_least(0))
    cache_write_usd: float | None = attrs.field(default=None, validator=_at_least(0))


@attrs.frozen(kw_only=True, field_transformer=check_types)
class AgentConfig:
    """One agent's model, prompt, tools and limits, which all its addresses share."""

    # A model is "openai:NAME", "anthropic:NAME" or "offline". Code may also give a `Model`.
    model: str | ModelLike = attrs.field(validator=_check_model)
    base_url: str | None = attrs.field(default=None, validator=_check_url, repr=False)
    api_key: str | None = attrs.field(default=None, repr=False)
    api: Literal["chat", "responses"] | None = None  # This chooses between OpenAI's two APIs.
    headers: Mapping[str, str] = attrs.field(factory=dict, validator=_check_headers, repr=False)
    options: Mapping[str, Any] = attrs.field(factory=dict, validator=_check_options)
    price_per_million: Price | None = None
    fallback_model: str | ModelLike | None = attrs.field(default=None, validator=_check_model)
    fallback_base_url: str | None = attrs.field(default=None, validator=_check_url, repr=False)
    fallback_api_key: str | None = attrs.field(default=None, repr=False)
    fallback_api: Literal["chat", "responses"] | None = None
    fallback_headers: Mapping[str, str] = attrs.field(
        factory=dict, validator=_check_headers, repr=False
    )
    fallback_options: Mapping[str, Any] = attrs.field(factory=dict, validator=_check_options)
    fallback_price_per_million: Price | None = None
    stream_idle_seconds: float = attrs.field(default=300.0, validator=_SECONDS)
    stream_total_seconds: float = attrs.field(default=1_200.0, validator=_SECONDS)

    system: str = ""
    system_files: Sequence[str] = ()  # Their text follows `system`.
    memory: Literal["agent", "address"] | None = None  # This says who shares the agent's notes.
    skills: str | None = None  # This folder has a folder with a SKILL.md for each skill.
    timezone: str = "UTC"  # The agent is shown times in this zone, and sets reminders in it.
    context_tokens: int = attrs.field(default=128_000, validator=_COUNT)
    max_output_tokens: int | None = attrs.field(default=None, validator=_at_least(1))
    images: bool = True  # If this is false, the model sees a marker in place of each image or PDF.

    # Each tool is "module:function". Code may also give the function itself, or a `SchemaTool`.
    tools: Sequence[str | ToolFunction | SchemaToolLike] = ()
    tool_timeout_seconds: float = attrs.field(default=600.0, validator=_SECONDS)
    servers: Sequence[str] = ()
    # These are globs on the names of tools. `only_tools` always lets the history tools through.
    hide_tools: Sequence[str] = ()
    only_tools: Sequence[str] | None = None
    # The agents that this one may write to with `message_agent`.
    may_message: Sequence[str] = ()
    # The agents that this one may give tasks to with `delegate`, and the bounds on that.
    may_delegate: Sequence[str] = ()
    max_task_depth: int = attrs.field(default=2, validator=_COUNT)
    max_tasks: int = attrs.field(default=10, validator=_COUNT)
    max_task_tokens: int = attrs.field(default=2_000_000, validator=_COUNT)
    wake: WakePolicy = "always"
    approve: Sequence[str] = ()
    approval_timeout_seconds: float = attrs.field(default=86_400.0, validator=_SECONDS)
    reply_url: str | None = attrs.field(default=None, validator=_check_url, repr=False)
    reply_format: Literal["auto", "json", "slack", "discord"] = "auto"
    page_to: str | None = attrs.field(default=None, validator=_check_url_or_room, repr=False)
    reminders: bool = False  # This gives the agent tools to set, list and cancel reminders.

    max_calls_at_once: int | None = attrs.field(default=None, validator=_COUNT)
    max_steps: int = attrs.field(default=50, validator=_COUNT)
    max_hops: int = attrs.field(default=8, validator=_COUNT)
    # Only replies that leave the host count against this limit.
    max_replies_per_hour: int = attrs.field(default=300, validator=_COUNT)
    daily_tokens: int | None = attrs.field(default=None, validator=_at_least(0))
    daily_usd: float | None = attrs.field(default=None, validator=_at_least(0))
    daily_tokens_per_address: int | None = attrs.field(default=None, validator=_at_least(0))
    daily_usd_per_address: float | None = attrs.field(default=None, validator=_at_least(0))
    # An address with nothing to do stays in memory for `idle_seconds`. At most `max_awake`
    # addresses of the agent are in memory at once.
    idle_seconds: float = attrs.field(default=60.0, validator=_SECONDS)
    max_awake: int = attrs.field(default=2_000, validator=_COUNT)
    keep_days: float | None = attrs.field(default=None, validator=_at_least(0.00001))

    def __attrs_post_init__(self) -> None:
        zone_named(self.timezone)
        if self.max_output_tokens and self.max_output_tokens >= self.context_tokens:
            raise ConfigError("max_output_tokens must be less than context_tokens, which holds it")
        for key, model in (("api", self.model), ("fallback_api", self.fallback_model)):
            if getattr(self, key) and model and not str(model).startswith("openai:"):
                raise ConfigError(f'{key} is only for a model that is named "openai:NAME"')
        for key in ("base_url", "api_key", "api", "headers", "options", "price_per_million"):
            if self.fallback_model is None and getattr(self, f"fallback_{key}"):
                raise ConfigError(f"fallback_{key} is set, and fallback_model is not")

    @property
    def output_tokens(self) -> int:
        """The part of the context that is kept free for the answer."""
        return self.max_output_tokens or max(1, min(16_000, self.context_tokens // 5))
