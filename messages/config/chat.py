"""The table `[chats.NAME]`, and the names of its rooms in other tables."""

import re
from collections.abc import Sequence
from typing import Literal

import attrs

from tarry.messages.config.type_check import check_types
from tarry.messages.errors import ConfigError
from tarry.messages.history import Channel

_PLATFORM_URLS = {"slack": "https://slack.com/api", "telegram": "https://api.telegram.org"}
_ROOM = re.compile(r"([\w.-]+):(?!//)(\S{1,255})")


def room_named(text: str) -> Channel | None:
    """The room that `CHAT:ROOM_ID` names. It is None for any other text, such as a URL."""
    found = _ROOM.fullmatch(text)
    return Channel(f"chat:{found[1]}", found[2]) if found and text.isprintable() else None


def _strip(secret: str | None) -> str | None:
    """A secret that was read from a file ends in a line break."""
    return secret.strip() if isinstance(secret, str) else secret


@attrs.frozen(kw_only=True, field_transformer=check_types)
class ChatConfig:
    """One bot on one platform, the agent behind it, and whom it hears."""

    platform: Literal["matrix", "slack", "telegram"]
    agent: str
    token: str = attrs.field(repr=False, converter=_strip)
    allow: Sequence[str]  # These and `approvers` are globs on the ids of people.
    approvers: Sequence[str] = ()
    url: str | None = attrs.field(default=None, repr=False)
    app_token: str | None = attrs.field(default=None, repr=False, converter=_strip)
    signing_secret: str | None = attrs.field(default=None, repr=False, converter=_strip)
    # An address that has read its messages runs only these tools without approval.
    trusted_tools: Sequence[str] | None = None

    def __attrs_post_init__(self) -> None:
        if not self.allow:
            raise ConfigError('allow must list whose messages count. Use ["*"] for everyone')
        if ":" in self.agent:
            raise ConfigError("agent must be an agent's name, as each thread gets its own address")
        for key in ("token", "app_token", "signing_secret"):
            secret = getattr(self, key)
            if secret is not None and not re.fullmatch(r"[!-~]+", secret):
                raise ConfigError(f"{key} must be one word of ASCII")
        if self.platform == "slack":
            if bool(self.app_token) == bool(self.signing_secret):
                raise ConfigError(
                    "Slack needs either app_token, for Socket Mode, or signing_secret, for the "
                    "Events API"
                )
        elif self.app_token or self.signing_secret:
            raise ConfigError("app_token and signing_secret are only for Slack")
        if not re.fullmatch(r"https?://[^\s/]\S*", self.api_url):
            raise ConfigError("url must be the server's, and start with http:// or https://")

    @property
    def api_url(self) -> str:
        return (self.url or _PLATFORM_URLS.get(self.platform, "")).rstrip("/")
