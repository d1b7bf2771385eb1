"""From TOML to a `Config`. The annotations of the config classes say what each key takes.

cattrs walks the tables and lists, finds unknown and missing keys, and tracks where a mistake is.
Its own hooks would read "false" as true, so each value first goes through the strict `_structure`.
"""

import difflib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from os import PathLike
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

import attrs
import cattrs
from cattrs import cols, gen

from tarry.config.file import expand, read_toml
from tarry.messages.config import Config
from tarry.messages.config.type_check import options_of
from tarry.messages.errors import ConfigError

T = TypeVar("T")

_TYPE_NAMES = {str: "a string", bool: "true or false", int: "a whole number", float: "a number"}
_TYPE_NAMES |= {list: "a list", dict: "a table"}


class _UnexpectedTableError(ConfigError):
    """A table stands where another type is due."""


def load_config(path: str | PathLike[str] = "tarry.toml") -> Config:
    """Read and check a config. Raises `ConfigError`, which names the file and the key."""
    path = Path(path)
    table = read_toml(path)
    with naming(path):
        config = _read_table(table, Config, where="")
        if not config.agents:
            raise ConfigError('it has no agent. Add [agents.NAME] with model = "offline"')
    return attrs.evolve(config, folder=path.absolute().parent)


def load_webhook(path: Path, name: str) -> Config:
    """Read one webhook without its secret, and of the agents only their names.

    So no variable needs to be set but those in the webhook's other keys.
    """
    table = read_toml(path)
    webhooks, agents = table.get("webhooks", {}), table.get("agents", {})
    if isinstance(webhooks, dict):
        if name not in webhooks:
            known = ", ".join(webhooks) or "none"
            raise ConfigError(f"{path}: there is no webhook {name!r}. The webhooks are: {known}.")
        webhook = webhooks[name]
        # Every scheme takes this secret, since it is base64.
        webhooks = {name: webhook | {"secret": "none"} if isinstance(webhook, dict) else webhook}
    if isinstance(agents, dict):
        agents = {agent: {"model": "offline"} for agent in agents}
    with naming(path):
        return _read_table({"agents": agents, "webhooks": webhooks}, Config, where="")


def read_loaded_table(table: Mapping[str, Any], cls: type[T], *, where: str) -> T:
    """`_read_table` for a table of a `Config`, whose variables have been filled in already."""

    def as_written(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: as_written(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [as_written(each) for each in value]
        return value.replace("${", "$${") if isinstance(value, str) else value

    return _read_table(as_written(table), cls, where=where)


def _read_table(table: Mapping[str, Any], cls: type[T], *, where: str) -> T:
    """Make an attrs class of the table at the key `where`. Raises `ConfigError`."""
    try:
        return _converter.structure(table, cls)
    except cattrs.ClassValidationError as errors:
        raise ConfigError(_first_mistake(errors, where)) from None


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any `ConfigError` of the block."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _first_mistake(errors: Any, where: str) -> str:
    """Describe the first error in a tree of cattrs' errors. `where` is the key of its root."""
    prefix = f"{where}." if where else ""
    match errors.group_exceptions():
        case _, [cattrs.ForbiddenExtraKeysError(cl=cls, extra_fields=unknown)]:
            key, keys = min(unknown), list(attrs.fields_dict(cls))
            if cls is Config:  # Only code can give its folder.
                keys.remove("folder")
            near = difflib.get_close_matches(key.lower(), keys, 1)
            near += [each for each in keys if each.startswith(f"{key}_")]  # The key lacks its unit.
            hint = f"Did you mean {near[0]}?" if near else f"The keys here are: {', '.join(keys)}."
            return f"unknown key {prefix}{key}. {hint}"
        case _, [error]:  # The class has refused its values.
            return f"[{where}] {error}" if where else str(error)
        case [(KeyError(), note), *_], _:
            return f"[{where}] needs the key {note.name}"
        case [(error, note), *_], _:
            step = note.name if isinstance(note, cattrs.AttributeValidationNote) else note.index
    key = f"{where}[{step}]" if isinstance(step, int) else prefix + step
    if isinstance(error, ExceptionGroup):
        return _first_mistake(error, key)
    is_own_name = isinstance(note, cattrs.IterableValidationNote) and isinstance(step, str)
    if is_own_name and isinstance(error, _UnexpectedTableError):  # TOML reads `a.b` as a table `a`.
        return f'{key} {error}. Put a name that has a dot in quotes, as in "{step}.NAME"'
    return f"{key} {error}"


def _structure(value: Any, annotation: Any) -> Any:
    """Fill in a value's variables, and check that its TOML type is one that `annotation` takes."""
    if annotation is Hashable:  # The keys of a table stay as they are written.
        return value
    annotation = type(value) if annotation in (Any, object) else annotation
    options = [each for each in options_of(annotation) if each is not NoneType]
    filled = expand(value) if isinstance(value, str) else value
    if annotation is Path and isinstance(filled, str) and not filled.strip():
        raise ConfigError("must be a path, and is empty")
    for option in options:
        if _fits(filled, option):
            return _hook(option)(filled, option)
    wanted = " or ".join(filter(None, map(_describe, options))) or "a value given in code"
    # A value may be a secret, so a string is shown only against a fixed choice, and a number only
    # where no string is due.
    found = _TYPE_NAMES.get(type(value), "a date or time")
    if isinstance(value, bool) or (isinstance(value, int | float) and str not in options):
        found = str(value).lower()
    elif isinstance(value, str) and '"' in wanted:
        found = repr(value)
    elif isinstance(value, int | float) and str in options:
        found = "a number. Put it in quotes"
    mistake = _UnexpectedTableError if isinstance(value, dict) else ConfigError
    raise mistake(f"must be {wanted}, not {found}")


@cache
def _hook(annotation: Any) -> Any:
    """The function that builds a checked value. Those for tables and lists are cattrs'."""
    if attrs.has(annotation):
        return gen.make_dict_structure_fn(annotation, _converter, folder=gen.override(omit=True))
    item: Any = ([each for each in get_args(annotation) if each is not ...] or [Any])[-1]
    item = object if item is Any else item  # cattrs would skip `Any`, and leave variables unfilled.
    if _toml_type(annotation) is dict:
        return cols.mapping_structure_factory(Mapping[Hashable, item], _converter)
    if _toml_type(annotation) is list:
        return cols.homogenous_tuple_structure_factory(Sequence[item], _converter)
    return lambda value, _: annotation(value) if annotation in (Path, float) else value


def _fits(value: object, annotation: Any) -> bool:
    if get_origin(annotation) is Literal:
        return value in get_args(annotation)
    kind = _toml_type(annotation)
    return type(value) is kind or (kind is float and type(value) is int)


def _toml_type(annotation: Any) -> Any:
    origin = get_origin(annotation) or annotation
    if attrs.has(origin) or origin is Mapping:
        return dict
    return {Sequence: list, tuple: list, Path: str}.get(origin, origin)


def _describe(annotation: Any) -> str | None:
    """The type in TOML's words, or None for one that only code can give."""
    if get_origin(annotation) is Literal:
        return " or ".join(f'"{each}"' for each in get_args(annotation))
    return _TYPE_NAMES.get(_toml_type(annotation))


_converter = cattrs.Converter(forbid_extra_keys=True)
_converter.register_structure_hook_func(lambda _: True, _structure)
for _class in (str, int, float, Path):  # cattrs' hooks for these classes would come first.
    _converter.register_structure_hook(_class, _structure)
