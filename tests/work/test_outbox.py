import math
from contextlib import aclosing
from itertools import repeat

import attrs
import pytest
import trio

import tarry
from tarry.actors.ports import PostError
from tarry.messages.codec import to_json
from tarry.messages.config import HostConfig
from tarry.messages.history import Channel, Reply
from tarry.messages.limits import POST_SECONDS
from tarry.messages.work import Outgoing
from tarry.posting import HttpPoster
from tarry.store import outbox as stored
from tarry.store import schema
from tarry.store.sqlite import DIALECT, SqliteDatabase
from tarry.store.store import Store
from tarry.store.transaction import Batch
from tarry.testing import MemoryStore, ScriptedModel, open_test_host
from tests.servers.fake import SILENT, chat
from tests.work.helpers import CHAT, Chat, Sink, alerts, config, crashing, texts

SLACK = "https://hooks.slack.com/services/T0/B0/token"
DISCORD = "https://discord.com/api/webhooks/123/to-ken"


async def test_a_reply_is_posted_with_its_id_as_the_key(store, autojump_clock):
    async with open_test_host(config(ScriptedModel("Hi."), reply_url=CHAT), store) as host:
        reply = await host.ask("oncall:7", "Hello", id="w1")
    (post,) = store.posts
    assert post.body == {"id": reply.id, "agent": "oncall:7", "text": "Hi.", "inReplyTo": ["w1"]}
    assert (post.url, post.headers) == (CHAT, {"Idempotency-Key": reply.id})


@pytest.mark.parametrize("ending", ["stopped", "cut_off", "refused"])
async def test_a_notice_is_posted_with_its_ending(store, ending, autojump_clock):
    async with open_test_host(config(reply_url=CHAT), store) as host:
        (post,) = host.features.outbox.post_reply(Reply("r", "oncall", "No.", (), ending), None)
        await host.wiring.writer.commit(post)
        await trio.sleep(1)
    assert [post.body for post in store.posts] == [
        {"id": "r", "agent": "oncall", "text": "No.", "inReplyTo": [], "ending": ending}
    ]


async def test_a_silent_turn_posts_nothing(store, autojump_clock):
    async with open_test_host(config(ScriptedModel("NO_REPLY"), reply_url=CHAT), store) as host:
        await host.ask("oncall", "Hello")
    assert not store.poster.attempts


async def test_503s_are_retried_with_one_key_in_order_and_with_no_new_model_call(
    store, autojump_clock
):
    store.poster.errors[CHAT] = iter([503] * 3)
    model = ScriptedModel("one", "two")
    async with open_test_host(config(model, reply_url=CHAT), store) as host:
        first, second = await host.ask("oncall", "a"), await host.ask("oncall", "b")
        await trio.sleep(60)
        assert await host.features.outbox.undelivered() == []
    assert [key for _, key in store.poster.attempts] == [first.id] * 4 + [second.id]
    assert (texts(store), len(model.requests)) == (["one", "two"], 2)


async def test_retry_after_is_honoured(store, autojump_clock):
    store.poster.errors[CHAT] = iter([PostError("HTTP 429", 429, 90)])
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await host.ask("oncall", "a")
        await trio.sleep(100)
    (first, _), (second, _) = store.poster.attempts
    assert second - first == 90


async def test_a_reply_outlasts_a_crash_and_the_store_never_holds_its_url(store, autojump_clock):
    store.poster.errors[CHAT] = repeat(503)
    model = ScriptedModel("one")
    async with crashing(config(model, reply_url=CHAT), store) as host:
        reply = await host.ask("oncall", "a")
        await trio.sleep(5)
        (waiting,) = await host.features.outbox.undelivered()
        assert (waiting.id, waiting.state, waiting.error) == (reply.id, "sending", "HTTP 503")
    assert "s3cret" not in "".join(store.backend.db.connection.iterdump())
    store.poster.errors.clear()
    async with open_test_host(config(model, reply_url=CHAT), store):
        await trio.sleep(1)
    assert ([post.body["id"] for post in store.posts], len(model.requests)) == ([reply.id], 1)


