"""The config, as `tarry.toml` gives it or as code builds it."""

import difflib
import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from tarry.messages.access import OWNER
from tarry.messages.config.agent import AgentConfig
from tarry.messages.config.chat import ChatConfig, room_named
from tarry.messages.config.server import ServerConfig
from tarry.messages.config.token import TokenConfig
from tarry.messages.config.triggers import ScheduleConfig, WebhookConfig
from tarry.messages.config.type_check import check_types, to_path
from tarry.messages.errors import ConfigError
from tarry.messages.limits import MIB
from tarry.messages.writes import agent_of

__all__ = [
    "AgentConfig",
    "ChatConfig",
    "Config",
    "HostConfig",
    "ScheduleConfig",
    "ServerConfig",
    "TokenConfig",
    "WebhookConfig",
]

_MOST_TOOL_WORKERS = 64


def split_listen(listen: str) -> tuple[str, int]:
    """The host and port of "127.0.0.1:8765" or "[::1]:8765"."""
    host, _, port = listen.rpartition(":")
    if not host or not port.isdecimal() or len(port) > 5 or int(port) > 65_535:
        raise ValueError(f'must be a host and a port, as in "127.0.0.1:8765", not {listen!r}')
    return host.strip("[]"), int(port)


def _check_known(where: str, kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        near = difflib.get_close_matches(name, known, 1)
        hint = f"Did you mean {near[0]}?" if near else f"Add [{kind}s.{name}]."
        raise ConfigError(f"{where} names the {kind} {name!r}, which is not in the config. {hint}")


@attrs.frozen(kw_only=True, field_transformer=check_types)
class HostConfig:
    """The table `[host]`: where the host keeps its data, where it listens, and its own limits."""

    data_dir: Path = attrs.field(default=Path(".tarry"), converter=to_path)
    listen: str = "127.0.0.1:8765"
    hooks_listen: str | None = None
    store: str | None = attrs.field(default=None, repr=False)
    recovery_file: bool = True
    queue_cap_bytes: int = 256 * MIB
    alert_webhook: str | None = attrs.field(default=None, repr=False)
    stop_seconds: float = 20.0  # How long turns get to reach a stored step at shutdown.
    daily_tokens: int | None = None
    daily_usd: float | None = None
    # How many worker processes run the tools of each module. A module that is left out has one.
    tool_workers: Mapping[str, int] = attrs.Factory(dict)

    def __attrs_post_init__(self) -> None:
        for key in ("listen", "hooks_listen"):
            try:
                if (listen := getattr(self, key)) is not None:
                    split_listen(listen)
            except ValueError as error:
                raise ConfigError(f"{key} {error}") from None
        if self.listen == self.hooks_listen and split_listen(self.listen)[1]:
            raise ConfigError("hooks_listen must differ from listen. Leave it out to use one port")
        if not str(self.data_dir).isprintable():
            raise ConfigError("data_dir holds a control character. Write its path with / for \\")
        if self.store is not None and not self.store.startswith(("postgresql://", "postgres://")):
            raise ConfigError("store must be a postgresql:// URL. Leave it out for SQLite")
        target = self.alert_webhook
        if target and not (target.startswith(("http://", "https://")) or room_named(target)):
            raise ConfigError('alert_webhook must be an http:// or https:// URL, or "CHAT:ROOM_ID"')
        if self.queue_cap_bytes <= 0:
            raise ConfigError("queue_cap_bytes must be above 0")
        for key in ("stop_seconds", "daily_tokens", "daily_usd"):
            if not 0 <= (getattr(self, key) or 0) < math.inf:
                raise ConfigError(f"{key} must be a number, 0 or more")
        for module, count in self.tool_workers.items():
            if not 1 <= count <= _MOST_TOOL_WORKERS:
                raise ConfigError(f"tool_workers.{module} must be from 1 to {_MOST_TOOL_WORKERS}")


@attrs.frozen(kw_only=True, field_transformer=check_types)
class Config:
    """A whole config. Making one checks that each agent and server that it refers to exists."""

    host: HostConfig = attrs.Factory(HostConfig)
    agents: Mapping[str, AgentConfig] = attrs.Factory(dict)
    servers: Mapping[str, ServerConfig] = attrs.Factory(dict)
    webhooks: Mapping[str, WebhookConfig] = attrs.Factory(dict)
    schedules: Mapping[str, ScheduleConfig] = attrs.Factory(dict)
    chats: Mapping[str, ChatConfig] = attrs.Factory(dict)
    tokens: Mapping[str, TokenConfig] = attrs.Factory(dict)
    # The options of each installed plugin that is to run. They may hold secrets.
    plugins: Mapping[str, Mapping[str, Any]] = attrs.field(factory=dict, repr=False)
    # Relative paths and the modules of tools are looked up in this folder.
    folder: Path = attrs.field(default=Path(), converter=to_path)

    def __attrs_post_init__(self) -> None:
        for name, agent in self.agents.items():
            if not name or ":" in name or not name.isprintable():
                raise ConfigError(f"the agent name {name!r} must be printable, and have no colon")
            for server in agent.servers:
                _check_known(f"agents.{name}.servers", "server", server, self.servers)
        for table in ("webhooks", "schedules", "chats"):
            for name, trigger in getattr(self, table).items():
                _check_known(f"{table}.{name}.agent", "agent", agent_of(trigger.agent), self.agents)
        self._check_tool_workers()
        self._check_rooms()
        self._check_tokens()

    def _check_tokens(self) -> None:
        names_by_secret: dict[str, str] = {}
        for name, token in self.tokens.items():
            if not re.fullmatch(r"[\w.@-]{1,64}", name):
                rule = "up to 64 letters, digits, dots, hyphens, underscores and @"
                raise ConfigError(f"tokens: the name {name!r} must be made of {rule}")
            if name.lower() == OWNER.name:
                raise ConfigError(
                    f"tokens.{name}: records give that name to the host's own token. Choose another"
                )
            if (first := names_by_secret.setdefault(token.secret, name)) != name:
                raise ConfigError(
                    f"tokens.{first} and tokens.{name} have the same secret. Give each its own"
                )

    def _check_rooms(self) -> None:
        for name in self.chats:
            if not re.fullmatch(r"[\w.-]{1,64}", name):
                rule = "up to 64 letters, digits, dots, hyphens and underscores"
                raise ConfigError(f"chats: the name {name!r} must be made of {rule}")
        for where, target in self.post_targets.items():
            if room := room_named(target or ""):
                _check_known(where, "chat", room.server.removeprefix("chat:"), self.chats)
            elif target is not None and where.endswith(".reply_to"):
                raise ConfigError(f'{where} must name a room, as in "CHAT:ROOM_ID"')

    def _check_tool_workers(self) -> None:
        tools = [tool for agent in self.agents.values() for tool in agent.tools]
        modules = {tool.partition(":")[0] for tool in tools if isinstance(tool, str)}
        for module in self.host.tool_workers:
            if module not in modules:
                near = difflib.get_close_matches(module, modules, 1)
                hint = f" Did you mean {near[0]}?" if near else ""
                raise ConfigError(
                    f"host.tool_workers names the module {module!r}, and no agent has a tool "
                    f'"{module}:FUNCTION".{hint}'
                )

    @property
    def post_targets(self) -> dict[str, str | None]:
        """Each key that may name a room, with its value."""
        targets = {"host.alert_webhook": self.host.alert_webhook}
        targets |= {f"agents.{name}.page_to": each.page_to for name, each in self.agents.items()}
        for table in ("webhooks", "schedules"):
            for name, trigger in getattr(self, table).items():
                targets[f"{table}.{name}.reply_to"] = trigger.reply_to
        return targets

    def posts_to_chats(self, agent: str) -> bool:
        triggers: list[WebhookConfig | ScheduleConfig] = [
            *self.webhooks.values(),
            *self.schedules.values(),
        ]
        in_rooms = [agent_of(each.agent) for each in triggers if each.reply_to]
        return agent in in_rooms or any(chat.agent == agent for chat in self.chats.values())

    @property
    def trusted_tools(self) -> dict[str, Sequence[str] | None]:
        """Each source that may have `trusted_tools`, by the name that its writes carry."""
        return {
            **{f"webhook:{name}": each.trusted_tools for name, each in self.webhooks.items()},
            **{f"server:{name}": each.trusted_tools for name, each in self.servers.items()},
            **{f"chat:{name}": each.trusted_tools for name, each in self.chats.items()},
            **{f"token:{name}": each.trusted_tools for name, each in self.tokens.items()},
        }

    @property
    def data_dir(self) -> Path:
        return self.folder / os.path.expanduser(self.host.data_dir)
