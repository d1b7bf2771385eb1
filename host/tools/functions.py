"""Loading a user's function, and reading from it all that the host must know to call it."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import attrs

from tarry.actors.ports import Invocation, ToolSpec
from tarry.messages.errors import ConfigError, InvalidInputError
from tarry.messages.text import clean, clean_json
from tarry.tools.arguments import read_arguments
from tarry.tools.callables import is_async, layers, partials, wraps_async
from tarry.tools.loading import import_named
from tarry.tools.marks import SchemaTool
from tarry.tools.parameters import NotAToolError

_Bind = Callable[[Invocation], Callable[[], Any]]
# A framework's tool object is known by these attributes.
_FRAMEWORKS = {
    "the OpenAI Agents SDK": ("params_json_schema", "on_invoke_tool"),
    "LangChain": ("args_schema", "invoke", "ainvoke"),
}


@attrs.frozen(kw_only=True)
class Function:
    """A user's function, ready to be called in this process."""

    spec: ToolSpec
    idempotent: bool
    is_background: bool
    runs_on: Literal["thread", "trio", "asyncio"]
    # It checks the arguments, and gives the call to make. It raises `InvalidInputError`.
    bind: Callable[[Invocation], Callable[[], Any]]
    on_trio: object  # This is the user's own object, if some of it is awaited on trio.

    def find_doubts(self) -> tuple[str, ...]:
        """Reasons why calls would fail. Only `tarry check` asks, since reading source is slow."""
        from tarry.tools.doubts import asyncio_doubts

        return () if self.on_trio is None else asyncio_doubts(self.spec.name, self.on_trio)


def load_function(reference: str, folder: Path) -> Callable[..., Any] | SchemaTool:
    """Import "module:function", looking in `folder` first. Raises `ConfigError`."""
    return _callable_or_schema_tool(import_named(reference, folder), reference)


def _callable_or_schema_tool(given: object, name: str) -> Callable[..., Any] | SchemaTool:
    if isinstance(given, SchemaTool):
        return given
    makers = [it for it, signs in _FRAMEWORKS.items() if all(hasattr(given, s) for s in signs)]
    if callable(given) and not makers:
        return given
    if makers or (hasattr(given, "name") and hasattr(given, "description")):
        raise ConfigError(
            f"the tool {name!r} was made for {makers[0] if makers else 'another framework'}. Wrap "
            "it in tarry.SchemaTool(name, schema, function), as docs/tool-types.md shows"
        )
    raise ConfigError(f"the tool {name!r} is not a function")


def inspect_function(function: Any) -> Function:
    """Read a function or a `SchemaTool`. Raises `ConfigError` if it cannot be a tool."""
    *_, named = partials(function)
    name = getattr(named, "__name__", type(named).__name__)
    given = _callable_or_schema_tool(function, getattr(named, "name", name))
    try:
        if isinstance(given, SchemaTool):
            name = given.name
            spec, bind = _read_schema_tool(given)
            return _function(given.function, spec, bind, idempotent=given.idempotent)
        docstring = inspect.getdoc(named) or ""
        arguments = read_arguments(given, docstring)
        return _function(
            given,
            ToolSpec(name, clean(docstring), clean_json(arguments.schema)),
            lambda invocation: partial(given, **arguments.keywords(invocation)),
            idempotent=False,
        )
    except NotAToolError as error:
        raise ConfigError(f"the tool {name!r} cannot be used: {error}") from error


def _read_schema_tool(tool: SchemaTool) -> tuple[ToolSpec, _Bind]:
    from tarry.tools.schema_arguments import checked_schema, checker

    if not (isinstance(tool.name, str) and tool.name and isinstance(tool.description, str)):
        raise NotAToolError("its name and its description must be text, and it must have a name")
    try:
        inspect.signature(tool.function, follow_wrapped=False).bind({})
    except ValueError:
        pass  # Some built-in functions have no signature to check.
    except TypeError:
        raise NotAToolError(
            "its function must be a callable that takes the arguments as one dictionary"
        ) from None
    schema = checked_schema(tool.schema)
    check = checker(schema)

    def bind(invocation: Invocation) -> Callable[[], Any]:
        check(invocation.call.arguments)
        # The function gets a copy, since the history keeps the call as the model made it.
        return partial(tool.function, clean_json(invocation.call.arguments))

    return ToolSpec(tool.name, tool.description, schema), bind


def _function(function: Any, spec: ToolSpec, bind: _Bind, *, idempotent: bool) -> Function:
    def is_marked(mark: str) -> bool:
        return any(getattr(layer, mark, False) is True for layer in layers(function))

    def bind_or_refuse(invocation: Invocation) -> Callable[[], Any]:
        try:
            return bind(invocation)
        except InvalidInputError:
            raise
        except Exception as error:  # A validator that the user wrote may raise anything.
            raise InvalidInputError(f"{type(error).__name__}: {error}") from error

    on_asyncio, awaits = is_marked("tarry_on_asyncio"), wraps_async(function)
    if on_asyncio and not awaits:
        raise NotAToolError(
            "it has @tarry.on_asyncio, but is not async. Remove the mark, or use `async def`"
        )
    return Function(
        spec=spec,
        idempotent=idempotent or is_marked("tarry_idempotent"),
        is_background=is_marked("tarry_background"),
        runs_on="asyncio" if on_asyncio else "trio" if is_async(function) else "thread",
        bind=bind_or_refuse,
        on_trio=function if awaits and not on_asyncio else None,
    )
