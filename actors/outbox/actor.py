"""The outbox: where a reply goes, and what an operator can do about one that has not arrived.

It goes on while the host is quiesced: what it carries is finished work.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

import trio

from tarry.actors.alerts import Alerts
from tarry.actors.outbox.backlog import Backlog
from tarry.actors.outbox.courier import Courier, describe_destination
from tarry.actors.outbox.dispatcher import Dispatcher
from tarry.actors.outbox.formats import ReplyUrl
from tarry.actors.outbox.throttle import Throttle
from tarry.actors.platform import Platform
from tarry.actors.ports import ChannelSink, ChatSink, PostError
from tarry.actors.reader import Reader
from tarry.actors.runtime.nurseries import until
from tarry.actors.service import StopRequest
from tarry.actors.signals import Signals
from tarry.actors.tracer import Tracer
from tarry.actors.writer import Writer
from tarry.messages.access import OWNER, Grant
from tarry.messages.codec import iso_time
from tarry.messages.config import Config
from tarry.messages.errors import NotFoundError
from tarry.messages.history import Channel, Reply
from tarry.messages.status import LineStatus
from tarry.messages.work import Outgoing, Undelivered
from tarry.messages.writes import agent_of
from tarry.store import outbox, tasks
from tarry.store.operation import Operation
from tarry.store.task_steps import PostFromChild

LISTED = 1_000
_RESENT_AT_ONCE = 200  # Each takes a lock, and PostgreSQL has room for only a few thousand.
_LAST_START_SECONDS = 0.5  # At a stop, posts may still begin for this long.
_LEAST_FINISH_SECONDS = 2.0


class Outbox:
    """Delivers stored replies, and lists, resends and discards those that have not arrived."""

    def __init__(
        self,
        config: Config,
        sinks: Mapping[str, ChannelSink | ChatSink],
        platform: Platform,
        writer: Writer,
        reader: Reader,
        signals: Signals,
        alerts: Alerts,
        tracer: Tracer | None,
    ) -> None:
        self.stop = StopRequest(_LEAST_FINISH_SECONDS)
        self._sinks = sinks  # The key is the `server` of the sink's channels.
        self._platform = platform
        self._writer = writer
        self._reader = reader
        self._signals = signals
        self._alerts = alerts
        self._tracer = tracer
        self._couriers: dict[str, Courier] = {}
        self._backlog = Backlog(self._couriers, reader, alerts, platform.now)
        self._urls = {
            name: ReplyUrl.of(agent.reply_url, agent.reply_format)
            for name, agent in config.agents.items()
            if agent.reply_url
        }

    def post(self, item: Outgoing, *, is_reply: bool = False) -> tuple[Operation[Any], ...]:
        """What to commit to have `item` delivered. Nothing, if it has nowhere to go."""
        is_from_child = not item.channel and tasks.may_be_child(item.agent)
        if not (is_from_child or item.channel or agent_of(item.agent) in self._urls):
            return ()
        if self._tracer:
            item = self._tracer.stamp_outgoing(item, is_reply=is_reply)
        if is_from_child:
            return (PostFromChild(item, is_reply, frozenset(self._urls)),)
        return (outbox.Post(item),)

    def post_reply(self, reply: Reply, channel: Channel | None) -> tuple[Operation[Any], ...]:
        if not reply.text:
            return ()
        now = self._platform.now()
        item = Outgoing(
            reply.id, reply.agent, reply.text, now, reply.in_reply_to, channel, ending=reply.ending
        )
        return self.post(item, is_reply=True)

    def statistics(self) -> LineStatus:
        """The replies that wait, as they were counted about a second ago."""
        return self._backlog.statistics()

    async def undelivered(self, *, grant: Grant = OWNER) -> list[Undelivered]:
        """Up to 1,000 replies that have not arrived, the failed ones first."""
        return [
            Undelivered(
                item.id,
                item.agent,
                state,
                describe_destination(item),
                item.text,
                iso_time(item.at),
                item.error,
            )
            for state, item in await self._reader.read(outbox.undelivered, LISTED, grant)
        ]

    async def address_of(self, id: str) -> str | None:
        """The address that an undelivered reply is from, if there is one with that id."""
        return await self._reader.read(outbox.address_of, id) if id.isprintable() else None

    async def _is_within(self, grant: Grant, id: str) -> bool:
        if grant.covers_all:
            return id.isprintable()
        address = await self.address_of(id)
        return address is not None and grant.covers(address)

    async def resend(self, id: str | None = None, *, grant: Grant = OWNER) -> int:
        """Send a failed reply again under its old key, or all of them. Returns how many."""
        if id is None:
            ids = await self._reader.read(outbox.failed_ids, grant)
        else:
            ids = [id] if await self._is_within(grant, id) else []
        count = 0
        for start in range(0, len(ids), _RESENT_AT_ONCE):
            resend = outbox.Resend(ids[start : start + _RESENT_AT_ONCE])
            count += await self._writer.commit_soon(resend)
        if id is not None and not count:
            raise NotFoundError(f"No failed reply has the id {id!r}.")
        return count

    async def discard(self, id: str, *, grant: Grant = OWNER) -> None:
        """Give up on a reply, and let those behind it go. It stays in the history."""
        is_within = await self._is_within(grant, id)
        if not is_within or not await self._writer.commit_soon(outbox.Discard(id)):
            raise NotFoundError(f"No undelivered reply has the id {id!r}.")

    async def run(self) -> None:
        """When it is asked to stop, it lets the posts in flight end, so that none is repeated."""
        self._couriers.clear()
        async with trio.open_nursery() as posts, trio.open_nursery() as couriers:
            couriers.start_soon(self._count_backlog)
            new_courier = partial(
                Courier,
                send=self._send,
                writer=self._writer,
                alerts=self._alerts,
                posts=posts,
                stopping=self.stop.asked,
                note_change=self._backlog.note_change,
            )
            await Dispatcher(
                new_courier=new_courier,
                throttles=self._new_throttles(),
                couriers=couriers,
                stopping=self.stop.asked,
                signals=self._signals,
                reader=self._reader,
                run_id=self._platform.run_id,
                shared=self._platform.backend.shared,
                by_line=self._couriers,
                note_change=self._backlog.note_change,
            ).run()
            couriers.cancel_scope.relative_deadline = _LAST_START_SECONDS

    async def _count_backlog(self) -> None:
        async with until(self.stop.asked.wait):
            await self._backlog.run()

    def _new_throttles(self) -> dict[str, Throttle]:
        """One for each destination in the config. Agents that post to one URL share its rate."""
        by_url: defaultdict[str, Throttle] = defaultdict(Throttle)
        throttles = {
            outbox.url_destination(agent): by_url[destination.url]
            for agent, destination in self._urls.items()
        }
        return throttles | {outbox.server_destination(name): Throttle() for name in self._sinks}

    async def _send(self, item: Outgoing, was_tried: bool) -> int:
        if self._tracer is None:
            return await self._deliver(item, was_tried, None)
        with self._tracer.delivery(item) as traceparent:
            return await self._deliver(item, was_tried, traceparent)

    async def _deliver(self, item: Outgoing, was_tried: bool, traceparent: str | None) -> int:
        if channel := item.channel:
            sink = self._sinks.get(channel.server)
            if sink is None:
                raise PostError(f"the config has no server, chat or plugin {channel.server}", 404)
            if isinstance(sink, ChatSink):
                return await sink.send(item, was_tried)
            await self._publish(sink, channel, item)
            return len(item.text)
        destination = self._urls.get(agent_of(item.agent))
        if destination is None:
            raise PostError("the agent no longer has a reply_url", 404)
        body, sent_chars = destination.next_body(item)
        headers = destination.headers(body["id"])
        if traceparent:
            headers = {**headers, "traceparent": traceparent}
        await self._platform.poster.post(destination.url, body, headers)
        return sent_chars

    async def _publish(self, sink: ChannelSink, channel: Channel, item: Outgoing) -> None:
        """A stop waits for the posts in flight, and one whose sink is not ready is not one."""
        is_ready = False
        async with until(self.stop.asked.wait):
            await sink.wait_ready()
            is_ready = True
        if not is_ready:
            raise PostError("it is not connected, and the host is stopping")
        await sink.publish(channel, item.text, item.id)
