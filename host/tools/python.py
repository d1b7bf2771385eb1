"""Plain and async Python functions as tools, with schemas from their annotations."""

import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import trio

from tarry.actors.ports import Invocation, Tool, ToolOutput, ToolSpec
from tarry.messages.errors import ConfigError
from tarry.messages.history import Image, Text
from tarry.messages.text import clean_json

Function = TypeVar("Function", bound=Callable[..., Any])


def idempotent(function: Function) -> Function:
    """Declare that a tool may run again when a crash has left its outcome unknown."""
    function.__dict__["tarry_idempotent"] = True
    return function


def load_function(reference: str, folder: Path) -> Callable[..., Any]:
    """Import "module:function", looking in `folder` first. Raises `ConfigError`."""
    module_name, _, name = reference.partition(":")
    if not module_name or not name:
        raise ConfigError(f'the tool {reference!r} is not of the form "module:function"')
    if (path := str(folder.resolve())) not in sys.path:
        sys.path.insert(0, path)
    try:
        function: Callable[..., Any] = getattr(importlib.import_module(module_name), name)
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
        raise ConfigError(f"the tool {reference!r} cannot be loaded: {problem}") from error
    if not callable(function):
        raise ConfigError(f"the tool {reference!r} is not a function")
    return function


def _arguments_type(function: Callable[..., Any]) -> tuple[type[msgspec.Struct], list[str]]:
    """A type for the model's arguments, and the names of parameters that get the `Invocation`."""
    fields: list[Any] = []
    injected = []
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"its parameter {name!r} cannot be passed by name")
        if isinstance(function, partial) and name in function.keywords:
            continue
        if hint is Invocation:
            injected.append(name)
            continue
        default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
        if isinstance(default, list | dict | set) and default:
            default = msgspec.field(default_factory=default.copy)
        fields.append((name, hint, default))
    arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
    return arguments, injected


def _schema(arguments: type[msgspec.Struct]) -> dict[str, Any]:
    definitions = msgspec.json.schema(arguments)["$defs"]
    schema: dict[str, Any] = definitions.pop("Arguments")
    del schema["title"]
    return schema | {"$defs": definitions} if definitions else schema


def _to_output(result: object) -> ToolOutput:
    if isinstance(result, ToolOutput):
        return result
    if isinstance(result, str):
        return ToolOutput.of(result)
    blocks: Sequence[Any] = result if isinstance(result, list | tuple) else [result]
    if blocks and all(isinstance(block, Text | Image) for block in blocks):
        return ToolOutput(tuple(blocks))
    plain = clean_json(msgspec.to_builtins(result, enc_hook=str))
    return ToolOutput.of(msgspec.json.encode(plain).decode())


def function_tool(function: Callable[..., Any]) -> Tool:
    """Make a tool of a function.

    An async one runs in the host's loop, and a plain one in a thread.
    """
    named = function.func if isinstance(function, partial) else function
    name = getattr(named, "__name__", type(named).__name__)
    try:
        arguments_type, injected = _arguments_type(function)
        spec = ToolSpec(name, inspect.getdoc(named) or "", _schema(arguments_type))
    except (TypeError, NameError, ValueError) as error:
        raise ConfigError(f"the tool {name!r} has no schema: {error}") from error
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    # Each tool has its own threads, so that a stuck tool starves no other.
    threads = trio.CapacityLimiter(256)

    async def run(invocation: Invocation) -> ToolOutput:
        try:
            checked = msgspec.convert(invocation.call.arguments, arguments_type)
        except msgspec.ValidationError as error:
            return ToolOutput.error(f"The tool did not run, as its arguments are wrong: {error}")
        given = msgspec.structs.asdict(checked) | dict.fromkeys(injected, invocation)
        call = partial(function, **given)
        if is_async:
            return _to_output(await call())
        # A plain wrapper of an async tool returns a coroutine, which trio would refuse as the
        # result of a thread. The tuple hides it from trio.
        (result,) = await trio.to_thread.run_sync(
            lambda: (call(),), abandon_on_cancel=True, limiter=threads
        )
        return _to_output(await result if inspect.isawaitable(result) else result)

    return Tool(spec, run, getattr(named, "tarry_idempotent", False), interruptible=is_async)
