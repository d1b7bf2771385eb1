"""Which plugins a host runs: Tarry's own, and those that its config or its program names."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from tarry.actors.pages.line import destination_of
from tarry.actors.pages.watchlist import Watchlist
from tarry.api.parts_check import find_mistake
from tarry.approvals.plugin import approvals
from tarry.mcp.plugin import servers
from tarry.messages.config import Config
from tarry.messages.errors import ConfigError, TarryError
from tarry.offloading.plugin import delegation, jobs
from tarry.plugin import Parts, Plugin, PluginContext
from tarry.remembering.plugin import memory, skills
from tarry.timers.plugin import reminders, schedules
from tarry.webhooks.plugin import webhooks

ENTRY_POINTS = "tarry.plugins"


def find_plugins(
    config: Config, given: Mapping[str, Plugin], watchlist: Watchlist
) -> dict[str, Plugin]:
    """Find the plugins, in the order in which their middleware applies. Raises `ConfigError`.

    An installed package runs only if the config names it, so installing one changes no host.
    """
    built_in: dict[str, Plugin] = {
        "servers": servers,
        "webhooks": partial(
            webhooks,
            send_page=watchlist.add,
            can_page=lambda address: bool(destination_of(config, address)),
        ),
        "chats": _chats,
        "schedules": schedules,
        "reminders": reminders,
        "jobs": jobs,
        "delegation": delegation,
        "memory": memory,
        "skills": skills,
    }
    names = list(dict.fromkeys([*config.plugins, *given]))
    if taken := next((name for name in names if name in (*built_in, "approvals", "outbox")), None):
        raise ConfigError(f"plugins.{taken}: that is the name of a part of Tarry itself")
    users = {name: given.get(name) or _load(name) for name in names}
    # Approval comes last, so that a call which waits for a person runs no other middleware's code.
    return {**built_in, **users, "approvals": approvals}


def make_parts(plugin: Plugin, context: PluginContext) -> Parts:
    """Call a plugin, and check what it returns. Raises `ConfigError`."""
    name = context.name
    with blaming(name):
        parts = plugin(context)
    if mistake := find_mistake(parts, context.config.agents):
        raise ConfigError(f"plugins.{name} {mistake}")
    return parts


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn any error of the block into a `ConfigError` that names the plugin."""
    try:
        yield
    except ConfigError:
        raise
    except TarryError as error:
        raise ConfigError(f"plugins.{name}: {error}") from error
    except Exception as error:
        raise ConfigError(f"plugins.{name} failed: {type(error).__name__}: {error}") from error


def _chats(context: PluginContext) -> Parts:
    """A host with no chat starts sooner for not importing their code."""
    if not context.config.chats:
        return Parts()
    from tarry.chats.plugin import chats

    return chats(context)


def _load(name: str) -> Plugin:
    from importlib.metadata import entry_points  # It is slow to import, and few hosts need it.

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        known = ", ".join(sorted(installed.names)) or "none"
        raise ConfigError(f"plugins.{name} is not installed. The installed plugins are: {known}.")
    try:
        plugin: Plugin = installed[name].load()
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise ConfigError(f"plugins.{name} cannot be loaded: {problem}") from error
    return plugin
