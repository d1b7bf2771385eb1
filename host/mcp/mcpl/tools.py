"""The tools by which an agent lists, opens, closes and writes to one server's channels."""

from collections.abc import Awaitable, Callable
from functools import partial

import orjson

from tarry.mcp.mcpl.outbound import Outbound
from tarry.mcp.rpc import Json, ServerError
from tarry.messages.history import Channel
from tarry.messages.work import Outgoing
from tarry.plugin import Invocation, Tool, ToolOutput, ToolSpec
from tarry.store.outbox import Post

_LISTED = 200


def channel_tools(outbound: Outbound, now: Callable[[], float]) -> list[Tool]:
    """Those that the server's grant has a use for."""
    server = outbound.session.server

    def tool(
        name: str, purpose: str, run: Callable[..., Awaitable[ToolOutput]], *parameters: str
    ) -> Tool:
        async def call(invocation: Invocation) -> ToolOutput:
            given = {"search": ""} | invocation.call.arguments
            if wrong := [each for each in parameters if not isinstance(given.get(each), str)]:
                return ToolOutput.error(f"The tool did not run: {wrong[0]} must be given, as text.")
            try:
                return await run(outbound, invocation, *[given[each] for each in parameters])
            except ServerError as error:
                return ToolOutput.error(f"That failed on the server {server.name}: {error}.")

        schema = {
            "type": "object",
            "properties": {each: {"type": "string"} for each in parameters},
            "required": [each for each in parameters if each != "search"],
        }
        spec = ToolSpec(f"channel_{name}", purpose.format(server.name), schema)
        return Tool(
            spec, call, idempotent=name != "publish", atomic=name == "publish", server=server.name
        )

    listing = "List the channels of {}, or those whose id or label contains `search`."
    opening = "Open a channel of {} by its id, to receive its messages."
    closing = "Close a channel of {} by its id, to stop receiving its messages."
    publishing = (
        "Send text to a channel of {} by its id. Your final reply goes to the channel "
        "that you are answering anyway."
    )
    needs = [
        ("channels.register", tool("list", listing, _list, "search")),
        ("channels.lifecycle", tool("open", opening, partial(_switch, True), "channel")),
        ("channels.lifecycle", tool("close", closing, partial(_switch, False), "channel")),
        (
            "channels.publish",
            tool("publish", publishing, partial(_publish, now), "channel", "text"),
        ),
    ]
    return [each for capability, each in needs if capability in server.config.granted]


async def _list(outbound: Outbound, invocation: Invocation, search: str) -> ToolOutput:
    session = outbound.session
    found: list[Json] = [
        {"id": name, "label": known.get("label"), "open": outbound.is_open(name)}
        for name, known in session.channels.registered.items()
        if session.policy.permits(name) and search.lower() in f"{name} {known.get('label')}".lower()
    ]
    listing = {"channels": found[:_LISTED], "notShown": len(found[_LISTED:])}
    return ToolOutput.of(orjson.dumps(listing).decode())


async def _switch(
    is_open: bool, outbound: Outbound, invocation: Invocation, channel_id: str
) -> ToolOutput:
    await outbound.switch(channel_id, is_open=is_open)
    return ToolOutput.of(f"{channel_id} is {'open' if is_open else 'closed'}.")


async def _publish(
    now: Callable[[], float], outbound: Outbound, invocation: Invocation, channel_id: str, text: str
) -> ToolOutput:
    """The message is stored together with the result, so a crash cannot double or lose it."""
    if not text.strip():
        return ToolOutput.error("The tool did not run: text is empty.")
    outbound.require("channels.publish", channel_id)
    channel = Channel(outbound.session.server.name, channel_id)
    message = Outgoing(invocation.call.id, invocation.address, text, now(), channel=channel)
    return ToolOutput.of(f"The message is on its way to {channel_id}.", Post(message))
