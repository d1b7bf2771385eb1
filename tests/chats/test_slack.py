"""What is particular to Slack. Most of these tests hold the adapter alone against the fake."""

import json
import time
from pathlib import Path

import attrs
import httpx2
import pytest
import trio

from tarry.chats.adapter import ChatError, Echo, Edited, File, Inbox, Malformed, Missed, Post, Said
from tarry.chats.slack import SlackAdapter, history, socket_mode
from tarry.chats.slack.adapter import SCOPES
from tarry.chats.web import Web
from tarry.messages.config.chat import ChatConfig
from tests.chats import fake_slack
from tests.chats.driver import eventually
from tests.chats.fake_slack import BOT_USER, signed
from tests.chats.slack_driver import SlackDriver, seen
from tests.processes import HostProcess

DAY = 24 * 3600


@pytest.fixture
def unstarted_driver(request):
    return SlackDriver(uses_socket=getattr(request, "param", "socket") == "socket")


on_events_api = pytest.mark.parametrize("unstarted_driver", ["events"], indirect=True)


class Bot:
    """An adapter, with a list in place of the host's store."""

    def __init__(self, driver, nursery):
        self.slack, self.web = driver.slack, Web()
        self.config = ChatConfig(agent="a", allow=["*"], **driver.config())
        self.adapter = SlackAdapter(self.config, self.web, time.time)
        self.inbox = Inbox(take=self._take, hears=lambda _: True, threads_since=self._threads)
        self.room = self.slack.add_room("C")
        self.events, self.cursors, self.threads = [], [], []
        self.disk = trio.Lock()
        self.error = None
        self._nursery = nursery

    async def _take(self, events, cursor):
        async with self.disk:
            self.events += events
            self.cursors += [float(cursor)] if cursor else []

    async def _threads(self, since):
        return self.threads

    def start(self, since=None):
        async def receive():
            try:
                await self.adapter.receive(since and f"{since:.6f}", self.inbox)
            except ChatError as error:
                self.error = error

        self._nursery.start_soon(receive)

    async def connect(self, since=None):
        self.start(since)
        await eventually(lambda: self.cursors)

    def say(self, text, *, age=None, **fields):
        if age is not None:
            fields["ts"] = f"{time.time() - age:.6f}"
        return self.slack.add_message(self.room, **{"user": "UALICE", "text": text, **fields})

    @property
    def texts(self):
        return [event.text for event in self.events if isinstance(event, Said)]

    async def heard(self, text, **fields):
        ts = self.say(text, **fields)
        return await eventually(lambda: next((e for e in self.events if e.id == ts), None))

    async def post(self, text, **fields):
        return await self.adapter.post(Post(**{"room": self.room, "key": "k", **fields}, text=text))


@pytest.fixture
async def bot(driver, nursery):
    bot = Bot(driver, nursery)
    try:
        yield bot
    finally:
        await bot.web.aclose()


async def test_an_envelope_is_acknowledged_only_once_it_is_stored(bot):
    await bot.connect()
    async with bot.disk:
        bot.say("q1")
        await eventually(lambda: bot.disk.statistics().tasks_waiting)
        await bot.slack.sockets[0].ping()
        assert bot.slack.unacknowledged
    await eventually(lambda: not bot.slack.unacknowledged)
    assert bot.texts == ["q1"]


async def test_the_next_connection_opens_while_the_last_is_still_read(bot):
    await bot.connect()
    [old] = bot.slack.sockets
    await old.send_message('{"type": "disconnect", "reason": "warning"}')
    await eventually(lambda: len(bot.slack.sockets) == 2)
    bot.slack.sockets.reverse()
    await bot.heard("on the old one")
    await old.aclose()
    await eventually(lambda: len(bot.slack.sockets) == 1)
    await bot.heard("on the new one")
    assert bot.error is None


async def test_a_connection_that_has_died_in_silence_is_noticed(bot, monkeypatch):
    monkeypatch.setattr(socket_mode, "PING_SECONDS", 0.05)
    bot.start()
    [socket] = await eventually(lambda: bot.slack.sockets)
    monkeypatch.setattr(socket, "_send", lambda event: trio.lowlevel.checkpoint())
    error = await eventually(lambda: bot.error)
    assert error.kind == "unreachable" and "ping" in str(error)


@pytest.mark.parametrize(
    "frame",
    [
        "not JSON",
        '{"envelope_id": "e", "payload": []}',
        '{"envelope_id": "e", "payload": {"type": "event_callback", "event": 1}}',
    ],
)
async def test_a_frame_that_makes_no_sense_is_set_aside(bot, frame):
    await bot.connect()
    bot.slack.unacknowledged.add("e")
    await bot.slack.sockets[0].send_message(frame)
    bot.say("q1")
    await eventually(lambda: bot.texts)
    assert [type(event) for event in bot.events] == [Malformed, Said]


