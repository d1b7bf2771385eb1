"""What the host asks of a server's channels: to list them, open and close them, and publish."""

from contextlib import suppress

import trio

from tarry.mcp import rpc
from tarry.mcp.mcpl import schemas
from tarry.mcp.mcpl.policy import log_refusal
from tarry.mcp.mcpl.session import McplSession
from tarry.mcp.rpc import Json, NotSentError, RpcError, ServerError
from tarry.messages.history import Channel
from tarry.messages.limits import POST_SECONDS
from tarry.plugin import PostError

# No retry can help a post that is refused with one of these codes.
_PERMANENT_ERRORS = (
    rpc.INVALID_PARAMS,
    rpc.CAPABILITY_DENIED,
    rpc.CHANNEL_NOT_PERMITTED,
    rpc.UNKNOWN_CHANNEL,
)


class _NoAnswerError(ServerError):
    """The server did not answer a request in time."""


class ChannelClient:
    """Publishes to one server's channels, and owns the set that is open on this connection."""

    def __init__(self, session: McplSession) -> None:
        self.server = session.server
        self._session = session
        self._channels = session.channels
        self._open: set[str] = set()

    async def run(self) -> None:
        """Learn the channels of a new connection, and keep opening the ones that are wanted."""
        self._open.clear()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._fetch_channels)
            await self._keep_open()

    def list_channels(self) -> list[Json]:
        """Give the `id` and `label` of each permitted channel, and whether it is `open`."""
        return [
            {"id": channel_id, "label": descriptor.get("label"), "open": channel_id in self._open}
            for channel_id, descriptor in self._channels.registered.items()
            if self._session.policy.permits(channel_id)
        ]

    def require(self, capability: str, channel_id: str) -> Json:
        """Return the channel's descriptor if the policy allows this use, or raise `RpcError`."""
        policy = self._session.policy
        try:
            policy.require(capability)
            return self._channels.require(policy, channel_id)
        except RpcError as error:
            log_refusal(self.server.log, error)
            raise

    async def wait_ready(self) -> None:
        """Wait a bounded time for a connection, or raise `PostError`."""
        try:
            await self.server.wait_for_connection()
        except NotSentError as error:
            raise PostError(f"no answer, as {error}") from None

    async def publish(self, channel: Channel, text: str, idempotency_key: str) -> None:
        """Make one attempt. Raises `PostError`, with a 4xx status if no retry can help."""
        agents = self._session.agents
        params = {
            "conversationId": agents[0] if agents else "",
            "channelId": channel.id,
            "content": [{"type": "text", "text": text}],
            "idempotencyKey": idempotency_key,
        } | ({"threadId": channel.thread_id} if channel.thread_id else {})
        try:
            await self._deliver(params)
        except RpcError as error:
            log_refusal(self.server.log, error)
            is_unknown = channel.id not in self._channels.registered
            is_permanent = is_unknown or error.number in _PERMANENT_ERRORS
            raise PostError(f"refused: {error}", status=400 if is_permanent else 502) from None
        except ServerError as error:
            raise PostError(f"no answer, as {error}") from None

    async def set_open(self, channel_id: str, *, is_open: bool) -> None:
        """Open or close a channel, now and on later connections. Raises `ServerError`."""
        await self.server.wait_for_connection()
        await (self._open_channel if is_open else self._close_channel)(channel_id)
        self._channels.choose(channel_id, is_open=is_open)

    async def _deliver(self, params: Json) -> None:
        connection = await self.server.wait_for_connection()
        policy = self._session.policy
        if policy.withheld:
            raise NotSentError("it has not taken its policy")
        policy.require("channels.publish")
        policy.require_channel(params["channelId"])
        if self.server.config.publish_as_notification or not await self._ask_to_publish(params):
            assert connection.frames
            connection.frames.send({"method": "channels/publish", "params": params})

    async def _ask_to_publish(self, params: Json) -> bool:
        """Publish by a request. Return False for an older server, which takes a notification."""
        try:
            receipt = await self._request("channels/publish", params)
        except RpcError as error:
            if error.number == rpc.METHOD_NOT_FOUND:
                return False
            raise
        except _NoAnswerError as error:
            self.server.log.advise(str(error), "publish_as_notification = true")
            raise
        if receipt.get("delivered") is False:
            raise RpcError(rpc.UNAVAILABLE, "it says that it did not deliver")
        return True

    async def _request(self, method: str, params: Json) -> Json:
        with trio.move_on_after(POST_SECONDS):
            return await self.server.request(method, params)
        raise _NoAnswerError(f"it did not answer {method} within {POST_SECONDS:g} s")

    async def _open_channel(self, channel_id: str) -> None:
        descriptor = self.require("channels.lifecycle", channel_id)
        params = {key: descriptor[key] for key in ("type", "address") if key in descriptor}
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
        if "channels.register" in self._session.policy.capabilities:
            with suppress(ServerError):  # Many servers register their channels, and list none.
                listed = await self._request("channels/list", {})
                changes = schemas.read(listed, schemas.ChannelChanges)
                self._channels.change(self._session.policy, changes)

    async def _keep_open(self) -> None:
        """Make one attempt to open each wanted channel, when the server names it."""
        session, channels = self._session, self._channels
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
                        self.server.log.warn(f"could not open {channel_id}: {error}")
            await changed.wait()
