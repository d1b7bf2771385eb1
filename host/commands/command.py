"""A command: a name, an async function with typed parameters, and the right that it needs.

The function's signature is all that is known of its parameters and its result. Each way of
reaching a host checks its input against that signature, and the OpenAPI document describes it.
Each also comes through `Command.bind`, which checks the caller's grant and records an action.
"""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

import attrs
import msgspec
import trio

from tarry.commands.actions import ActionLog
from tarry.messages.access import OWNER, Grant, Right
from tarry.messages.codec import to_plain
from tarry.messages.errors import (
    ConfigError,
    InvalidInputError,
    StoreUnavailableError,
    UnknownAgentError,
)

T = TypeVar("T")

Later = Callable[[], Awaitable[T]]

_NAME = re.compile(r"[a-z][\w-]*(\.[\w-]+)*", re.ASCII)
_ROUTE = re.compile(r"(GET|POST|PUT|PATCH|DELETE) /[\w-]+(/([\w.-]+|\{\w+\}))*", re.ASCII)
PATH_PARAMETER = re.compile(r"\{(\w+)\}")
_RECORDED = ("approve", "manage", "operate")  # A command that needs one of these is an action.


class Params(msgspec.Struct, forbid_unknown_fields=True, rename="camel"):
    """The parameters of one call. A misspelt one is refused, since it would otherwise be lost."""


