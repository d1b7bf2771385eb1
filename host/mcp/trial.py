"""Connecting to a server for `tarry check`, to learn what it offers and how it takes its policy.

A check stores nothing, so an event that comes during one is dropped. The server is therefore told
that it may send none, and one that it sends anyway is refused as "try again", and counted.
"""

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

import attrs
import trio

from tarry.mcp import rpc
from tarry.mcp.mcpl.policy import Policy, advertisement
from tarry.mcp.mcpl.session import RECEIPT_SECONDS
from tarry.mcp.rpc import Json, RpcError, RpcRequest, ServerError
from tarry.mcp.server import McpServer
from tarry.plugin import until

if TYPE_CHECKING:
    from tarry.mcp.connection import McpConnection
    from tarry.mcp.frames import FrameRouter

EVENT_CAPABILITIES = frozenset({"pushEvents", "channels.incoming"})
_BRIEF_WAIT_SECONDS = 2.0  # The check waits this long for an answer that it could do without.


@attrs.define
class Trial:
    """What came of connecting to one server."""

    error: str | None = None  # It is set if connecting or listing the tools failed.
    tools: list[str] = attrs.Factory(list)
    manifest: Json | None = None  # Only a server that speaks MCPL has one.
    receipt: Literal["accepted", "refused", "missing"] | None = None  # It answers the policy.
    refusal_reason: str = ""
    dropped_events: int = 0
    pushed_feature_sets: set[str] = attrs.Factory(set)  # The dropped events named these.


async def try_server(server: McpServer) -> Trial:
    """Connect once. A server that will not do without events is asked again, with its grant."""
    trial = Trial()
    await _connect(server, trial, withheld=EVENT_CAPABILITIES)
    if trial.receipt == "refused" and server.config.granted & EVENT_CAPABILITIES:
        await _connect(server, trial, withheld=frozenset())
    return trial


async def _connect(server: McpServer, trial: Trial, *, withheld: frozenset[str]) -> None:
    """Fill in `trial` from one connection, whose policy leaves out the `withheld` capabilities."""
    config, is_done = server.config, False
    trial.error = trial.receipt = None
    offer = None if config.over_http else {"mcpl": advertisement(config)}
    try:
        async with server.connect(offer) as (connection, start_scope):
            if connection.frames is None:
                trial.tools = await server.list_tools(connection)
                return
            frames = connection.frames
            async with until(lambda: _answer_requests(frames, trial)):
                await _ask_for_tools_and_receipt(server, connection, trial, withheld)
                is_done = True
                start_scope.deadline = math.inf
                await frames.close()
                await trio.sleep(_BRIEF_WAIT_SECONDS)  # The end of the connection cuts this short.
    except ServerError as error:
        if not is_done and trial.receipt != "refused":  # A server may leave once it has refused.
            trial.error = str(error)


async def _ask_for_tools_and_receipt(
    server: McpServer, connection: "McpConnection", trial: Trial, withheld: frozenset[str]
) -> None:
    match connection.capabilities:
        case {"experimental": {"mcpl": dict(manifest)}}:
            trial.manifest = manifest
        case _:
            trial.tools = await server.list_tools(connection)
            return
    # The tools come first if they can, as a server may hide those of a feature set that is off.
    tools = None
    with trio.move_on_after(_BRIEF_WAIT_SECONDS), suppress(RpcError):
        tools = trial.tools = await server.list_tools(connection)
    config = server.config
    policy = Policy.offered(config, manifest)
    policy = attrs.evolve(policy, capabilities=policy.capabilities - withheld)
    update = policy.update_params()
    if config.legacy and withheld:  # Such a server's sets may not say that they push.
        update |= {"enabled": [], "disabled": list(policy.declared)}
    needs_receipt = config.granted and not config.legacy
    seconds = RECEIPT_SECONDS if needs_receipt else _BRIEF_WAIT_SECONDS
    trial.receipt = "missing"
    with trio.move_on_after(min(seconds, config.start_seconds / 2)), suppress(RpcError):
        receipt = await connection.request("featureSets/update", update)
        trial.receipt = "refused" if receipt.get("accepted") is False else "accepted"
        trial.refusal_reason = str(receipt.get("reason", "no reason given"))
    if tools is None:
        trial.tools = await server.list_tools(connection)


async def _answer_requests(frames: "FrameRouter", trial: Trial) -> None:
    """Answer every request, since some servers read nothing more until they have their answer."""
    while True:
        for request in await frames.inbox.next_batch():
            _count_events(request, trial)
            if request.id is not None:
                frames.send({"id": request.id, **_answer(request)})
        frames.inbox.note_handled()
        await trio.lowlevel.checkpoint()


def _answer(request: RpcRequest) -> Json:
    match request.method, request.params:
        case "channels/register", {"channels": list(channels)}:
            ids = [each.get("id") for each in channels if isinstance(each, dict)]
            return {"result": {"results": [{"id": id, "accepted": True} for id in ids]}}
    message = "this is only a check of the host's config; send it again later"
    return {"error": {"code": rpc.UNAVAILABLE, "message": message}}


def _count_events(request: RpcRequest, trial: Trial) -> None:
    match request.method, request.params:
        case "push/event", {"featureSet": str(name)}:
            trial.dropped_events += 1
            trial.pushed_feature_sets.add(name)
        case "push/event", _:
            trial.dropped_events += 1
        case "channels/incoming", {"messages": list(messages)}:
            trial.dropped_events += len(messages)
