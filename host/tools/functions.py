"""Loading a user's function, and reading from it all that the host must know to call it."""

import importlib
import inspect
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import attrs
import msgspec

from tarry.actors.ports import Invocation, ToolSpec
from tarry.messages.errors import ConfigError, InvalidInputError


@attrs.frozen(kw_only=True)
class Function:
    """A user's function, ready to be called in this process."""

    spec: ToolSpec
    idempotent: bool
    runs_on: Literal["thread", "trio", "asyncio"]
    # It checks the arguments, and gives the call to make. It raises `InvalidInputError`.
    bind: Callable[[Invocation], Callable[[], Any]]
    doubts: tuple[str, ...] = ()  # `tarry check` gives these reasons why calls would fail.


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


def inspect_function(function: Any) -> Function:
    """Raises `ConfigError` if `function` cannot be a tool."""
    named = function.func if isinstance(function, partial) else function
    name = getattr(named, "__name__", type(named).__name__)
    try:
        arguments_type, injected = _arguments_type(function)
        spec = ToolSpec(name, inspect.getdoc(named) or "", _schema(arguments_type))
    except (TypeError, NameError, ValueError) as error:
        raise ConfigError(f"the tool {name!r} has no schema: {error}") from error
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))

    def bind(invocation: Invocation) -> Callable[[], Any]:
        try:
            checked = msgspec.convert(invocation.call.arguments, arguments_type)
        except msgspec.ValidationError as error:
            raise InvalidInputError(str(error)) from None
        given = msgspec.structs.asdict(checked) | dict.fromkeys(injected, invocation)
        return partial(function, **given)

    on_asyncio = getattr(named, "tarry_on_asyncio", False)
    return Function(
        spec=spec,
        idempotent=getattr(named, "tarry_idempotent", False),
        runs_on="asyncio" if on_asyncio else "trio" if is_async else "thread",
        bind=bind,
    )