def convert(fields: Mapping[str, Any], cls: type[T]) -> T:
    """Numbers and flags may come as text, and "false" is false. A null is as good as absent."""
    try:
        given = {key: value for key, value in fields.items() if value is not None}
        return msgspec.convert(given, cls, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(str(error)) from None


def documented(description: str, **schema: Any) -> msgspec.Meta:
    """Describes a parameter in OpenAPI alone. Its handler checks it, and has the clearer error."""
    return msgspec.Meta(description=description, extra_json_schema=schema)


def _is_list(kind: msgspec.inspect.Type) -> bool:
    if isinstance(kind, msgspec.inspect.Metadata):
        return _is_list(kind.type)
    if isinstance(kind, msgspec.inspect.UnionType):
        return any(map(_is_list, kind.types))
    return isinstance(kind, msgspec.inspect.CollectionType | msgspec.inspect.TupleType)


@attrs.frozen
class Caller:
    """Who calls, and how long it can wait. A handler gets it by having a parameter of this type."""

    closing: Callable[[], Awaitable[object]] = trio.sleep_forever  # The host's ports are closing.
    gone: Callable[[], Awaitable[object]] = trio.sleep_forever  # The caller can wait no longer.
    grant: Grant = OWNER


@attrs.frozen
class WithStatus(Generic[T]):
    """A result, and the status that HTTP is to send it with."""

    value: T
    status: int


async def _without_hint(work: Later[T], grant: Grant) -> T:
    try:
        return await work()
    except UnknownAgentError as error:
        raise grant.without_hint(error) from None


@attrs.frozen(eq=False)
class Command:
    """One row of the table. `handler` is an async function with typed parameters and a docstring.

    It refuses by raising a `TarryError`. Without a `route`, HTTP has it at `POST /commands/NAME`.
    """

    name: str
    handler: Callable[..., Awaitable[Any]]
    right: Right | None  # Only `host.health` needs none.
    route: str | None = None  # Such as "GET /notes/{id}", where `id` is a parameter.
    key: str | None = attrs.field(default=None, kw_only=True)  # JSON has the result under this key.
    encode: Callable[[Any], Any] = attrs.field(default=to_plain, kw_only=True)
    statuses: tuple[int, ...] = attrs.field(default=(200,), kw_only=True)  # See `WithStatus`.
    # The handler shows and changes only what `Caller.grant` covers. Without this, a command that
    # takes no `address` is refused to a caller that is limited to some addresses.
    checks_addresses: bool = attrs.field(default=False, kw_only=True)
    # These parameters, if the handler has them, are addresses that the grant must cover.
    address_params: tuple[str, ...] = attrs.field(default=("address",), kw_only=True)
    # This finds the address that the parameter `id` belongs to, for the record of the action.
    address_of: Callable[[str], Awaitable[str | None]] | None = attrs.field(
        default=None, kw_only=True
    )
    # A host's table gives each of its commands this.
    actions: ActionLog | None = attrs.field(default=None, kw_only=True)
    # The handler does only what must keep the order of a connection's requests, and returns the
    # rest of its work as a `Later`.
    in_order: bool = attrs.field(default=False, kw_only=True)

    @property
    def method(self) -> str:
        return self.route.split()[0] if self.route else "POST"

    @property
    def path(self) -> str:
        return self.route.split()[1] if self.route else f"/commands/{self.name}"

    @cached_property
    def types(self) -> dict[str, Any]:
        """The handler's annotations, with that of its result under "return"."""
        return get_type_hints(getattr(self.handler, "func", self.handler), include_extras=True)

    @cached_property
    def params(self) -> type[Params]:
        """A handler may also declare its parameters as a class, and take that as `params`."""
        if self._takes_class:
            declared: type[Params] = self.types["params"]
            return declared
        fields: list[Any] = [
            (name, self.types.get(name, Any), *[each.default] * (each.default is not each.empty))
            for name, each in inspect.signature(self.handler).parameters.items()
            if name != self._caller_name
        ]
        return msgspec.defstruct("Params", fields, bases=(Params,), kw_only=True)  # type: ignore[return-value]

    @cached_property
    def fields(self) -> dict[str, msgspec.structs.FieldInfo]:
        """The parameters, by their names in JSON."""
        return {field.encode_name: field for field in msgspec.structs.fields(self.params)}

    @property
    def result_type(self) -> Any:
        kind = self.types.get("return", Any)
        while get_origin(kind) in (Callable, Awaitable, WithStatus):
            kind = get_args(kind)[-1]
        return kind

    @cached_property
    def lists(self) -> list[str]:
        """The parameters that take a list, which a query gives by repeating the name."""
        kinds = {key: msgspec.inspect.type_info(field.type) for key, field in self.fields.items()}
        return [key for key, kind in kinds.items() if _is_list(kind)]

    @cached_property
    def _takes_class(self) -> bool:
        return Params in getattr(self.types.get("params"), "__mro__", ())

    @cached_property
    def _caller_name(self) -> str | None:
        return next((name for name, kind in self.types.items() if kind is Caller), None)

    @cached_property
    def _address_params(self) -> list[str]:
        names = {field.name for field in self.fields.values()}
        return [name for name in self.address_params if name in names]

    def admit(self, grant: Grant, address: str | None = None) -> None:
        """Make those checks of the grant that need no body. Raises `ForbiddenError`."""
        if self.right:
            grant.require(self.right, address)
            if not (self._address_params or self.checks_addresses):
                grant.require_all_addresses(self.name)

    def _authorize(self, grant: Grant, argument: Callable[[str], Any]) -> None:
        self.admit(grant)
        if grant.covers_all or not self.right:
            return
        for value in map(argument, self._address_params):
            if isinstance(value, str):
                grant.require(self.right, value)
            elif not self.checks_addresses:  # A command may take no address to mean every one.
                grant.require_all_addresses(f"{self.name} without an address")

    async def begin(self, fields: Mapping[str, Any], caller: Caller) -> Later[Any]:
        """Check the parameters and do what must keep its order. Returns the rest of the work."""
        self.admit(caller.grant)  # A caller without the right is not told what else is wrong.
        params = convert(fields, self.params)
        arguments = {"params": params} if self._takes_class else msgspec.structs.asdict(params)
        work = self.bind(arguments, caller)
        return await work() if self.in_order else work

    def bind(self, arguments: dict[str, Any], caller: Caller) -> Later[Any]:
        """The work, if the caller's grant allows it. Raises `ForbiddenError`."""

        def argument(name: str) -> Any:
            if self._takes_class:
                return getattr(arguments["params"], name, None)
            return arguments.get(name)

        grant = caller.grant
        self._authorize(grant, argument)
        if self._caller_name:
            arguments[self._caller_name] = caller
        work: Later[Any] = partial(self.handler, **arguments)
        if not grant.covers_all:
            work = partial(_without_hint, work, grant)
        if self.actions and self.right in _RECORDED:
            address = next(map(argument, self._address_params), None)
            work = partial(self._record, self.actions, work, grant, address, argument("id"))
        return work

    async def _record(
        self, actions: ActionLog, work: Later[T], grant: Grant, address: object, id: object
    ) -> T:
        if self.address_of and isinstance(id, str):
            with suppress(StoreUnavailableError):
                address = await self.address_of(id)
            if isinstance(address, str) and not grant.covers(address):
                address = None
        return await actions.run(work, grant, self.name, address, id)

    async def finish(self, work: Later[Any]) -> tuple[Any, int]:
        """The result, and its status in HTTP."""
        result = await work()
        return (result.value, result.status) if type(result) is WithStatus else (result, 200)

    async def run(self, fields: Mapping[str, Any], caller: Caller) -> Any:
        """The result, for a caller that has no order to keep and no status to send."""
        result, _ = await self.finish(await self.begin(fields, caller))
        return result

    def to_json(self, result: object) -> Any:
        return {self.key: self.encode(result)} if self.key else self.encode(result)

    def check(self) -> None:
        """Raises `ConfigError` for a plugin's command that could not be served."""
        try:
            problem = self._problem()
        except (TypeError, NameError, ValueError) as error:
            problem = f"the types of its handler cannot be used: {error}"
        if problem:
            raise ConfigError(f"the command {self.name!r} cannot be served: {problem}")

    def _problem(self) -> str | None:
        if not _NAME.fullmatch(self.name):
            return 'its name must be words joined by dots, such as "notes.add"'
        if self.right not in get_args(Right):
            return f"its right must be one of {', '.join(get_args(Right))}"
        if not inspect.iscoroutinefunction(self.handler):
            return "its handler must be an async function"
        for each in inspect.signature(self.handler).parameters.values():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                return f"each parameter is given by its name, which {str(each)!r} cannot be"
        if self.route and not _ROUTE.fullmatch(self.route):
            return 'its route must be a method and a path, such as "GET /notes/{id}"'
        in_path = PATH_PARAMETER.findall(self.path)
        for name in in_path:
            if name not in self.fields or in_path.count(name) > 1:
                return f"{{{name}}} in its route must be one of its parameters, in camelCase, once"
        if self.address_params not in (("address",), tuple(self._address_params)):
            return "each of its address_params must be one of its parameters"
        msgspec.json.schema(self.params)
        return None
