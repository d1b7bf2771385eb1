"""Slack's side of `tarry.chats.adapter.Adapter`."""

from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import trio

from tarry.chats.adapter import Adapter, ChatError, File, Inbox, Post, Pressed
from tarry.chats.slack import posts
from tarry.chats.slack.api import Api, text_field
from tarry.chats.slack.events import from_payload
from tarry.chats.slack.history import Sweeper, find_post
from tarry.chats.slack.hook import read_payload
from tarry.chats.slack.names import Names
from tarry.chats.slack.socket_mode import Sockets
from tarry.chats.web import Web
from tarry.messages.config.chat import ChatConfig
from tarry.plugin import Finding, ReadBody, root_cause, slack_markup

# Each scope that the bot's token needs, and what for.
SCOPES = {
    "chat:write": "post",
    "channels:history": "read public channels",
    "groups:history": "read private channels",
    "im:history": "read direct messages",
    "mpim:history": "read group messages",
    "channels:read": "list its public channels",
    "groups:read": "list its private channels",
    "im:read": "list its direct messages",
    "mpim:read": "list its group messages",
    "files:read": "download images and documents",
    "users:read": "learn people's names",
}
_HOOK_WAIT_SECONDS = 30.0


class SlackAdapter(Adapter):
    """One Slack bot. It uses Socket Mode if it has an `app_token`, and else the Events API."""

    part_chars = 3_900
    typing_seconds = 60.0  # Slack drops a status after two minutes.

    def __init__(self, config: ChatConfig, web: Web, now: Callable[[], float]) -> None:
        self.takes_hook = config.signing_secret is not None
        self._config = config
        self._now = now
        self._api = Api(config, web)
        self._names = Names(self._api, now)
        self._catching_up = trio.Lock()

    async def receive(self, cursor: str | None, inbox: Inbox) -> NoReturn:
        sweeper = Sweeper(self._api, self._names, inbox, self._now, cursor)
        sockets = None if self.takes_hook else Sockets(self._api)
        try:
            async with trio.open_nursery() as nursery:
                async with self._catching_up:
                    await self._api.try_token()
                    if sockets:  # It opens first, so that no message falls between the two.
                        await nursery.start(sockets.run)
                    await sweeper.catch_up()
                if sockets:
                    nursery.start_soon(self._take_envelopes, sockets, inbox)
                await sweeper.keep_sweeping()
        except ExceptionGroup as errors:
            cause = root_cause(errors)
        raise cause

    async def _take_envelopes(self, sockets: Sockets, inbox: Inbox) -> NoReturn:
        us = await self._api.identity()
        while True:
            envelopes = await sockets.next_envelopes()
            events = [event for each in envelopes for event in from_payload(each.payload, us)]
            if events:
                await inbox.take(await self._names.readable(events, inbox.hears), None)
            for envelope in envelopes:
                await envelope.acknowledge()

    async def receive_hook(
        self, headers: Mapping[str, str], read_body: ReadBody, inbox: Inbox
    ) -> object:
        assert self._config.signing_secret
        payload = await read_payload(headers, read_body, self._config.signing_secret, self._now())
        match payload:
            case {"type": "url_verification", "challenge": str(challenge)}:
                return {"challenge": challenge}
        events = from_payload(payload, await self._api.identity())
        # What was missed goes first. A press does not wait, as Slack never sends one again.
        if not all(isinstance(event, Pressed) for event in events):
            with trio.move_on_after(_HOOK_WAIT_SECONDS):
                async with self._catching_up:
                    pass
        if events:
            await inbox.take(await self._names.readable(events, inbox.hears), None)
        return {}

    async def post(self, post: Post) -> str:
        since = post.maybe_sent_since
        if since is not None and (
            id := await find_post(self._api, post.room, post.thread, post.key, since)
        ):
            return id
        content = posts.content(post.text, post.approval_id)
        answer = await self._api.call(
            "chat.postMessage",
            **{**content, "blocks": content["blocks"] or None},
            channel=post.room,
            thread_ts=post.thread,
            metadata=posts.metadata(post.key),
            # For a preview, Slack would fetch any URL that a model was talked into writing.
            unfurl_links=False,
            unfurl_media=False,
        )
        return text_field(answer, "ts")

    async def replace(self, message_id: str, post: Post) -> None:
        content = posts.content(post.text)
        await self._api.call("chat.update", **content, channel=post.room, ts=message_id)

    async def show_typing(self, room: str, thread: str | None, is_typing: bool) -> None:
        """Bots cannot type in Slack. They can set a status, in a thread, in some workspaces."""
        if thread is None:
            return
        status = "is working…" if is_typing else ""
        try:
            await self._api.call(
                "assistant.threads.setStatus", channel_id=room, thread_ts=thread, status=status
            )
        except ChatError as error:
            if error.kind == "too_fast":
                raise

    async def answer_press(self, pressed: Pressed, text: str) -> None:
        await self._api.call(
            "chat.postEphemeral",
            channel=pressed.room,
            user=pressed.person.id,
            thread_ts=pressed.reference,
            text=slack_markup.escape(text),
        )

    async def download(self, file: File, most_bytes: int) -> bytes:
        return await self._api.download(file, most_bytes)

    async def check(self) -> Sequence[Finding]:
        us, findings = await self._api.try_token(), []
        if us.bot_id is None and not self._config.token.startswith("xoxb-"):
            findings.append(Finding("token is a person's. Use the bot's, which starts with xoxb-."))
        if us.scopes is None:
            findings.append(Finding("The server does not list the token's scopes.", False))
        findings += [
            Finding(
                f"token lacks the scope {scope}, which the bot needs to {purpose}. Add it under "
                "OAuth & Permissions, and install the app again."
            )
            for scope, purpose in SCOPES.items()
            if us.scopes is not None and scope not in us.scopes
        ]
        if self._config.app_token:
            try:
                await self._api.socket_url()  # No event is sent until the URL is connected to.
            except ChatError as error:
                advice = "It must be an app-level token with the scope connections:write."
                findings.append(Finding(f"app_token does not work. {error}. {advice}"))
        return findings

    async def check_room(self, room: str) -> None:
        await self._api.read_pages("conversations.history", {"channel": room}, 1)