async def test_a_gap_is_filled_in_order_and_before_live_events(bot):
    bot.slack.is_delivering = False
    known, recent = bot.say("known", age=30 * DAY), bot.say("recent", age=3 * DAY)
    bot.threads = [(bot.room, known)]
    missed = [f"q{number}" for number in range(60)]
    for number, text in enumerate(missed):
        bot.say(text, thread_ts=[None, known, recent][number % 3])
    bot.slack.is_delivering = True
    bot.slack.failures["conversations.replies"] = [None, 429]
    async with bot.disk:
        bot.start(since=time.time() - 3600)
        await eventually(lambda: bot.disk.statistics().tasks_waiting)
        bot.say("live")
    await eventually(lambda: "live" in bot.texts)
    assert bot.texts == [*missed, "live"]


async def test_what_was_edited_in_a_gap_comes_as_an_edit(bot):
    bot.slack.is_delivering = False
    before, during = bot.say("q1", age=7200), bot.say("q2")
    bot.slack.edit(bot.room, before, "q3")
    bot.slack.edit(bot.room, during, "q4")
    await bot.connect(since=time.time() - 3600)
    shown = [(type(event), getattr(event, "said", event).id) for event in bot.events]
    assert shown == [(Edited, before), (Said, during), (Edited, during)]


async def test_the_cursor_waits_for_old_threads_that_live_events_did_not(bot):
    bot.slack.is_delivering = False
    for number in range(45):
        bot.threads.append((bot.room, first := bot.say("old", age=30 * DAY + number)))
        bot.say(f"q{number}", thread_ts=first)
    since = int(time.time()) - 3600
    await bot.connect(since)
    await eventually(lambda: len(bot.cursors) == 2)
    assert bot.cursors[0] == since < bot.cursors[1] and len(set(bot.texts)) == 45


async def test_a_room_whose_history_is_out_of_reach_is_reported(bot):
    bot.slack.failures["conversations.history"] = ["not_in_channel"]
    await bot.connect(since=time.time() - 3600)
    [missed] = bot.events
    assert missed == Missed("Slack answered conversations.history with not_in_channel.", bot.room)


async def test_a_missing_scope_is_named_and_leaves_the_cursor(bot):
    bot.slack.scopes.remove("channels:history")
    bot.start(since=time.time() - 3600)
    error = await eventually(lambda: bot.error)
    assert error.kind == "refused" and "channels:history" in str(error) and not bot.cursors


@on_events_api
async def test_a_hook_moves_no_cursor_and_a_sweep_finds_what_no_hook_brought(bot, monkeypatch):
    monkeypatch.setattr(history, "SWEEP_SECONDS", 0.05)
    event = {"type": "message", "channel": bot.room, "user": "UBOB", "text": "q1", "ts": "1.5"}
    body = json.dumps({"type": "event_callback", "event": event}).encode()

    async def read_body(most_bytes):
        return body

    await bot.adapter.receive_hook(signed(body), read_body, bot.inbox)
    assert (bot.texts, bot.cursors) == (["q1"], [])
    await bot.connect()
    ts = bot.say("q2")
    await eventually(lambda: "q2" in bot.texts)
    assert max(bot.cursors) < float(ts)


@on_events_api
async def test_only_a_fresh_and_signed_request_is_answered(team, driver):
    body = b'{"type": "url_verification", "challenge": "abc"}'
    wrong = [{}, signed(body, secret="other"), signed(body, age=400), signed(body + b" ")]
    async with team.open(), httpx2.AsyncClient(verify=False, trust_env=False) as client:
        url = driver.slack.hook_url
        for headers in wrong:
            assert (await client.post(url, content=body, headers=headers)).status_code == 401
        answer = await client.post(url, content=body, headers=signed(body))
        assert (answer.status_code, answer.json()) == (200, {"challenge": "abc"})


async def test_markup_becomes_plain_text_with_names(bot):
    await bot.connect()
    said = await bot.heard(
        "ask <@UBOB> in <#C1|ops>, <!here>: 1 &lt; 2 &amp;lt; <https://a.example/?a=1&amp;b=2> "
        "<https://a.example|the docs> <mailto:b@a.example|b@a.example>"
    )
    assert said.author.label == "alice (UALICE)"
    assert said.text == (
        "ask @bob in #ops, @here: 1 < 2 &lt; https://a.example/?a=1&b=2 "
        "the docs (https://a.example) b@a.example"
    )


async def test_a_reply_says_whom_it_may_be_meant_for(bot):
    await bot.connect()
    theirs, ours = bot.say("q1"), await bot.post("q2")
    replies = [
        await bot.heard("yes", thread_ts=theirs),
        await bot.heard("<@UBOB> look", thread_ts=theirs),
        await bot.heard(f"<@{BOT_USER}> look", thread_ts=ours),
    ]
    flags = [(said.answers_latest, said.answers_us, said.mentions_us) for said in replies]
    assert flags == [(True, False, False), (False, False, False), (True, True, True)]
    assert Echo(bot.room, ours, "k") in bot.events