async def test_an_orderly_stop_finishes_the_post_in_flight(store, autojump_clock):
    store.poster.seconds = 12
    for _ in range(2):
        async with open_test_host(config(reply_url=CHAT), store) as host:
            await host.ask("oncall", "a", id="once")
            await trio.sleep(1)
    assert len(store.poster.attempts) == len(store.posts) == 1


async def test_a_stop_with_a_backlog_cuts_no_post_short(store, autojump_clock):
    store.poster.seconds = 0.4
    async with open_test_host(config(reply_url=CHAT), store) as host:
        ids = [(await host.ask("oncall", "a")).id for _ in range(10)]
    assert 0 < len(store.posts) < 10
    async with open_test_host(config(reply_url=CHAT), store):
        await trio.sleep(10)
    assert [key for _, key in store.poster.attempts] == ids


async def test_the_url_stays_out_of_the_log_of_a_program_that_embeds_the_host(caplog):
    caplog.set_level("DEBUG")
    with Chat() as chat:
        async with aclosing(HttpPoster()) as poster:
            await poster.post(chat.url, {"text": "Hi."}, {})
    assert (chat.delivered, "s3cret" in caplog.text) == ([{"text": "Hi."}], False)


async def test_a_stop_does_not_wait_for_a_retry(store, autojump_clock):
    store.poster.errors[CHAT] = repeat(503)
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await host.ask("oncall", "a")
        await trio.sleep(100)
    assert trio.current_time() < 101


async def test_a_failing_destination_holds_up_no_other(store, autojump_clock):
    store.poster.errors[CHAT] = repeat(500)
    agents = {
        "down": tarry.AgentConfig(model="offline", reply_url=CHAT),
        "up": tarry.AgentConfig(model=ScriptedModel("fine"), reply_url="https://other.example"),
    }
    async with open_test_host(tarry.Config(agents=agents), store) as host:
        await host.ask("down", "a")
        await host.ask("up", "b")
        await trio.sleep(0.1)
        assert texts(store) == ["fine"]


async def test_a_refused_reply_stands_aside_and_can_be_sent_again(store, autojump_clock):
    store.poster.errors[CHAT] = iter([404])
    async with open_test_host(config(ScriptedModel("one", "two"), reply_url=CHAT), store) as host:
        outbox = host.features.outbox
        first = await host.ask("oncall", "a")
        await host.ask("oncall", "b")
        await trio.sleep(600)
        assert (texts(store), alerts(host)) == (["two"], ["reply-failed"])
        assert [(r.id, r.state) for r in await outbox.undelivered()] == [(first.id, "failed")]
        assert await outbox.resend(first.id) == 1
        await trio.sleep(1)
        assert store.posts[-1].body["id"] == first.id
        with pytest.raises(tarry.NotFoundError):
            await outbox.resend(first.id)


async def test_a_long_outage_alerts_once_and_a_day_of_it_fails_the_reply(store, autojump_clock):
    store.poster.errors[CHAT] = repeat(PostError("HTTP 503", 503, 1_800))
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await host.ask("oncall", "a")
        await trio.sleep(23 * 3_600)
        assert alerts(host) == ["reply-delayed"]
        await trio.sleep(2 * 3_600)
        assert alerts(host) == ["reply-delayed", "reply-failed"]


async def test_discarding_a_stuck_reply_lets_the_next_one_go(store, autojump_clock):
    store.poster.errors[CHAT] = iter([500] * 2)
    async with open_test_host(config(ScriptedModel("one", "two"), reply_url=CHAT), store) as host:
        stuck = await host.ask("oncall", "a")
        await host.ask("oncall", "b")
        await host.features.outbox.discard(stuck.id)
        await trio.sleep(60)
    assert texts(store) == ["two"]


async def test_the_reply_of_a_drained_turn_arrives_while_quiesced(store, autojump_clock):
    async with open_test_host(config(ScriptedModel(seconds=5), reply_url=CHAT), store) as host:
        await host.send("oncall", "a")
        await trio.sleep(1)
        await host.quiesce()
        await trio.sleep(1)
        assert texts(store) == ["Done."]


