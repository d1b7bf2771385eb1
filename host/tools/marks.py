"""What a user writes to say how a function is to be run as a tool."""

from collections.abc import Callable, Mapping
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, TypeVar, cast

import attrs

F = TypeVar("F", bound=Callable[..., Any])


def _marked(function: Any, mark: str) -> Any:
    if isinstance(function, SchemaTool):
        return attrs.evolve(function, function=_marked(function.function, mark))
    # A bound method shows the `__dict__` of its function, which every other instance shares.
    if isinstance(function, MethodType) or not isinstance(getattr(function, "__dict__", 0), dict):
        function = update_wrapper(partial(function), function)
    function.__dict__[mark] = True
    return function


def idempotent(function: F) -> F:
    """Declare that a tool may run again when a crash has left its outcome unknown.

    A function is marked and returned. A bound method is left alone, and a marked copy is returned.
    """
    return cast(F, _marked(function, "tarry_idempotent"))


def background(function: F) -> F:
    """Declare that a tool takes long. A call answers at once, and its result comes as a write.

    A function is marked and returned. A bound method is left alone, and a marked copy is returned.
    """
    return cast(F, _marked(function, "tarry_background"))


def on_asyncio(function: F) -> F:
    """Declare that an async tool needs asyncio. Calling it directly works as before.

    A function is marked and returned. A bound method is left alone, and a marked copy is returned.
    """
    return cast(F, _marked(function, "tarry_on_asyncio"))


@attrs.frozen(eq=False)
class SchemaTool:
    """A tool that brings its own JSON Schema, as one made for another framework does.

    `function` is given the model's arguments as one dictionary, once they fit the schema.
    """

    name: str
    schema: Mapping[str, Any]
    function: Callable[[dict[str, Any]], object]
    description: str = attrs.field(default="", kw_only=True)
    idempotent: bool = attrs.field(default=False, kw_only=True)
