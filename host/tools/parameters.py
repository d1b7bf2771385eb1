"""Reading a function's parameters from its signature and its docstring."""

import inspect
import re
import typing
from functools import partial
from types import SimpleNamespace
from typing import Any

import attrs

from tarry.tools.callables import layers, partials

NO_DEFAULT = inspect.Parameter.empty
_DESCRIBES_PARAMETERS = re.compile(
    r"^\s*([:@](param|arg|key)|(\w+ )?(Args|Arguments|Parameters|Params):?\s*$)", re.MULTILINE
)


class NotAToolError(Exception):
    """A function cannot be a tool. The message gives the cause and the cure, but not its name."""


@attrs.frozen
class Parameter:
    """One parameter of a tool, with its annotation evaluated."""

    name: str
    hint: Any
    default: Any

    def problem(self, text: str) -> NotAToolError:
        return NotAToolError(f"its parameter {self.name!r} {text}")

    def undefined(self, error: Exception) -> NotAToolError:
        return self.problem(_cannot_evaluate(error))


def _cannot_evaluate(error: Exception) -> str:
    return (
        f"has an annotation that cannot be evaluated ({error}). Define or import each name in it "
        "at the top of the module, and not under `if TYPE_CHECKING`"
    )


def _signature(function: Any) -> inspect.Signature:
    try:
        written = inspect.signature(function)
    except (TypeError, ValueError) as error:
        raise NotAToolError(f"it has no signature ({error}). Wrap it in a function") from error
    try:
        return inspect.signature(function, eval_str=True)
    except Exception as error:
        name = re.compile(rf"\b{re.escape(getattr(error, 'name', None) or '?')}\b")
        for each in written.parameters.values():
            if isinstance(each.annotation, str) and name.search(each.annotation):
                raise Parameter(each.name, Any, NO_DEFAULT).undefined(error) from error
        raise NotAToolError(f"it {_cannot_evaluate(error)}") from error


def read_parameters(function: Any) -> list[Parameter]:
    """The parameters that a call must fill. Raises `NotAToolError`."""
    bound = {
        name for each in partials(function) if isinstance(each, partial) for name in each.keywords
    }
    names = getattr(inspect.unwrap(layers(function)[-1]), "__globals__", {})
    parameters = []
    for name, written in _signature(function).parameters.items():
        hint = Any if written.annotation is written.empty else written.annotation
        parameter = Parameter(name, hint, written.default)
        if written.kind not in (written.POSITIONAL_OR_KEYWORD, written.KEYWORD_ONLY):
            raise parameter.problem(
                "cannot be passed by name. Give the function named parameters, "
                "or describe its arguments with tarry.SchemaTool"
            )
        if name in bound:
            continue
        try:  # This evaluates the names that are quoted inside a hint, as in `list["Order"]`.
            holder = SimpleNamespace(__annotations__={name: hint})
            hint = typing.get_type_hints(holder, names, include_extras=True)[name]
        except Exception as error:
            raise parameter.undefined(error) from error
        parameters.append(attrs.evolve(parameter, hint=hint))
    return parameters


def described_in(docstring: str) -> dict[str, str]:
    """What a docstring in the Google, NumPy or Sphinx style says of each parameter."""
    if not _DESCRIBES_PARAMETERS.search(docstring):
        return {}
    import docstring_parser

    try:
        # The parser removes the indentation of all lines but the first, so that one is left empty.
        described = docstring_parser.parse(f"\n{docstring}").params
    except Exception:  # The model still reads the whole docstring, as the tool's description.
        return {}
    return {
        name.strip(): " ".join(each.description.split())
        for each in described
        if each.description
        for name in each.arg_name.split(",")
    }
