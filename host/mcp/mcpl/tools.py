"""The tools by which an agent lists, opens, closes and writes to one server's channels."""

from collections.abc import Awaitable, Callable
from functools import partial

from tarry.mcp.mcpl.outbound import ChannelClient
from tarry.mcp.rpc import ServerError
from tarry.messages import json
from tarry.messages.history import Channel
from tarry.messages.work import Outgoing
from tarry.plugin import Invocation, Tool, ToolOutput, ToolSpec
from tarry.store.outbox import Post

_MOST_LISTED = 200
_DEFAULTS = {"search": ""}  # Every parameter is text, and those without a default are required.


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
            given = _DEFAULTS | invocation.call.arguments
            if wrong := [each for each in parameters if not isinstance(given.get(each), str)]:
                return ToolOutput.error(f"The tool did not run: {wrong[0]} must be given, as text.")
            try:
                return await run(invocation, *[given[each] for each in parameters])
            except ServerError as error:
                return ToolOutput.error(f"That failed on the server {server}: {error}.")

        schema = {
            "type": "object",
            "properties": {each: {"type": "string"} for each in parameters},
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

    async def set_open(_: Invocation, channel_id: str, *, is_open: bool) -> ToolOutput:
        await outbound.set_open(channel_id, is_open=is_open)
        return ToolOutput.of(f"{channel_id} is {'open' if is_open else 'closed'}.")

    async def publish(invocation: Invocation, channel_id: str, text: str) -> ToolOutput:
        """The message is stored together with the result, so a crash cannot double or lose it."""
        if not text.strip():
            return ToolOutput.error("The tool did not run: text is empty.")
        outbound.require("channels.publish", channel_id)
        channel = Channel(server, channel_id)
        message = Outgoing(invocation.call.id, invocation.address, text, now(), channel=channel)
        return ToolOutput.of(f"The message is on its way to {channel_id}.", Post(message))

    granted, tools = outbound.server.config.granted, []
    if "channels.register" in granted:
        about = f"List the channels of {server}, or those whose id or label contains `search`."
        tools.append(tool("channel_list", about, list_channels, "search"))
    if "channels.lifecycle" in granted:
        about = f"Open a channel of {server} by its id, to receive its messages."
        tools.append(tool("channel_open", about, partial(set_open, is_open=True), "channel"))
        about = f"Close a channel of {server} by its id, to stop receiving its messages."
        tools.append(tool("channel_close", about, partial(set_open, is_open=False), "channel"))
    if "channels.publish" in granted:
        about = (
            f"Send text to a channel of {server} by its id. Your final reply goes to the channel "
            "that you are answering anyway."
        )
        tools.append(tool("channel_publish", about, publish, "channel", "text", atomic=True))
    return tools