async def test_discord_gets_parts_that_ping_nobody_and_a_retry_repeats_none(store, autojump_clock):
    text = "@everyone " + "a line of the report\n" * 250
    store.poster.errors[f"{DISCORD}?wait=true"] = iter([None, 503])
    async with open_test_host(config(ScriptedModel(text), reply_url=DISCORD), store) as host:
        await host.ask("oncall", "a")
        await trio.sleep(60)
    parts = [post.body["content"] for post in store.posts]
    assert "".join(parts) == text
    assert [len(part) <= 2_000 and part.endswith("\n") for part in parts] == [True] * 3
    assert all(post.body["allowed_mentions"] == {"parse": []} for post in store.posts)
    assert len({key for _, key in store.poster.attempts}) == 3


async def test_slack_gets_text_that_pings_nobody(store, autojump_clock):
    model = ScriptedModel("<!channel> & @here, mail me@allied.example")
    async with open_test_host(config(model, reply_url=SLACK), store) as host:
        await host.ask("oncall", "a")
    assert texts(store) == ["&lt;!channel&gt; &amp; @\u200bhere, mail me@allied.example"]


@attrs.define
class PickySink(Sink):
    """Fails the posts of the addresses `oncall:bad...`, after `bad_seconds`."""

    error: PostError | None = attrs.Factory(lambda: PostError("HTTP 500", 500))
    bad_seconds: float = 0.0
    bad_attempts: int = 0
    in_flight: int = 0
    most_in_flight: int = 0

    async def post(self, url, body, headers):
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if self.error and body["agent"].startswith("oncall:bad"):
                self.bad_attempts += 1
                await trio.sleep(self.bad_seconds)
                raise self.error or PostError("no answer")
            await super().post(url, body, headers)
        finally:
            self.in_flight -= 1


async def put_in_line(host, *addresses):
    """Store a reply of each address, as the end of a turn would."""
    wiring = host.wiring
    async with trio.open_nursery() as nursery:
        for address in addresses:
            item = Outgoing(wiring.intake.new_id(), address, address, wiring.platform.now())
            nursery.start_soon(wiring.writer.commit, stored.Post(item))


def bad_addresses(count):
    return [f"oncall:bad{number}" for number in range(count)]


async def test_a_failing_address_holds_up_only_its_own_later_replies(autojump_clock):
    store, model = MemoryStore(poster=PickySink()), ScriptedModel("one", "two", "three")
    async with open_test_host(config(model, reply_url=CHAT), store) as host:
        for address in ("oncall:bad", "oncall:bad", "oncall:good"):
            await host.ask(address, "a")
        await trio.sleep(0.1)
        assert texts(store) == ["three"]
        store.poster.error = None
        await trio.sleep(1)
        assert texts(store) == ["three", "one", "two"]


async def test_addresses_post_to_one_channel_side_by_side(server, autojump_clock):
    server.handlers["channels/publish"] = lambda message: (
        SILENT if message["params"]["idempotencyKey"] == "stuck" else {"delivered": True}
    )
    async with open_test_host(server.config()) as host:
        await server.register("chat")
        for id, address in [("stuck", "a:1"), ("behind", "a:1"), ("free", "a:2")]:
            item = Outgoing(id, address, "x", 0, channel=Channel("s", "chat"))
            await host.wiring.writer.commit(stored.Post(item))
        await trio.sleep(1)
        assert [each.id for each in await host.features.outbox.undelivered()] == ["stuck", "behind"]


@pytest.mark.parametrize("bad_seconds", [0, POST_SECONDS])
async def test_many_stuck_addresses_leave_room_for_the_others_and_alert_once(
    bad_seconds, autojump_clock
):
    store = MemoryStore(poster=PickySink(bad_seconds=bad_seconds))
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await put_in_line(host, *bad_addresses(300))
        await trio.sleep(600)
        before = store.poster.bad_attempts
        store.poster.errors[CHAT] = iter([500])
        await put_in_line(host, "oncall:good")
        await trio.sleep(2)
        assert texts(store) == ["oncall:good"]
        assert store.poster.bad_attempts - before <= 12
        assert alerts(host) == ["reply-delayed"]
    assert store.poster.most_in_flight <= 240
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await put_in_line(host, "oncall:later")
        await trio.sleep(0.1)
        assert texts(store) == ["oncall:good", "oncall:later"]
        store.poster.error = None
        await trio.sleep(60)
        assert len(texts(store)) == 302


