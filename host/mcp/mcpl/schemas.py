"""The schemas of what an MCPL server sends. Members that are not named here are ignored."""

import re
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import UNSET, Meta, UnsetType

from tarry.mcp import rpc
from tarry.mcp.rpc import RpcError
from tarry.messages import json, limits
from tarry.messages.config.server import CoalescingConfig

T = TypeVar("T")

DATA_BYTES = 4_096
Name = Annotated[str, Meta(min_length=1, max_length=limits.ID_CHARS)]
Tags = Annotated[
    list[Annotated[str, Meta(max_length=limits.TAG_CHARS)]], Meta(max_length=limits.TAGS)
]

_IMPLIED_TAGS = {
    "chat:mention": ("chat:addressed",),
    "chat:reply": ("chat:addressed",),
    "chat:dm": ("chat:addressed", "chat:private"),
}


class Schema(msgspec.Struct, rename="camel"):
    """A JSON object whose members are named in camelCase."""


class CoalesceParams(Schema):
    """An event's `coalesce` member, by which it replaces or retracts earlier events of its key."""

    key: str
    channel_id: Name | UnsetType = UNSET
    deferred: bool = False
    retract: bool = False
    initial: bool = False
    data: Any = UNSET


class Payload(Schema):
    """What a push has for the agent to read."""

    content: Any


class Push(Schema):
    """The params of `push/event`."""

    feature_set: Name
    event_id: Name
    timestamp: Name
    payload: Payload
    origin: Any = None
    tags: Tags | None = None
    coalesce: Any = None


class Author(Schema):
    """The person who wrote a message in a channel."""

    id: str | int | None = None
    name: str | None = None


class IncomingMessage(Schema):
    """One message that was written in a channel."""

    channel_id: Name
    message_id: Name
    content: Any
    event_id: Annotated[str, Meta(max_length=limits.ID_CHARS)] | None = None
    thread_id: Name | None = None
    author: Author | None = None
    timestamp: Any = None
    tags: Tags | None = None
    coalesce: Any = None


class IncomingBatch(Schema):
    """The params of `channels/incoming`. Each message is read later, so that it fails alone."""

    messages: Annotated[list[Any], Meta(max_length=limits.WRITES_PER_REQUEST)]


class ChannelChanges(Schema):
    """The params of `channels/register` or `channels/changed`, or the result of `channels/list`."""

    channels: tuple[Any, ...] = ()
    added: tuple[Any, ...] = ()
    updated: tuple[Any, ...] = ()
    removed: tuple[str, ...] = ()


def invalid(field: str, reason: str) -> RpcError:
    return RpcError(rpc.INVALID_PARAMS, f"Invalid {field}: {reason}", field=field, reason=reason)


def read(value: Any, schema: type[T], *, within: str = "") -> T:
    """Check a value against a schema, or raise an `RpcError` that names the member at fault."""
    try:
        return msgspec.convert(value, schema)
    except msgspec.ValidationError as error:
        reason, _, place = str(error).partition(" - at `$.")
        path = [within, place.rstrip("`"), *re.findall(r"required field `(\w+)`", reason)]
        raise invalid(".".join(filter(None, path)) or "params", reason) from None


def read_coalesce(value: Any, config: CoalescingConfig, *, pushed: bool) -> CoalesceParams:
    """Read a `coalesce` member. Only a `pushed` event may be deferred or name a channel in it."""
    params = read(value, CoalesceParams, within="coalesce")
    has_data = params.data is not UNSET
    if not 1 <= len(params.key.encode()) <= limits.KEY_BYTES:
        raise invalid("coalesce.key", "it takes 1 to 256 bytes")
    if params.retract and (params.deferred or params.initial):
        raise invalid("coalesce.retract", "not with deferred or initial")
    if params.deferred and not (pushed and config.deferred):
        raise invalid("coalesce.deferred", "not supported here")
    if params.channel_id and not (pushed and config.channel_scoped_push):
        raise invalid("coalesce.channelId", "not supported here")
    if has_data and not params.deferred:
        raise invalid("coalesce.data", "only with deferred")
    if has_data and len(json.dumps(params.data)) > DATA_BYTES:
        raise invalid("coalesce.data", "it is over 4 KiB")
    return params


def expand_tags(tags: list[str] | None) -> tuple[str, ...]:
    """Add the tags that MCPL's standard tags imply. A server's own rules for that are ignored."""
    if not tags:
        return ()
    expanded = dict.fromkeys(
        [*tags, *[more for tag in tags for more in _IMPLIED_TAGS.get(tag, ())]]
    )
    if "chat:addressed" in expanded:
        expanded.pop("chat:ambient", None)
    return tuple(expanded)
