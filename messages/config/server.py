"""The table `[servers.NAME]`, and the checks of its keys."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import cast
from urllib.parse import unquote, urlsplit

import attrs

from tarry.messages.access import Right, check_globs
from tarry.messages.config.type_check import check_types
from tarry.messages.config.wake import WakePolicy
from tarry.messages.errors import ConfigError

# These are the capabilities that `grant` can give. The host streams nothing to channels, and
# `channels.streaming` is here because a feature set that lists it would otherwise be disabled.
CAPABILITIES = (
    "pushEvents",
    "inferenceLifecycle",
    "channels.register",
    "channels.lifecycle",
    "channels.publish",
    "channels.incoming",
    "channels.streaming",
    "channels.acknowledge",
    "channels.typing",
)
LEAST_RETRY_WINDOW_SECONDS = 3_600


def _covers(pattern: str, path: str) -> bool:
    """Whether a grant's pattern matches a capability. A `*` stands for exactly one segment."""
    wanted, segments = pattern.split("."), path.split(".")
    return len(wanted) == len(segments) and all(
        each in ("*", segment) for each, segment in zip(wanted, segments, strict=True)
    )


def _check_url(url: str) -> None:
    """The errors leave the URL out, since it may hold a token."""
    try:
        parts = urlsplit(url)
        valid = parts.hostname and parts.port != 0 and not re.search(r"\s", url)
    except ValueError:
        valid = False
    if not valid or parts.scheme not in ("http", "https", "ws", "wss", "mcpl"):
        raise ConfigError("url must be an https://, http://, wss://, ws:// or mcpl:// URL")
    has_dots = {".", ".."} & {unquote(segment) for segment in parts.path.split("/")}
    if parts.scheme == "mcpl" and (has_dots or "#" in url or "@" in parts.netloc):
        raise ConfigError("an mcpl:// url may have no user name, fragment or dot segment")


def _to_command(command: str | os.PathLike[str] | None) -> str | None:
    return os.fspath(command) if isinstance(command, os.PathLike) else command


def _to_args(args: Sequence[str | os.PathLike[str]]) -> Sequence[str]:
    """Turn the paths among a program's arguments into text, and leave the rest to be checked."""
    if isinstance(args, list | tuple) and any(isinstance(each, os.PathLike) for each in args):
        args = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in args]
    return cast(Sequence[str], args)


@attrs.frozen(kw_only=True, field_transformer=check_types)
class CoalescingConfig:
    """The table `[servers.NAME.coalescing]`: how a server's events may replace each other."""

    deferred: bool = True
    channel_scoped_push: bool = True
    across_restarts: bool = True  # An event can replace one from before the host started.
    max_subjects: int | None = None  # The limit applies to each agent separately.
    # The host promises the server that it knows a retry of an event for this long.
    retry_window_seconds: int = LEAST_RETRY_WINDOW_SECONDS

    def __attrs_post_init__(self) -> None:
        if self.max_subjects is not None and self.max_subjects < 1:
            raise ConfigError("max_subjects must be 1 or more")
        if self.retry_window_seconds < LEAST_RETRY_WINDOW_SECONDS:
            raise ConfigError(f"retry_window_seconds must be {LEAST_RETRY_WINDOW_SECONDS} or more")


@attrs.frozen(kw_only=True, field_transformer=check_types)
class ServerConfig:
    """How to start or reach one MCP server, and what the server may do."""

    command: str | None = attrs.field(default=None, converter=_to_command)
    args: Sequence[str] = attrs.field(default=(), converter=_to_args)
    env: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    url: str | None = attrs.field(default=None, repr=False)
    headers: Mapping[str, str] = attrs.field(factory=dict, repr=False)
    start_seconds: float = 30.0
    # An address that has read its events or results runs only these tools without approval.
    trusted_tools: Sequence[str] | None = None
    # The remaining keys apply to servers that speak MCPL.
    grant: Sequence[str] = ()
    disable: Sequence[str] = ()  # These globs match the names of feature sets.
    channels: Sequence[str] = ("*",)  # The server may use channels whose ids match these globs.
    open_channels: Sequence[str] = ()
    wake: WakePolicy = "always"
    allow_host_commands: bool = False
    may: Sequence[Right] = ()  # These rights and addresses are for its `host/command`.
    agents: Sequence[str] = ("*",)
    legacy: bool = False  # Go by the grant alone, whatever the server declares.
    publish_as_notification: bool = False
    coalescing: CoalescingConfig = attrs.Factory(CoalescingConfig)

    def __attrs_post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ConfigError("a server needs either command or url")
        if self.url:
            _check_url(self.url)
        if (self.url and (self.args or self.env)) or (self.command and self.headers):
            raise ConfigError("args and env go with command, and headers go with url")
        if not all(f"{name}{value}".isprintable() for name, value in self.headers.items()):
            raise ConfigError("headers must not hold line breaks or other control characters")
        if not 0 < self.start_seconds < float("inf"):
            raise ConfigError("start_seconds must be a number above 0")
        check_globs(self.agents)
        if "*" not in self.agents and not self.may:
            raise ConfigError(
                "agents limits the rights in may, which is empty. To give an agent this server, "
                "list it in that agent's servers"
            )
        for pattern in self.grant:
            if not any(_covers(pattern, path) for path in (*CAPABILITIES, "tools")):
                choices = ", ".join((*CAPABILITIES[:6], "channels.*"))
                raise ConfigError(f"grant has {pattern!r}, which gives nothing. Use {choices}")

    @property
    def over_http(self) -> bool:
        return urlsplit(self.url or "").scheme in ("http", "https")

    @property
    def granted(self) -> frozenset[str]:
        return frozenset(
            path for path in CAPABILITIES if any(_covers(each, path) for each in self.grant)
        )