async def test_first_posts_that_hang_do_not_keep_their_places(autojump_clock):
    store = MemoryStore(poster=PickySink(bad_seconds=POST_SECONDS))
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await put_in_line(host, *bad_addresses(20))
        await put_in_line(host, "oncall:good")
        await trio.sleep(3)
        assert texts(store) == ["oncall:good"]


async def test_a_destination_that_keeps_up_gets_eight_posts_at_once(autojump_clock):
    store = MemoryStore(poster=PickySink(seconds=0.5))
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await trio.sleep(1)
        await put_in_line(host, *[f"oncall:{number}" for number in range(40)])
        await trio.sleep(3)
    assert (len(store.posts), store.poster.most_in_flight) == (40, 8)


@pytest.mark.parametrize(
    ("error", "pauses"),
    [
        (PostError("HTTP 429", 429, 90), True),
        (PostError("HTTP 503", 503, 90), True),
        (PostError("HTTP 500", 500, 90), False),
        (PostError("HTTP 503", 503), False),
    ],
)
async def test_a_url_that_asks_for_a_pause_gets_it_from_every_address_and_agent(
    store, error, pauses, autojump_clock
):
    store.poster.errors[CHAT] = iter([error])
    agents = {name: tarry.AgentConfig(model="offline", reply_url=CHAT) for name in "ab"}
    async with open_test_host(tarry.Config(agents=agents), store) as host:
        await put_in_line(host, "a:1")
        await trio.sleep(0.1)
        await put_in_line(host, "a:2", "b")
        await trio.sleep(89)
        assert (len(store.poster.attempts) == 1) == pauses
        await trio.sleep(2)
        assert sorted(texts(store)) == ["a:1", "a:2", "b"]


async def test_a_backlog_costs_one_commit_for_each_reply(store, autojump_clock):
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await put_in_line(host, *["oncall"] * 100)
        await trio.sleep(1)
        assert len(store.posts) == 100 and host.status().counters.commits < 110


async def test_a_new_reply_is_found_without_a_look_at_the_other_lines(
    store, autojump_clock, monkeypatch
):
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await trio.sleep(1)
        monkeypatch.delattr(stored, "free_lines")
        await put_in_line(host, "oncall")
        await trio.sleep(1)
        assert texts(store) == ["oncall"]


@pytest.mark.parametrize("jump_days", [365, -365])
async def test_a_reply_gets_its_day_of_retries_whatever_the_date_does(
    store, jump_days, autojump_clock
):
    store.poster.errors[CHAT] = repeat(PostError("HTTP 500", 500, 1_800))
    for _ in range(2):
        async with open_test_host(config(reply_url=CHAT), store) as host:
            await host.ask("oncall", "a", id="once")
            await trio.sleep(5 * 3_600)
            store.start_time += jump_days * 86_400
            await trio.sleep(5 * 3_600)
            assert "reply-failed" not in alerts(host)
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await trio.sleep(6 * 3_600)
        assert "reply-failed" in alerts(host)


async def test_resending_all_takes_more_replies_than_one_commit_does(store, autojump_clock):
    store.poster.errors[CHAT] = iter([404] * 250)
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await put_in_line(host, *[f"oncall:{number}" for number in range(250)])
        await trio.sleep(1)
        assert await host.features.outbox.resend() == 250
        await trio.sleep(1)
    assert len(store.posts) == 250


async def test_a_lone_host_fails_a_reply_whose_url_has_left_the_config(store, autojump_clock):
    agents = {"other": tarry.AgentConfig(model="offline", reply_url=CHAT)}
    async with open_test_host(tarry.Config(agents=agents), store) as host:
        await put_in_line(host, "gone")
        await trio.sleep(1)
        assert alerts(host) == ["reply-failed"]


