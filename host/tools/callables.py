"""Seeing through partials, decorators and callable objects to the function that a user wrote."""

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any


def partials(function: Any) -> Iterator[Any]:
    """`function`, and then what each partial application in it applies."""
    yield function
    while isinstance(function, partial):
        function = function.func
        yield function


def layers(function: Any) -> list[Any]:
    """All that a call of `function` passes through, short of what a decorator has wrapped."""
    *outer, inner = partials(function)
    if inspect.isroutine(inner) or inspect.isclass(inner):
        return [*outer, inner]
    return [*outer, inner, inner.__call__]


def is_async(function: Any) -> bool:
    return any(
        inspect.iscoroutinefunction(layer) or inspect.isasyncgenfunction(layer)
        for layer in layers(function)
    )


def wraps_async(function: Any) -> bool:
    """Whether `function` is async, or is a plain decorator around a function that is."""
    return is_async(function) or any(is_async(inspect.unwrap(each)) for each in layers(function))
