"""The tools by which an agent lists, opens, closes and writes to one server's channels."""

from collections.abc import Awaitable, Callable

from tarry.mcp.log import shorten
from tarry.mcp.mcpl.backscroll import backscroll_of
from tarry.mcp.mcpl.descriptors import capability
from tarry.mcp.mcpl.outbound import ChannelClient
from tarry.mcp.rpc import Json, ServerError
from tarry.messages import json, posted
from tarry.messages.history import Channel, Text
from tarry.messages.work import Outgoing
from tarry.plugin import Invocation, Tool, ToolOutput, ToolSpec
from tarry.store.outbox import Post

_MOST_LISTED = 200
# A parameter has the type of its default. One that has no default is required, and is text.
_DEFAULTS = {"search": "", "value": "", "history": 0, "before": "", "since_last_seen": False}
_SCHEMA_TYPES = {str: "string", int: "integer", bool: "boolean"}


def _type_of(parameter: str) -> type:
    return type(_DEFAULTS.get(parameter, ""))


def channel_tools(outbound: ChannelClient, now: Callable[[], float]) -> list[Tool]:
    """Make the channel tools that the server's grant allows."""
    server = outbound.server.name

    def tool(
        name: str,
        description: str,
        run: Callable[..., Awaitable[ToolOutput]],
        *parameters: str,
        atomic: bool = False,
    ) -> Tool:
        async def call(invocation: Invocation) -> ToolOutput:
            arguments = invocation.call.arguments
            given = _DEFAULTS | {key: it for key, it in arguments.items() if it is not None}
            for each in parameters:
                if type(given.get(each)) is not (kind := _type_of(each)):
                    form = {str: "text", int: "a whole number", bool: "true or false"}[kind]
                    return ToolOutput.error(
                        f"The tool did not run: {each} must be given, as {form}."
                    )
            try:
                return await run(invocation, *[given[each] for each in parameters])
            except ServerError as error:
                return ToolOutput.error(f"That failed on the server {server}: {error}.")

        schema = {
            "type": "object",
            "properties": {each: {"type": _SCHEMA_TYPES[_type_of(each)]} for each in parameters},
            "required": [each for each in parameters if each not in _DEFAULTS],
        }
        spec = ToolSpec(name, description, schema)
        return Tool(spec, call, idempotent=not atomic, atomic=atomic, server=server)

    async def list_channels(_: Invocation, search: str) -> ToolOutput:
        found = [
            channel
            for channel in outbound.list_channels()
            if search.lower() in f"{channel['id']} {channel['label']}".lower()
        ]
        listing = {"channels": found[:_MOST_LISTED], "notShown": len(found[_MOST_LISTED:])}
        return ToolOutput.of(json.to_text(listing))

    async def open_channel(
        _: Invocation, channel_id: str, history: int, before: str, since_last_seen: bool
    ) -> ToolOutput:
        if history < 0 or (not history and (before or since_last_seen)):
            return ToolOutput.error("The tool did not run: history must be 1 or more.")
        await outbound.server.wait_for_connection()
        offer = capability(outbound.require("channels.lifecycle", channel_id), "history")
        limit = min(history, offer.get("maxMessages", 0))
        if not limit:
            await outbound.open(channel_id)
            lack = " Its server offers no earlier messages." if history else ""
            return ToolOutput.of(f"{channel_id} is open.{lack}")
        wanted: Json = {"limit": limit, "beforeMessageId": before, "sinceLastSeen": since_last_seen}
        opened = await outbound.open(channel_id, {key: it for key, it in wanted.items() if it})
        backscroll = backscroll_of(opened, limit)
        if len(backscroll["history"]) == limit < history:
            backscroll["historyTruncated"] = True
        return ToolOutput.of(f"{channel_id} is open.\n{json.to_text(backscroll)}")

    async def close_channel(_: Invocation, channel_id: str) -> ToolOutput:
        await outbound.close(channel_id)
        return ToolOutput.of(f"{channel_id} is closed.")

    async def acknowledge(_: Invocation, channel_id: str, message: str, value: str) -> ToolOutput:
        result = await outbound.acknowledge(channel_id, message, value)
        if result.get("acknowledged") is not True:
            reason = shorten(result.get("reason", "no reason given"))
            return ToolOutput.error(f"The message is not acknowledged: {reason}")
        shown = result.get("representation")
        return ToolOutput.of(f"Acknowledged with {shorten(shown)}" if shown else "Acknowledged.")

    async def publish(invocation: Invocation, channel_id: str, text: str) -> ToolOutput:
        """The message is stored together with the result, so a crash cannot double or lose it."""
        if not text.strip():
            return ToolOutput.error("The tool did not run: text is empty.")
        outbound.require("channels.publish", channel_id)
        channel = Channel(server, channel_id)
        message = Outgoing(invocation.call.id, invocation.address, text, now(), channel=channel)
        is_answer = invocation.channel and invocation.channel.key == channel.key
        sent = Text(f"The message is on its way to {channel_id}.")
        return ToolOutput((sent, posted.NOTE) if is_answer else (sent,), effects=(Post(message),))

    granted, tools = outbound.server.config.granted, []
    if "channels.register" in granted:
        about = f"List the channels of {server}, or those whose id or label contains `search`."
        tools.append(tool("channel_list", about, list_channels, "search"))
    if "channels.lifecycle" in granted:
        about = (
            f"Open a channel of {server} by its id, to receive its messages. With `history`, also "
            "get up to that many earlier messages: the newest, or those `before` a message's id, "
            "or only those `since_last_seen`."
        )
        parameters = ("channel", "history", "before", "since_last_seen")
        tools.append(tool("channel_open", about, open_channel, *parameters))
        about = f"Close a channel of {server} by its id, to stop receiving its messages."
        tools.append(tool("channel_close", about, close_channel, "channel"))
    if "channels.acknowledge" in granted:
        about = (
            f"Show that you have seen a message in a channel of {server}, without answering or "
            "opening the channel. Give both ids. `value` may be an emoji."
        )
        tools.append(tool("channel_acknowledge", about, acknowledge, "channel", "message", "value"))
    if "channels.publish" in granted:
        about = (
            f"Send text to a channel of {server} by its id. Your final reply goes to the channel "
            "that you are answering anyway, unless you have just sent text there."
        )
        tools.append(tool("channel_publish", about, publish, "channel", "text", atomic=True))
    return tools