async def test_two_edits_in_a_second_differ_and_a_preview_is_no_edit(bot):
    await bot.connect()
    ts = bot.say("q1")
    message = dict(bot.slack.rooms[bot.room][ts])
    for change in [{}, *({"text": text, "edited": {"ts": "9.000000"}} for text in "ab")]:
        bot.slack.send_event(bot.room, {"subtype": "message_changed", "message": message | change})
    await eventually(lambda: len(bot.events) == 3)
    assert [event.said.text for event in bot.events[1:]] == ["a", "b"]
    assert bot.events[1].edit_id != bot.events[2].edit_id


@pytest.mark.parametrize("in_thread", [False, True])
async def test_a_post_that_may_have_arrived_is_looked_for_first(bot, in_thread):
    fields = {"thread": bot.say("q1") if in_thread else None, "maybe_sent_since": time.time()}
    first = await bot.post("q2", **fields)
    for _ in range(10):
        bot.say("more", thread_ts=fields["thread"])
    assert await bot.post("q2", **fields) == first
    assert await bot.post("q2", **fields, key="other") != first
    assert bot.slack.calls.count("chat.postMessage") == 2


async def test_only_the_person_who_pressed_is_told_and_in_the_thread(bot):
    await bot.connect()
    ts = await bot.post("Run this?", thread=(first := bot.say("q1")), approval_id="7")
    bot.slack.press(bot.room, "UBOB", ts, "Deny")
    [pressed] = await eventually(lambda: [e for e in bot.events if hasattr(e, "decision")])
    assert (pressed.message_id, pressed.approval_id, pressed.decision) == (ts, "7", "deny")
    await bot.adapter.answer_press(pressed, "No <!here>")
    assert bot.slack.ephemeral == [("UBOB", first, "No &lt;!here&gt;")]


async def test_an_approvals_code_shows_exactly(bot):
    code = "``` *a* <!channel> @here &amp; <https://a.example|b>\n  _c_"
    ts = await bot.post(f"Run this?\n````json\n{code}\n````", approval_id="7")
    shown = seen(bot.slack.rooms[bot.room][ts])
    assert shown.code == [code] and shown.has_buttons and not shown.pings


@pytest.mark.parametrize("piece", ["&", "語", "q\n```\nq\n```\n"])
async def test_a_post_of_the_greatest_length_is_shown_whole(bot, piece):
    text = piece * (bot.adapter.part_chars // len(piece))
    ts = await bot.post(text)
    assert seen(bot.slack.rooms[bot.room][ts]).text.count(piece[0]) == text.count(piece[0])


async def test_the_token_goes_with_no_download_from_elsewhere(bot, nursery):
    elsewhere = fake_slack.FakeSlack()
    await elsewhere.start(nursery)
    with pytest.raises(ChatError, match="not stored by Slack"):
        await bot.adapter.download(File(f"{elsewhere.url}/api/auth.test", "image/png"), 100)
    assert not elsewhere.calls


async def test_the_page_for_signing_in_is_not_taken_for_a_file(bot):
    bot.slack.files["/a.png"] = b"png"
    bot.slack.scopes.remove("files:read")
    with pytest.raises(ChatError, match="files:read"):
        await bot.adapter.download(File(f"{bot.slack.url}/a.png", "image/png"), 100)


@pytest.mark.parametrize("ending", ["", "/api", "/api/"])
async def test_check_names_each_missing_scope_and_a_wrong_app_token(bot, ending):
    assert not await bot.adapter.check()
    bot.slack.scopes -= {"im:history", "files:read"}
    config = attrs.evolve(bot.config, url=bot.slack.url + ending, app_token="xapp-wrong")
    first, second, third = await SlackAdapter(config, bot.web, time.time).check()
    assert "im:history" in first.text and "files:read" in second.text
    assert "app_token" in third.text and "xapp-wrong" not in third.text
    assert not bot.slack.sockets


def test_the_manifest_asks_for_the_scopes_that_are_checked():
    manifest = json.loads((Path(__file__).parents[2] / "examples/slack/manifest.json").read_text())
    assert set(manifest["oauth_config"]["scopes"]["bot"]) == set(SCOPES)


async def test_a_sigkill_between_a_post_and_its_answer_doubles_and_loses_nothing(driver, tmp_path):
    slack, room = driver.slack, await driver.direct_room("alice")
    keys = "".join(f'{key} = "{value}"\n' for key, value in driver.config().items())
    config = f'[agents.a]\nmodel = "offline"\n[chats.team]\nagent = "a"\nallow = ["U*"]\n{keys}'
    host = HostProcess(tmp_path, config)

    async def answered():
        return [
            tag for post in await driver.posts(room) for tag in ("q1", "q2") if tag in post.text
        ]

    async def has_answered_both():
        return "q2" in await answered()

    with await trio.to_thread.run_sync(host.start):
        await driver.host_started(None)
        slack.failures["chat.postMessage"] = ["hang"]
        await driver.say(room, "alice", "q1")
        slack.is_delivering = False
        await eventually(answered)
    await driver.say(room, "alice", "q2")
    with await trio.to_thread.run_sync(host.start):
        await eventually(has_answered_both)
    assert await answered() == ["q1", "q2"]