async def test_on_a_shared_store_a_host_leaves_alone_what_it_has_no_config_for(
    tmp_path, postgres_url
):
    def settings(agent, url):
        agents = {agent: tarry.AgentConfig(model="offline", reply_url=url)}
        return tarry.Config(folder=tmp_path, agents=agents, host=HostConfig(store=postgres_url))

    async def wait_until_left(host, count):
        with trio.fail_after(30):
            while len(left := await host.features.outbox.undelivered()) != count:
                await trio.sleep(0.02)
        return [(each.agent, each.state) for each in left]

    longest = "fresh:" + "😀" * 250
    to_server = Outgoing("r", longest, "x", 0, channel=Channel("new", "😀" * 512))
    with Chat() as sink:
        async with tarry.open_host(settings("old", sink.url)) as host:
            await host.wiring.writer.commit(stored.Post(to_server))
            await put_in_line(host, longest)
            await put_in_line(host, "old")
            assert await wait_until_left(host, 2) == [(longest, "waiting")] * 2
        async with tarry.open_host(settings("fresh", sink.url)) as host:
            assert await wait_until_left(host, 1) == [(longest, "waiting")]
            await host.features.outbox.discard("r")
            assert await host.features.outbox.resend() == 0
    assert [body["agent"] for body in sink.delivered] == ["old", longest]


def test_whatever_changes_a_row_takes_the_lock_that_its_claim_takes(store):
    item, db = Outgoing("r", "oncall:1", "x", 0), store.backend.db
    Store(store.backend, "host").commit(Batch(0, True, math.inf, operations=[stored.Post(item)]))
    (lock,) = stored.Claim(stored.line_of(item)).locks(db)
    for operation in (stored.Report(item, None), stored.Resend(["r"]), stored.Discard("r")):
        assert list(operation.locks(db)) == [lock]


async def test_replies_stored_in_format_1_stay_ahead_of_new_ones(store, autojump_clock):
    db = store.backend.db
    db.connection = SqliteDatabase(":memory:").connection
    db.run_script(DIALECT.fill_in(schema.MIGRATIONS[0][0]))
    old = [("oncall:bad", "sending"), ("oncall:good", "waiting"), ("oncall:bad", "waiting")]
    for number, (address, state) in enumerate(old):
        body = to_json(Outgoing(f"r{number}", address, f"old {number}", 0)).decode()
        sql = "INSERT INTO outbox (id, line, state, owner, body) VALUES (?, ?, ?, 'gone', ?)"
        db.query(sql, (f"r{number}", '"oncall"', state, body))
    schema.migrate(db, 1, DIALECT)
    store.poster = PickySink()
    async with open_test_host(config(reply_url=CHAT), store) as host:
        await put_in_line(host, "oncall:bad")
        await trio.sleep(5)
        assert texts(store) == ["old 1"]
        store.poster.error = None
        await trio.sleep(60)
    assert texts(store) == ["old 1", "old 0", "old 2", "oncall:bad"]


async def test_a_stop_waits_for_a_slow_publish_before_it_stops_the_server(
    server, store, nursery, autojump_clock
):
    async def answer_later(message):
        await trio.sleep(10)
        server.reply(message, {"delivered": True})

    server.handlers["channels/publish"] = lambda m: nursery.start_soon(answer_later, m) or SILENT
    for _ in range(2):
        async with open_test_host(server.config(), store):
            await server.register("chat")
            await server.say(chat("1", "hello"))
            await trio.sleep(1)
    assert len(server.got("channels/publish")) == 1


async def test_a_stop_waits_neither_for_a_server_that_is_down_nor_for_a_pause(
    server, store, autojump_clock
):
    server.up = False
    store.poster.errors[CHAT] = repeat(PostError("HTTP 429", 429, 90))
    async with open_test_host(server.config(agent={"reply_url": CHAT}), store) as host:
        item = Outgoing("r", "a", "x", 0, channel=Channel("s", "chat"))
        await host.wiring.writer.commit(stored.Post(item))
        await put_in_line(host, *[f"a:{number}" for number in range(20)])
        await trio.sleep(1)
    assert trio.current_time() < 1.1
