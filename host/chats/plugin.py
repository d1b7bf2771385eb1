"""Chats as a plugin."""

from collections.abc import Callable
from importlib import import_module

import attrs
import trio

from tarry.chats.adapter import Adapter, ChatError
from tarry.chats.connection import Connection
from tarry.chats.controls import Controls
from tarry.chats.drafts import Drafts
from tarry.chats.incoming import Incoming
from tarry.chats.names import Names
from tarry.chats.outgoing import RoomPoster
from tarry.chats.trouble import Trouble
from tarry.chats.web import Web
from tarry.messages.config import ChatConfig, Config
from tarry.messages.config.chat import room_named
from tarry.messages.history import Channel
from tarry.messages.secrets import Secrets
from tarry.plugin import ChatSink, Finding, Parts, PluginContext, Presence, Service

_TYPING_DELAY_SECONDS = 0.3  # A quick answer needs no typing, and must not wait behind it.


def make_adapter(config: ChatConfig, web: Web, now: Callable[[], float]) -> Adapter:
    """A platform's module is imported only by a host that uses it."""
    module = import_module(f"tarry.chats.{config.platform}")
    adapter: Adapter = getattr(module, f"{config.platform.title()}Adapter")(config, web, now)
    return adapter


def chats(context: PluginContext) -> Parts:
    by_name = {name: _build(context, name, each) for name, each in context.config.chats.items()}

    async def check() -> list[Finding]:
        return [
            finding for chat in by_name.values() for finding in await chat.check(context.config)
        ]

    return Parts(
        services=[Service(chat.names.source, chat.run) for chat in by_name.values()],
        sinks={chat.names.source: chat.sink for chat in by_name.values()},
        turn_listeners=[chat.presence.on_turn for chat in by_name.values()],
        routes={
            name: chat.connection.receive_hook
            for name, chat in by_name.items()
            if chat.adapter.takes_hook
        },
        check=check,
    )


@attrs.frozen(kw_only=True)
class _Chat:
    """The parts of one `[chats.NAME]` table."""

    names: Names
    web: Web
    adapter: Adapter
    trouble: Trouble
    connection: Connection
    presence: Presence
    sink: ChatSink

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self.presence.run)
                await self.connection.run()
        finally:
            await self._close()

    async def check(self, config: Config) -> list[Finding]:
        try:
            findings = [*await self.adapter.check(), *await self._check_rooms(config)]
        except ChatError as error:
            findings = [Finding(f"{self.trouble.describe(error)}.")]
        finally:
            await self._close()
        return [attrs.evolve(it, text=f"chats.{self.names.chat}: {it.text}") for it in findings]

    async def _check_rooms(self, config: Config) -> list[Finding]:
        findings = []
        for key, target in config.post_targets.items():
            if (room := room_named(target or "")) and room.server == self.names.source:
                try:
                    await self.adapter.check_room(room.id)
                except ChatError as error:
                    cause = self.trouble.describe(error)
                    findings.append(
                        Finding(f"{key} names {room.id}, which cannot be used: {cause}.")
                    )
        return findings

    async def _close(self) -> None:
        with trio.move_on_after(1, shield=True):
            await self.web.aclose()


def _build(context: PluginContext, name: str, config: ChatConfig) -> _Chat:
    names, web, now = Names(name, config.agent), Web(), context.now
    writer, reader = context.writer, context.reader
    adapter = make_adapter(config, web, now)
    secrets = Secrets(filter(None, [config.token, config.app_token, config.signing_secret]))
    trouble = Trouble(names, context.alerts, writer, secrets, now)
    incoming = Incoming(
        names=names,
        allow=config.allow,
        adapter=adapter,
        controls=Controls(names, config.approvers, adapter, context.commands, reader),
        trouble=trouble,
        intake=context.intake,
        writer=writer,
        reader=reader,
        now=now,
    )
    poster = RoomPoster(
        names=names, adapter=adapter, trouble=trouble, writer=writer, reader=reader, now=now
    )

    async def show_typing(channel: Channel, is_typing: bool) -> None:
        await adapter.show_typing(channel.id, channel.thread_id, is_typing)

    return _Chat(
        names=names,
        web=web,
        adapter=adapter,
        trouble=trouble,
        connection=Connection(
            incoming, f"chat:{name}:{config.platform}", context.run_id, context.shared
        ),
        presence=Presence(
            server=names.source,
            turns=context.turns,
            show_typing=show_typing,
            every_seconds=adapter.typing_seconds,
            delay_seconds=_TYPING_DELAY_SECONDS,
            beside=Drafts(names, adapter, context.events).follow if adapter.has_drafts else None,
        ),
        sink=ChatSink(poster.send, poster.announce),
    )
