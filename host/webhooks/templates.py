"""Compiles a webhook's filter and templates, which run in Jinja's sandbox."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jinja2
from jinja2.meta import find_undeclared_variables
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tarry.messages import json
from tarry.messages.errors import ConfigError

VARIABLES = ("body", "headers", "event")
Template = Callable[[Mapping[str, Any]], Any]


class _PayloadEnvironment(ImmutableSandboxedEnvironment):
    """A sandbox where `body.items` is the payload's field, if it has one, and not the method."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


class _EmptyField(jinja2.Undefined):
    """A field that is null or blank. It compares as its value does, and printing it fails."""

    __slots__ = ("_value",)

    def __init__(self, name: object, value: str | None) -> None:
        super().__init__(f"the field {name!r} is {'null' if value is None else 'blank'}")
        self._value = value

    def __str__(self) -> str:
        raise jinja2.UndefinedError(self._undefined_message)

    def __eq__(self, other: object) -> bool:
        return self._value == _value_of(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._value)


def _value_of(value: object) -> object:
    return value._value if isinstance(value, _EmptyField) else value


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


class _NamingEnvironment(_PayloadEnvironment):
    """The sandbox for a template that gives an address, a coalescing key or a delivery's id.

    With an empty field, `chat-{{ body.id }}` would give unrelated deliveries one name. So such a
    field is an error, as a missing one is, unless the template says what to use in its place.
    """

    def __init__(self) -> None:
        super().__init__(undefined=jinja2.StrictUndefined, finalize=_show_name)
        tests: dict[str, Any] = self.tests
        for name in ("defined", "undefined", "none", "string"):
            tests[name] = partial(_test_value, tests[name])

    def getattr(self, obj: Any, attribute: str) -> Any:
        value = super().getattr(obj, attribute)
        return _EmptyField(attribute, value) if _is_empty(value) else value

    def getitem(self, obj: Any, argument: Any) -> Any:
        value: Any = super().getitem(obj, argument)
        return _EmptyField(argument, value) if _is_empty(value) else value


def _test_value(test: Callable[..., bool], value: object) -> bool:
    return test(_value_of(value))


def _show_name(value: object) -> object:
    if value is None:
        raise jinja2.UndefinedError("it would print null")
    return _show(value)


def _show(value: object) -> object:
    """Print lists, objects and booleans as JSON, and null as nothing."""
    if callable(value) and not isinstance(value, jinja2.Undefined):
        raise jinja2.UndefinedError(f"there is no field {getattr(value, '__name__', '')!r}")
    if isinstance(value, dict | list | bool):
        return json.to_text(value)
    return "" if value is None else value


_TEMPLATES = _PayloadEnvironment(undefined=jinja2.StrictUndefined, finalize=_show)
_NAMES = _NamingEnvironment()
_FILTERS = _PayloadEnvironment()  # Here a missing field is merely false.


def _optional_name(source: str) -> Template:
    """Compile a key or an id. One that comes out wholly blank counts as unset, not as an error."""
    strict, lenient = _NAMES.from_string(source).render, _TEMPLATES.from_string(source).render

    def render(variables: Mapping[str, Any]) -> str:
        try:
            return strict(variables)
        except Exception:
            if lenient(variables).strip():
                raise
            return ""

    return render


def compile_template(webhook: str, key: str, source: str) -> Template:
    """Compile the template under `key` in a webhook's config, or raise `ConfigError`."""
    where = f"webhooks.{webhook}.{key}"
    try:
        if key in ("filter", "urgent"):
            source = source.strip().removeprefix("{{").removesuffix("}}")
            template: Template = _FILTERS.compile_expression(source)
            source = f"{{{{ {source} }}}}"
        elif key == "text":
            template = _TEMPLATES.from_string(source).render
        elif key == "address":
            template = _NAMES.from_string(source).render
        else:
            template = _optional_name(source)
        unknown = find_undeclared_variables(_TEMPLATES.parse(source)) - set(VARIABLES)
    except jinja2.TemplateSyntaxError as error:
        raise ConfigError(f"{where}, line {error.lineno}: {error.message}") from None
    if unknown:
        known = ", ".join(VARIABLES)
        raise ConfigError(f"{where} uses {min(unknown)!r}, and the variables are: {known}")
    return template
