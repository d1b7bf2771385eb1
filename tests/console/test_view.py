"""The view, drawn from a state that was recorded during the demo's quiesce."""

import io
import json
import re
from pathlib import Path

import attrs
import pytest
from rich.cells import cell_len
from rich.console import Console

from tarry.console.app import paint
from tarry.console.state import Prompt, Pulse, Question, Refusal, State, Transcript
from tarry.console.view.parts import sparkline
from tarry.messages.codec import converter
from tarry.messages.history import Entry, Image, Message, Text, ToolCall
from tarry.messages.status import Alert, Counters, Status
from tarry.messages.work import Approval

RECORDED = json.loads(Path(__file__).with_name("recorded.json").read_text())
SIZES = [(80, 24), (200, 60)]
both_sizes = pytest.mark.parametrize("size", SIZES)


@pytest.fixture
def state():
    state = State(now=RECORDED["now"], transcript=Transcript("oncall"))
    state.report(converter.structure(RECORDED["status"], Status))
    state.transcript.extend(converter.structure(RECORDED["entries"], list[Entry]))
    state.approvals = converter.structure(RECORDED["approvals"], list[Approval])
    return state


def draw(state, size):
    lines = paint(state, Console(file=io.StringIO(), width=size[0], height=size[1]))
    assert [cell_len(line) for line in lines] == [size[0]] * size[1]
    return "\n".join(lines)


def line_with(text, screen):
    return next(line for line in screen.splitlines() if text in line)


def change(state, mode=None, row=None, **fields):
    status = attrs.evolve(state.status, **fields)
    rows = [
        attrs.evolve(each, **(row or {})) if each.address == "oncall" else each
        for each in status.addresses
    ]
    host_mode = attrs.evolve(status.host_mode, **(mode or {}))
    state.status = attrs.evolve(status, host_mode=host_mode, addresses=tuple(rows))


def say(state, *messages):
    state.transcript.extend([Entry(1_000 + n, state.now, each) for n, each in enumerate(messages)])


@both_sizes
def test_the_top_line_has_the_mode_its_age_its_reason_and_whether_to_restart(state, size):
    state.now += 3_600
    top = draw(state, size).splitlines()[0]
    assert "QUIESCED  1h00m upgrading the demo" in top and "✓ safe to restart" in top


@pytest.mark.parametrize(
    ("size", "page", "titles"),
    [
        ((80, 24), "main", ["Addresses", "oncall"]),
        (
            (200, 60),
            "main",
            ["Writes", "Turns", "Commit", "Addresses", "oncall", "Alerts", "Spend today", "Actors"],
        ),
        ((80, 24), "details", ["Details"]),
        ((80, 24), "log", ["Log"]),
        ((80, 24), "help", ["Keys"]),
    ],
)
def test_each_panel_has_its_title(state, size, page, titles):
    state.page, state.approvals = page, []
    words_of_titles = re.findall(r"╭─ ([A-Za-z]+(?: [a-z]+)*)", draw(state, size))
    assert sorted(words_of_titles) == sorted(titles)


@both_sizes
def test_a_row_says_why_it_waits_and_what_it_has_used(state, size):
    used = {"tokens": 12_300, "context_tokens": 8_000, "queued": 1_500, "oldest_wait_seconds": 65}
    change(state, row={"state": "parked", "why": "daily_usd is spent", **used})
    screen = draw(state, size)
    for fact in ("parked", "daily_usd is", "1.5k", "1m05s", "12.3k", "50%"):
        assert fact in line_with("❯ oncall", screen)
    assert "1,500 writes queued on disk: daily_usd is spent" in screen


@both_sizes
@pytest.mark.parametrize("page", ["main", "details", "help"])
def test_held_writes_are_on_every_page(state, size, page):
    change(state, mode={"held_writes": 3, "safe_to_restart": False}, row={"held": 3})
    state.page = page
    top, banner = draw(state, size).splitlines()[:2]
    assert "not safe to restart" in top
    assert "3 WRITES HELD" in banner and "Resume before any restart" in banner


def test_tool_calls_and_coalesced_writes_are_marked(state):
    screen = draw(state, (200, 60))
    assert 'oncall → disk_usage {"host": "db-1"}' in screen
    assert "disk_usage ← db-1: 61 GB" in screen
    assert "coalesced" in line_with("monitor ≈ db-1 disk is at 91%", screen)
    assert "coalesced" not in line_with("pager ›", screen)


@both_sizes
def test_each_write_shows_its_source_whatever_its_sender_is_called(state, size):
    entries = []
    for number, source in enumerate(("api", "agent:triage", f"agent:triage:{'k' * 240}")):
        message = Message("user", (Text(f"note {number}"),), "approval", source)
        entries.append(Entry(1_000 + number, state.now, message, str(number)))
    state.transcript.extend(entries)
    screen = draw(state, size)
    assert "via api" in line_with("note 0", screen)
    assert "via agent:triage" in line_with("note 1", screen)
    assert "via agent:triage:kkk" in screen


