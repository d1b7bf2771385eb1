"""What a user writes to say how a function is to be run as a tool."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

F = TypeVar("F", bound=Callable[..., Any])


def idempotent(function: F) -> F:
    """Declare that a tool may run again when a crash has left its outcome unknown."""
    function.__dict__["tarry_idempotent"] = True
    return function


def on_asyncio(function: F) -> F:
    """Declare that an async tool needs asyncio. The function itself is not changed."""
    function.__dict__["tarry_on_asyncio"] = True
    return function


@attrs.frozen
class SchemaTool:
    """A tool that brings its own JSON Schema, as one made for another framework does.

    `function` is given the model's arguments as one dictionary, once they fit the schema.
    """

    name: str
    schema: Mapping[str, Any]
    function: Callable[[dict[str, Any]], object]
    description: str = attrs.field(default="", kw_only=True)
    idempotent: bool = attrs.field(default=False, kw_only=True)
