"""The forms of what a server sends. Members that are not named here are ignored."""

import re
from typing import Annotated, Any, TypeVar

import msgspec
import orjson
from msgspec import UNSET, Meta, UnsetType

from tarry.mcp import rpc
from tarry.mcp.rpc import RpcError
from tarry.messages import limits
from tarry.messages.config.server import CoalescingConfig

T = TypeVar("T")

DATA_BYTES = 4_096
Name = Annotated[str, Meta(min_length=1, max_length=limits.ID_CHARS)]
Tags = Annotated[
    list[Annotated[str, Meta(max_length=limits.TAG_CHARS)]], Meta(max_length=limits.TAGS)
]

_IMPLIED = {
    "chat:mention": ("chat:addressed",),
    "chat:reply": ("chat:addressed",),
    "chat:dm": ("chat:addressed", "chat:private"),
}


class Schema(msgspec.Struct, rename="camel"):
    pass


class CoalesceParams(Schema):
    key: str
    channel_id: Name | UnsetType = UNSET
    deferred: bool = False
    retract: bool = False
    initial: bool = False
    data: Any = UNSET


class Payload(Schema):
    content: Any


class Push(Schema):
    feature_set: Name
    event_id: Name
    timestamp: Name
    payload: Payload
    tags: Tags | None = None
    coalesce: Any = None


class Author(Schema):
    id: str | int | None = None
    name: str | None = None


class IncomingMessage(Schema):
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
    messages: Annotated[list[Any], Meta(max_length=limits.WRITES_PER_REQUEST)]


class ChannelChanges(Schema):
    """Of `channels/register`, `channels/changed` and the answer to `channels/list`."""

    channels: tuple[Any, ...] = ()
    added: tuple[Any, ...] = ()
    updated: tuple[Any, ...] = ()
    removed: tuple[str, ...] = ()


def invalid(field: str, reason: str) -> RpcError:
    return RpcError(rpc.INVALID_PARAMS, f"Invalid {field}: {reason}", field=field, reason=reason)


def read(value: Any, form: type[T], within: str = "") -> T:
    """Raises the JSON-RPC error that names the member at fault."""
    try:
        return msgspec.convert(value, form)
    except msgspec.ValidationError as error:
        reason, _, place = str(error).partition(" - at `$.")
        path = [within, place.rstrip("`"), *re.findall(r"required field `(\w+)`", reason)]
        raise invalid(".".join(filter(None, path)) or "params", reason) from None


def read_coalesce(value: Any, config: CoalescingConfig, *, pushed: bool) -> CoalesceParams:
    it = read(value, CoalesceParams, "coalesce")
    has_data = it.data is not UNSET
    for field, is_wrong, reason in (
        ("key", not 1 <= len(it.key.encode()) <= limits.KEY_BYTES, "it takes 1 to 256 bytes"),
        ("retract", it.retract and (it.deferred or it.initial), "not with deferred or initial"),
        ("deferred", it.deferred and not (pushed and config.deferred), "not supported here"),
        (
            "channelId",
            it.channel_id and not (pushed and config.channel_scoped_push),
            "not supported here",
        ),
        ("data", has_data and not it.deferred, "only with deferred"),
        ("data", has_data and len(orjson.dumps(it.data)) > DATA_BYTES, "it is over 4 KiB"),
    ):
        if is_wrong:
            raise invalid(f"coalesce.{field}", reason)
    return it


def expand_tags(tags: list[str] | None) -> tuple[str, ...]:
    """Add what the core tags imply. What a server's own ontology implies is never applied."""
    if not tags:
        return ()
    expanded = dict.fromkeys([*tags, *[more for tag in tags for more in _IMPLIED.get(tag, ())]])
    if "chat:addressed" in expanded:
        expanded.pop("chat:ambient", None)
    return tuple(expanded)
