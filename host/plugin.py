"""All that a plugin is built from. Webhooks, schedules, approvals and MCP use these same names.

A plugin is a function from a `PluginContext` to its `Parts`. It changes nothing, and starts
nothing: the host puts the parts in their places. `docs/plugins.md` shows how to write one.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from tarry.actors.agent.system_prompt import ChangingText
from tarry.actors.agent.toolbox import Toolbox, lasting_name, matches
from tarry.actors.alerts import Alerts
from tarry.actors.events import Events
from tarry.actors.host_mode.control import ModeControl
from tarry.actors.host_mode.gate import LiveTurn
from tarry.actors.intake import Intake, subject_name
from tarry.actors.mailbox import ReplyTo, Signal
from tarry.actors.outbox import slack as slack_markup
from tarry.actors.outbox.actor import Outbox
from tarry.actors.outbox.parts import next_part
from tarry.actors.ports import (
    ChannelSink,
    ChatSink,
    Invocation,
    Middleware,
    PostError,
    Renderer,
    Tool,
    ToolOutput,
    ToolServer,
    ToolSpec,
    TurnListener,
    TurnPhase,
)
from tarry.actors.presence import Presence
from tarry.actors.reader import Reader
from tarry.actors.runtime.jobs import Job, StartJob
from tarry.actors.runtime.nurseries import root_cause, until
from tarry.actors.runtime.retry import backoff_seconds, retrying
from tarry.actors.service import Service, StopRequest
from tarry.actors.signals import CLOCK_SECONDS, Signals
from tarry.actors.writer import Writer
from tarry.commands.command import Caller, Command, WithStatus, documented
from tarry.commands.table import CommandTable
from tarry.config.load import read_loaded_table
from tarry.messages.access import Grant
from tarry.messages.config import Config
from tarry.messages.errors import NotDurableError
from tarry.messages.history import Channel
from tarry.messages.secrets import Secrets
from tarry.messages.writes import Draft, Receipt
from tarry.posting import new_http_client, parse_retry_after
from tarry.tools.python import function_tool

__all__ = [
    "CLOCK_SECONDS",
    "Alerts",
    "Caller",
    "ChangingText",
    "Channel",
    "ChannelSink",
    "ChatSink",
    "Command",
    "CommandTable",
    "Events",
    "Finding",
    "Grant",
    "Hook",
    "Intake",
    "Invocation",
    "Job",
    "Middleware",
    "ModeControl",
    "Outbox",
    "Parts",
    "Plugin",
    "PluginContext",
    "PostError",
    "Presence",
    "ReadBody",
    "Reader",
    "Renderer",
    "ReplyTo",
    "Service",
    "Signal",
    "Signals",
    "StartJob",
    "StopRequest",
    "Tool",
    "ToolOutput",
    "ToolServer",
    "ToolSpec",
    "Toolbox",
    "TurnListener",
    "TurnPhase",
    "WithStatus",
    "Writer",
    "backoff_seconds",
    "documented",
    "function_tool",
    "lasting_name",
    "matches",
    "new_http_client",
    "next_part",
    "parse_retry_after",
    "retrying",
    "root_cause",
    "slack_markup",
    "subject_name",
    "until",
]

T = TypeVar("T")

ReadBody = Callable[[int], Awaitable[bytes]]  # Past that many bytes, it raises `TooLargeError`.
# A hook answers `POST /hooks/NAME` with JSON, or with a `WithStatus`. It is given the headers, with
# their names in lower case. The host's token is not asked for, so it must check the sender.
Hook = Callable[[Mapping[str, str], ReadBody], Awaitable[object]]


@attrs.frozen
class Finding:
    """What `tarry check` is to say: a sentence or two that name the line of config to change."""

    text: str
    is_problem: bool = True  # A problem fails the check. Anything else is shown as a note.


@attrs.frozen(kw_only=True)
class Parts:
    """What a plugin adds to a host. Every part is optional."""

    services: Sequence[Service] = ()
    # The keys of `tools`, `tool_servers` and `instructions` are the names of agents.
    tools: Mapping[str, Sequence[Tool]] = attrs.Factory(dict)
    tool_servers: Mapping[str, Sequence[ToolServer]] = attrs.Factory(dict)
    instructions: Mapping[str, str | ChangingText] = attrs.Factory(dict)  # It follows the prompt.
    middleware: Sequence[Middleware] = ()  # Every call of every agent passes through these.
    # The keys of `sinks` and `renderers` are the `server` of their channels and notices.
    sinks: Mapping[str, ChannelSink | ChatSink] = attrs.Factory(dict)
    renderers: Mapping[str, Renderer] = attrs.Factory(dict)
    turn_listeners: Sequence[TurnListener] = ()
    commands: Sequence[Command] = ()
    routes: Mapping[str, Hook] = attrs.Factory(dict)  # The key is the NAME in `/hooks/NAME`.
    api: object = None  # Programs find it as `host.features.NAME`.
    # `validate` is called once all the parts are in place, and raises `ConfigError`. `check` is
    # called only by `tarry check`, and may use the network.
    validate: Callable[[], object] | None = None
    check: Callable[[], Awaitable[Sequence[Finding]]] | None = None


@attrs.frozen(kw_only=True)
class PluginContext:
    """What a host lends a plugin. The plugin should hand each of its objects only what it uses."""

    name: str
    options: Mapping[str, Any]  # This is its `[plugins.NAME]` table.
    config: Config
    now: Callable[[], float]
    run_id: str  # No other run of any host has this id.
    shared: bool  # Other hosts use the same store.
    start_job: StartJob
    intake: Intake
    writer: Writer
    reader: Reader
    signals: Signals
    alerts: Alerts
    events: Events
    mode: ModeControl
    outbox: Outbox
    secrets: Secrets
    toolboxes: Mapping[str, Toolbox]  # Each agent's is here once every plugin has returned.
    commands: CommandTable  # So are the host's commands.
    turns: Mapping[str, LiveTurn]  # These run on this host now. The key is the address.

    def read_options(self, cls: type[T]) -> T:
        """Make an attrs class of the plugin's table. Raises `ConfigError`, which names the key."""
        return read_loaded_table(self.options, cls, where=f"plugins.{self.name}")

    async def send(self, address: str, draft: Draft, *, channel: str | None = None) -> Receipt:
        """Write to an agent, with the source `plugin:NAME`, and return once that is on disk.

        With a `channel`, the reply goes to the sink that has the plugin's name. Raises
        `NotDurableError`, or `HostStoppedError` if the host is stopping.
        """
        self.intake.check_open()
        origin = None if channel is None else self.intake.channel(self.name, channel)
        write = self.intake.from_draft(address, draft, source=f"plugin:{self.name}", channel=origin)
        receipt = await self.writer.submit(write).wait()
        if not receipt.durable:
            raise NotDurableError(receipt)
        return receipt


Plugin = Callable[[PluginContext], Parts]
