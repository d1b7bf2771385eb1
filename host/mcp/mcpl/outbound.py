"""What the host asks of a server's channels: to list, open and close them, and to show in them."""

from contextlib import suppress

import trio

from tarry.mcp import rpc
from tarry.mcp.log import shorten
from tarry.mcp.mcpl import schemas
from tarry.mcp.mcpl.descriptors import capability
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
    """Publishes to one server's channels, and alone changes the set of those that are open."""

    def __init__(self, session: McplSession) -> None:
        self.server = session.server
        self._session = session
        self._channels = session.channels
        self._open = session.channels.open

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

    def require(self, path: str, channel_id: str) -> Json:
        """Return the channel's descriptor if the policy allows this use, or raise `RpcError`."""
        policy = self._session.policy
        try:
            policy.require(path)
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
        }
        try:
            await self._deliver(params, channel.thread_id)
        except RpcError as error:
            log_refusal(self.server.log, error)
            is_unknown = channel.id not in self._channels.registered
            is_permanent = is_unknown or error.number in _PERMANENT_ERRORS
            raise PostError(f"refused: {error}", status=400 if is_permanent else 502) from None
        except ServerError as error:
            raise PostError(f"no answer, as {error}") from None

    async def open(self, channel_id: str, history: Json | None = None) -> Json:
        """Open a channel, now and on later connections, and give the server's result.

        Raises `ServerError`, and the channel then stays as it was.
        """
        await self.server.wait_for_connection()
        opened = await self._open_channel(channel_id, history)
        self._channels.choose(channel_id, is_open=True)
        return opened

    async def close(self, channel_id: str) -> None:
        """Close a channel, now and on later connections. Raises `ServerError`."""
        await self.server.wait_for_connection()
        self.require("channels.lifecycle", channel_id)
        await self._request("channels/close", {"channelId": channel_id})
        self._open.discard(channel_id)
        self._channels.choose(channel_id, is_open=False)

    async def acknowledge(self, channel_id: str, message_id: str, value: str) -> Json:
        """Show that a message was seen, and give the server's result. Raises `ServerError`."""
        await self.server.wait_for_connection()
        offer = capability(self.require("channels.acknowledge", channel_id), "acknowledgment")
        if not offer:
            raise NotSentError(f"the channel {channel_id} takes no acknowledgments")
        params = {"channelId": channel_id, "messageId": message_id, "intent": "seen-not-opening"}
        if value and offer["supportsValue"]:
            params["value"] = value
        return await self._request("channels/acknowledge", params)

    async def show_typing(self, channel: Channel, is_typing: bool) -> None:
        """Tell the server if it is connected and may be told, and otherwise do nothing."""
        connection, policy = self.server.connection, self._session.policy
        may_be_told = "channels.typing" in policy.capabilities and policy.permits(channel.id)
        if may_be_told and connection and connection.frames:
            params = {"channelId": channel.id, "op": "start" if is_typing else "stop"}
            connection.frames.send({"method": "channels/typing", "params": params})

    def _publish_target(self, channel_id: str) -> str | None:
        return capability(self._channels.registered.get(channel_id, {}), "publish").get("target")

    async def _deliver(self, params: Json, thread_id: str | None) -> None:
        connection = await self.server.wait_for_connection()
        policy = self._session.policy
        if policy.withheld:
            raise NotSentError("it has not taken its policy")
        policy.require("channels.publish")
        policy.require_channel(params["channelId"])
        # On an exact channel, null means the root. A channel that declares nothing gets the thread
        # too: its server either honours or ignores that, and without it could not answer in one.
        target = self._publish_target(params["channelId"])
        if target == "exact" or (thread_id and not target):
            params = params | {"threadId": thread_id}
        as_notification = self.server.config.publish_as_notification
        if as_notification or not await self._ask_to_publish(params, is_exact=target == "exact"):
            assert connection.frames
            connection.frames.send({"method": "channels/publish", "params": params})

    async def _ask_to_publish(self, params: Json, *, is_exact: bool) -> bool:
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
            if is_exact and (reason := receipt.get("reason")):
                raise RpcError(rpc.INVALID_PARAMS, f"it will not deliver: {shorten(reason)}")
            raise RpcError(rpc.UNAVAILABLE, "it says that it did not deliver")
        if is_exact:  # Something is posted, so another attempt could only double it.
            post = f"a post to {params['channelId']}"
            if receipt.get("partial") is True:
                self.server.log.warn(f"{post} arrived only in part: {receipt.get('reason')}")
            if receipt.get("threadId", "") != params["threadId"]:
                self.server.log.warn(f"it does not confirm that {post} is in the right thread")
        return True

    async def _request(self, method: str, params: Json) -> Json:
        with trio.move_on_after(POST_SECONDS):
            return await self.server.request(method, params)
        raise _NoAnswerError(f"it did not answer {method} within {POST_SECONDS:g} s")

    async def _open_channel(self, channel_id: str, history: Json | None = None) -> Json:
        descriptor = self.require("channels.lifecycle", channel_id)
        params: Json = {key: descriptor[key] for key in ("type", "address") if key in descriptor}
        params |= {"channelId": channel_id} | ({"history": history} if history else {})
        match opened := await self._request("channels/open", params):
            case {"channel": {"id": str(other)}} if other != channel_id:
                if other not in self._open:
                    await self._request("channels/close", {"channelId": other})
                raise RpcError(rpc.UNKNOWN_CHANNEL, f"it opened {other} instead")
        self._open.add(channel_id)
        return opened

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
            self._open.intersection_update(channels.registered)
            may_open = "channels.lifecycle" in session.policy.capabilities
            for channel_id in sorted(channels.confirmed - tried) if may_open else ():
                tried.add(channel_id)
                if channels.is_wanted(session.policy, channel_id) and channel_id not in self._open:
                    try:
                        await self._open_channel(channel_id)
                    except ServerError as error:
                        self.server.log.warn(f"could not open {channel_id}: {error}")
            await changed.wait()