@both_sizes
def test_servers_hosts_spend_alerts_and_actors_are_shown(state, size):
    spend = {"agent": "a", "tokens": 9_000, "dailyTokens": None, "dailyUsd": 2.0}
    host = {"id": "1", "pid": 7, "quiesced": False, "alive": True, "self": True}
    change(
        state,
        servers=({"name": "chat", "state": "retrying", "tools": 0, "restarts": 4, "error": "EOF"},),
        hosts=({**host, "name": "one"}, {**host, "name": "two", "alive": False, "self": False}),
        spend=(
            {**spend, "usd": 1.5, "unpricedTokens": 0},
            {**spend, "usd": None, "unpricedTokens": 9_000},
        ),
        alerts=(Alert(state.status.host_mode.since, None, "step-limit", "It stopped.", {}),),
        actors=(attrs.evolve(state.status.actors[0], restarts=2, mailbox_depth=17),),
    )
    if size == (80, 24):
        summary = "1 alert · servers 0/1 · hosts 1/2 · 2 restarts · mailbox 17 · 18.0k tok $1.50+?"
        assert summary in draw(state, size)
        state.page, state.approvals = "details", []
    screen = draw(state, size)
    assert "retrying" in line_with("chat 0 tools ↻4", screen)
    assert "serving" in line_with("one pid 7, this one", screen)
    assert "gone" in line_with("two pid 7", screen)
    for fact in ("EOF", "75% 9.0k tok $1.50", "9.0k tok $?", "step-limit", "It stopped.", "17 ↻2"):
        assert fact in screen


@both_sizes
def test_markup_and_control_codes_stay_text_wherever_they_come_from(state, size):
    nasty = "[red]:x:\x1b[2J\x9b\u202e\r語[/]"
    change(
        state,
        mode={"reason": nasty, "unabandonable": (nasty,)},
        row={"step": nasty, "why": nasty},
        alerts=(Alert("", nasty, nasty, nasty, {}),),
    )
    state.approvals = [attrs.evolve(state.approvals[0], tool=nasty, arguments={nasty: nasty})]
    say(
        state,
        Message("assistant", (ToolCall("1", nasty, {nasty: nasty}),)),
        Message("tool", (Text(nasty),), call_id="1"),
        Message("user", (Text(nasty),), sender=nasty),
    )
    state.transcript.streaming = state.note = state.lost = nasty
    state.log.append(nasty)
    screens = [draw(state, size)]
    state.lost = ""
    for state.page in ("details", "log", "main"):
        screens.append(draw(state, size))
    for state.dialog in (Question(nasty, nasty, None), Prompt(nasty, None, nasty, nasty)):
        screens.append(draw(state, size))
    for screen in screens:
        assert "[red]:x:\\x1b[2J\\x9b\\u202e\\r語[/]" in screen
        assert screen.replace("\n", "").isprintable()


def test_a_huge_entry_is_cut_and_says_so(state):
    say(state, Message("user", (Text("x" * 1_000_000), Image("image/png", "AAAA"))))
    assert "more characters" in draw(state, (200, 60))
    say(state, Message("user", (Image("image/png", "AAAA"),)))
    assert "[image]" in draw(state, (200, 60))


def test_a_long_question_scrolls_to_its_end(state):
    state.dialog = Question("Approve?", "\n".join(f"line {n}" for n in range(100)), None)
    assert "lines below" in draw(state, (80, 24))
    state.scroll = 1_000
    assert "line 99" in draw(state, (80, 24))


def test_the_busiest_and_the_selected_stay_in_sight_among_many(state):
    row = attrs.evolve(state.status.addresses[0], queued=9)
    many = tuple(attrs.evolve(row, address=f"support:a-long-name-{n:02}") for n in range(100))
    change(state, addresses=many, active_addresses=10_000)
    state.transcript.address = "support:a-long-name-73"
    screen = draw(state, (80, 24))
    assert "10,000 active" in screen and "name-73" in line_with("❯ supp", screen)
    assert "name-00" in screen


@pytest.mark.parametrize("columns", [1, 39, 40, 57, 103, 109, 110, 160, 172, 300])
def test_it_fills_any_size_exactly(state, columns):
    say(
        state, Message("user", (Text("日本語のテキスト👩‍👩‍👧 " * 40),), sender="名前がとても長い人")
    )
    for lines in (1, 13, 14, 17, 29, 30, 48):
        for state.refusal in (None, Refusal("No. " * 60, ("tarry resume",))):
            draw(state, (columns, lines))
    assert ("needs 40×14" in draw(state, (columns, 24))) == (columns == 39)


def test_rates_come_from_the_counters_and_survive_a_restart(state):
    pulse = Pulse()
    for uptime, total in ((10, 0), (12, 100), (12.1, 110), (1, 5), (2, 15)):
        counters = Counters(total, total // 5, total, total * 0.002)
        pulse.sample(attrs.evolve(state.status, uptime_seconds=uptime, counters=counters))
    assert (list(pulse.writes), list(pulse.turns)) == ([50, 10], [10, 2])
    assert list(pulse.commit_ms) == pytest.approx([2, 2])


def test_a_sparkline_shows_the_newest_values_and_never_hides_a_small_one():
    assert sparkline([9_999, 0, 1, 50, 100], 4) == [" ▁▄█"]
    assert sparkline([25, 100], 3, 2) == ["  █", " ▄█"]


def test_a_persons_reply_is_not_shown_as_the_models(state):
    say(state, Message("assistant", (Text("I am here."),), sender="ada"))
    line = line_with("I am here.", draw(state, (200, 60)))
    assert "ada" in line and "said by a person" in line
