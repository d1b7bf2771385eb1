"""The commands of one host, and the rules that keep a plugin's from clashing with others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs

from tarry.commands.actions import ActionLog
from tarry.commands.command import PATH_PARAMETER, Command
from tarry.messages.errors import ConfigError, InvalidInputError

# These first words are Tarry's, so that a later version can add commands and break no plugin.
RESERVED_NAMES = frozenset({"action", "agent", "host", "message", "reply", "spend"})
RESERVED_PATHS = frozenset(
    {"actions", "agents", "commands", "events", "health", "hooks", "hostmode", "metrics"}
    | {"quiesce", "replies", "restart", "resume", "spend", "status", "trace", "v1", "ws"}
)


class CommandTable:
    """Finds a command by its name. It keeps their order, in which HTTP tries their routes."""

    def __init__(self, commands: Iterable[Command] = (), actions: ActionLog | None = None) -> None:
        self._by_name = {each.name: attrs.evolve(each, actions=actions) for each in commands}

    def extend(self, other: "CommandTable") -> None:
        """This is for a table that had to be made before its commands were."""
        self._by_name |= other._by_name

    def __iter__(self) -> Iterator[Command]:
        return iter(self._by_name.values())

    def find(self, name: str) -> Command:
        if name not in self._by_name:
            known = ", ".join(self._by_name)
            raise InvalidInputError(f"There is no command {name!r}. The commands are: {known}.")
        return self._by_name[name]


def checked(by_plugin: Mapping[str, Sequence[Command]]) -> list[Command]:
    """The commands of all plugins. Raises `ConfigError` for one that clashes or is malformed.

    The first word of a path belongs to one plugin, so that no route can hide another plugin's.
    """
    owners: dict[str, str] = {}
    for plugin, commands in by_plugin.items():
        for command in commands:
            try:
                command.check()
                _claim(command, plugin, owners)
            except ConfigError as error:
                raise ConfigError(f"plugins.{plugin}: {error}") from None
    return [command for commands in by_plugin.values() for command in commands]


def _claim(command: Command, plugin: str, owners: dict[str, str]) -> None:
    first_name, first_path = command.name.split(".")[0], command.path.split("/")[1]
    if first_name in RESERVED_NAMES:
        raise ConfigError(f"the commands that start with {first_name!r} are Tarry's own")
    claims = [f"the command {command.name!r}"]
    if command.route:
        if first_path in RESERVED_PATHS:
            raise ConfigError(f"the paths that start with /{first_path} are Tarry's own")
        if (owner := owners.setdefault(first_path, plugin)) != plugin:
            raise ConfigError(f"the plugin {owner!r} has paths that start with /{first_path} too")
        claims.append(f"the route {PATH_PARAMETER.sub('{…}', command.route)}")
    for claim in claims:
        if claim in owners:
            raise ConfigError(f"the plugin {owners[claim]!r} has {claim} already")
        owners[claim] = plugin
