"""What the host asks of a server's channels."""

from contextlib import suppress
from typing import TYPE_CHECKING

import trio

from tarry.mcp import rpc
from tarry.mcp.mcpl import schemas
from tarry.mcp.mcpl.session import McplSession
from tarry.mcp.rpc import Json, NotSentError, RpcError, ServerError
from tarry.messages.history import Channel
from tarry.messages.limits import POST_SECONDS
from tarry.plugin import PostError

if TYPE_CHECKING:
    pass

_HOPELESS = (
    rpc.INVALID_PARAMS,
    rpc.CAPABILITY_DENIED,
    rpc.CHANNEL_NOT_PERMITTED,
    rpc.UNKNOWN_CHANNEL,
)


class _TooSlowError(ServerError):
    pass


class Outbound:
    """Publishes to one server's channels, and owns which are open on this connection."""

    def __init__(self, session: McplSession) -> None:
        self.session = session
        self._open: set[str] = set()  # On this connection.

    def is_open(self, channel_id: str) -> bool:
        return channel_id in self._open

    async def run(self) -> None:
        """For one connection: learn the server's channels, and open the ones that are wanted."""
        self._open.clear()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._fetch_channels)
            await self._keep_open()

    async def wait_ready(self) -> None:
        try:
            await self.session.server.wait_for_connection()
        except NotSentError as error:
            raise PostError(f"no answer, as {error}") from None

    async def publish(self, channel: Channel, text: str, key: str) -> None:
        """Make one attempt. Raises `PostError`, with a 4xx status if no retry can help."""
        session = self.session
        params = {
            "conversationId": session.agents[0] if session.agents else "",
            "channelId": channel.id,
            "content": [{"type": "text", "text": text}],
            "idempotencyKey": key,
        } | ({"threadId": channel.thread_id} if channel.thread_id else {})
        try:
            await self._deliver(params)
        except RpcError as error:
            session.log_refusal(error)
            hopeless = error.number in _HOPELESS or channel.id not in session.channels.registered
            raise PostError(f"refused: {error}", 400 if hopeless else 502) from None
        except ServerError as error:
            raise PostError(f"no answer, as {error}") from None

    async def switch(self, channel_id: str, *, is_open: bool) -> None:
        """Open or close a channel, now and on later connections. Raises `ServerError`."""
        await self.session.server.wait_for_connection()
        await (self._open_channel if is_open else self._close_channel)(channel_id)
        self.session.channels.choose(channel_id, is_open=is_open)

    async def _deliver(self, params: Json) -> None:
        server = self.session.server
        connection = await server.wait_for_connection()
        policy = self.session.policy
        if policy.withheld:
            raise NotSentError("it has not taken its policy")
        policy.require("channels.publish")
        policy.require_channel(params["channelId"])
        if server.config.publish_as_notification or not await self._ask_to_publish(params):
            assert connection.frames
            connection.frames.send({"method": "channels/publish", "params": params})

    async def _ask_to_publish(self, params: Json) -> bool:
        """False for an older server, which takes only the notification."""
        try:
            receipt = await self._request("channels/publish", params)
        except RpcError as error:
            if error.number == rpc.METHOD_NOT_FOUND:
                return False
            raise
        except _TooSlowError as error:
            self.session.server.log.advise(str(error), "publish_as_notification = true")
            raise
        if receipt.get("delivered") is False:
            raise RpcError(rpc.UNAVAILABLE, "it says that it did not deliver")
        return True

    async def _request(self, method: str, params: Json) -> Json:
        with trio.move_on_after(POST_SECONDS):
            return await self.session.server.request(method, params)
        raise _TooSlowError(f"it did not answer {method} within {POST_SECONDS:g} s")

    def require(self, capability: str, channel_id: str) -> Json:
        session = self.session
        try:
            session.policy.require(capability)
            return session.channels.require(session.policy, channel_id)
        except RpcError as error:
            session.log_refusal(error)
            raise

    async def _open_channel(self, channel_id: str) -> None:
        known = self.require("channels.lifecycle", channel_id)
        params = {member: known[member] for member in ("type", "address") if member in known}
        match await self._request("channels/open", params | {"channelId": channel_id}):
            case {"channel": {"id": str(other)}} if other != channel_id:
                if other not in self._open:
                    await self._request("channels/close", {"channelId": other})
                raise RpcError(rpc.UNKNOWN_CHANNEL, f"it opened {other} instead")
        self._open.add(channel_id)

    async def _close_channel(self, channel_id: str) -> None:
        self.require("channels.lifecycle", channel_id)
        await self._request("channels/close", {"channelId": channel_id})
        self._open.discard(channel_id)

    async def _fetch_channels(self) -> None:
        session = self.session
        if "channels.register" in session.policy.capabilities:
            with suppress(ServerError):  # Many servers only register.
                listed = schemas.read(
                    await self._request("channels/list", {}), schemas.ChannelChanges
                )
                session.channels.change(session.policy, listed)

    async def _keep_open(self) -> None:
        session, channels = self.session, self.session.channels
        tried: set[str] = set()
        while True:
            changed = channels.changed.listen()
            tried &= channels.confirmed
            self._open &= channels.registered.keys()
            may_open = "channels.lifecycle" in session.policy.capabilities
            for channel_id in sorted(channels.confirmed - tried) if may_open else ():
                tried.add(channel_id)
                if channels.is_wanted(session.policy, channel_id) and channel_id not in self._open:
                    try:
                        await self._open_channel(channel_id)
                    except ServerError as error:
                        session.server.log.warn(f"could not open {channel_id}: {error}")
            await changed.wait()
