"""Checking what a plugin returns, so that a mistake stops the host's start and not a later turn."""

import inspect
import re
from collections.abc import Callable, Collection, Mapping

from tarry.plugin import ChannelSink, ChatSink, Command, Parts, Service, Tool


def _is_list_of(fits: Callable[[object], bool], value: object) -> bool:
    return isinstance(value, list | tuple) and all(map(fits, value))


def _is_dict_of(fits: Callable[[object], bool], value: object) -> bool:
    return isinstance(value, Mapping) and all(map(fits, value.values()))


def _is_plain_function(value: object) -> bool:
    return callable(value) and not inspect.iscoroutinefunction(value)


def _is_tool_list(value: object) -> bool:
    return _is_list_of(lambda tool: isinstance(tool, Tool), value)


def _is_sink(value: object) -> bool:
    if isinstance(value, ChatSink):
        return inspect.iscoroutinefunction(value.send)
    return isinstance(value, ChannelSink) and inspect.iscoroutinefunction(value.publish)


def find_mistake(parts: object, agents: Collection[str]) -> str | None:
    """The first mistake, as words that follow the plugin's name."""
    if not isinstance(parts, Parts):
        return f"must return Parts, not {type(parts).__name__}"
    is_async = inspect.iscoroutinefunction
    rules = {
        "services as a list of Service": _is_list_of(
            lambda each: isinstance(each, Service), parts.services
        ),
        "commands as a list of Command": _is_list_of(
            lambda each: isinstance(each, Command), parts.commands
        ),
        "tools as a dict from an agent's name to a list of Tool (see function_tool)": _is_dict_of(
            _is_tool_list, parts.tools
        ),
        "middleware as a list of functions that are not async": _is_list_of(
            _is_plain_function, parts.middleware
        ),
        "turn_listeners as a list of functions that are not async": _is_list_of(
            _is_plain_function, parts.turn_listeners
        ),
        "sinks as a dict of ChannelSink, each with an async function": _is_dict_of(
            _is_sink, parts.sinks
        ),
        "routes as a dict of async functions": _is_dict_of(is_async, parts.routes),
    }
    if broken := next((rule for rule, holds in rules.items() if not holds), None):
        return f"must give {broken}"
    if unknown := {*parts.tools, *parts.tool_servers} - {*agents}:
        return f"has tools for {min(unknown)!r}, which is no agent"
    if name := next((name for name in parts.routes if not re.fullmatch(r"[^/]+", name)), None):
        return f"has the route {name!r}, and a route's key is only the NAME in /hooks/NAME"
    return None
