"""What holds on every platform. `driver.py` says how a platform joins in.

To show that a message got no answer, a test waits for the answer to a later one.
"""

import base64

import pytest

import tarry
from tarry.messages.config import WebhookConfig
from tarry.messages.history import Document, Image
from tarry.process.check import check
from tarry.testing import call
from tests.chats.driver import Upload, eventually
from tests.chats.team import tags_in

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PDF = b"%PDF-1.4\n%%EOF\n"


def needs(driver, feature):
    if feature in driver.lacks:
        pytest.skip(f"The platform's driver lacks {feature}.")


async def test_a_direct_chat_is_one_address(team, driver):
    room = await driver.direct_room("alice")
    async with team.open():
        await team.ask(room, "q1")
        await team.ask(room, "q2")
        assert await team.read(room) == await team.answered(room) == ["q1", "q2"]


async def test_each_thread_is_an_address_and_gets_its_own_answers(team, driver):
    room = await driver.shared_room()
    async with team.open():
        first, first_answer = await team.ask(room, "q1", mention=True)
        second, second_answer = await team.ask(room, "q2", "bob", mention=True)
        _, third_answer = await team.ask(room, "q3", "bob", thread=first, to=first_answer.id)
        assert first_answer.thread == third_answer.thread == first
        assert second_answer.thread == second
        assert await team.read(room, first) == ["q1", "q3"]
        assert await team.read(room, second) == ["q2"]


async def test_people_talk_among_themselves_until_a_mention_has_the_thread_read(team, driver):
    room = await driver.shared_room()
    async with team.open():
        first = await driver.say(room, "alice", "q1")
        second = await driver.say(room, "bob", "q2", thread=first, to=first)
        await team.ask(room, "q3", mention=True)
        assert await team.answered(room) == ["q3"]
        _, answer = await team.ask(room, "q4", mention=True, thread=first, to=second)
        assert tags_in([answer]) == ["q1", "q2", "q4"]
        assert len(team.model.requests) == 2


@pytest.mark.parametrize("person", ["mallory", "robot"])
async def test_strangers_and_bots_are_not_heard(team, driver, person):
    if person == "robot":
        needs(driver, "bots")
    room = await driver.shared_room()
    async with team.open():
        first, answer = await team.ask(room, "q1", mention=True)
        await driver.say(room, person, "q2", mention=True, thread=first, to=answer.id)
        await team.ask(room, "q3", mention=True, thread=first, to=answer.id)
        assert await team.read(room, first) == await team.answered(room) == ["q1", "q3"]


async def test_a_bot_that_is_named_is_heard(team, driver):
    team.chat_options["allow"] = [driver.id_of("robot")]
    room = await driver.shared_room()
    async with team.open():
        id, answer = await team.ask(room, "q1", "robot", mention=True)
        assert answer.thread == id


async def test_what_came_while_the_host_was_down_is_read_once_and_in_order(team, driver):
    room, shared = await driver.direct_room("alice"), await driver.shared_room()
    missed = [f"q{number}" for number in range(10, 25)]
    async with team.open():
        first, answer = await team.ask(shared, "q1", mention=True)
        await team.ask(room, "q2")
    for tag in missed:
        await driver.say(room, "alice", tag)
    await driver.say(shared, "bob", "q3", mention=True, thread=first, to=answer.id)
    async with team.open():
        await team.post_with(room, missed[-1])
        assert (await team.post_with(shared, "q3")).thread == first
        assert await team.read(room) == ["q2", *missed]
        assert await team.read(shared, first) == ["q1", "q3"]
        assert await team.answered(room) == ["q2", *missed]


async def test_a_turn_that_a_crash_cut_off_is_answered_once(team, driver):
    room = await driver.direct_room("alice")
    team.hold_next_answer()
    async with team.open():
        await driver.say(room, "alice", "q1")
        await eventually(lambda: team.model.requests)
    async with team.open():
        await team.post_with(room, "q1")
        await team.ask(room, "q2")
        assert await team.read(room) == await team.answered(room) == ["q1", "q2"]


@pytest.mark.parametrize("change", ["edit", "delete"])
async def test_a_message_that_changes_before_it_is_read_is_read_as_it_is_now(team, driver, change):
    needs(driver, change)
    room = await driver.shared_room()
    async with team.open():
        first = await driver.say(room, "alice", "q1")
        second = await driver.say(room, "alice", "q2", thread=first, to=first)
        await team.ask(room, "q9", mention=True)
        if change == "edit":
            await driver.edit(room, "alice", second, "q3")
        else:
            await driver.delete(room, "alice", second)
        _, answer = await team.ask(room, "q4", mention=True, thread=first, to=first)
        assert tags_in([answer]) == (["q1", "q3", "q4"] if change == "edit" else ["q1", "q4"])


async def test_an_edit_of_a_message_that_was_read_is_shown_too(team, driver):
    room = await driver.direct_room("alice")
    async with team.open():
        id, _ = await team.ask(room, "q1")
        await driver.edit(room, "alice", id, "q2")
        await team.ask(room, "q3")
        assert await team.read(room) == ["q1", "q2", "q3"]


@pytest.mark.parametrize(
    ("upload", "kind"),
    [
        (Upload("dot.png", "image/png", PNG), Image),
        (Upload("a.pdf", "application/pdf", PDF), Document),
    ],
    ids=["image", "document"],
)
async def test_files_come_along(team, driver, upload, kind):
    room = await driver.direct_room("alice")
    async with team.open():
        await team.ask(room, "q1", upload=upload)
    blocks = [block for message in team.model.requests[-1] for block in message.content]
    [block] = [block for block in blocks if isinstance(block, kind)]
    assert (block.media_type, base64.b64decode(block.data)) == (upload.media_type, upload.data)


async def test_an_answer_is_formatted_and_pings_nobody(team, driver):
    room = await driver.shared_room()
    team.model.script.append(f"q1 is **big**, 1 < 2 {driver.ping_text}\n\n```py\na = b & c\n```")
    async with team.open():
        _, answer = await team.ask(room, "q1", mention=True)
    assert list(answer.bold) == ["big"]
    assert [code.strip() for code in answer.code] == ["a = b & c"]
    assert "1 < 2" in answer.text and not answer.pings


async def test_a_long_answer_is_split_without_breaking_its_code(team, driver):
    room = await driver.direct_room("alice")
    lines = [f"value_{number} = compute({number}) + {'x' * 60}" for number in range(500)]
    team.model.script.append("\n".join(["```py", *lines, "```", "", "That was q1."]))
    async with team.open():
        await team.ask(room, "q1")
    posts = await driver.posts(room)
    shown = [line for post in posts for code in post.code for line in code.strip().splitlines()]
    assert len(posts) > 1 and shown == lines


async def test_typing_shows_while_the_agent_works(team, driver):
    needs(driver, "typing")
    room = await driver.shared_room()
    team.hold_next_answer()
    async with team.open():
        await driver.say(room, "alice", "q1", mention=True)
        await eventually(lambda: driver.is_typing(room))
        assert not await driver.posts(room)
        team.release.set()
        await team.post_with(room, "q1")


async def test_the_host_answers_status_and_stop_without_the_model(team, driver):
    room = await driver.direct_room("alice")
    team.hold_next_answer()
    async with team.open() as host:
        await driver.say(room, "alice", "q1")
        await eventually(lambda: team.model.requests)
        await driver.say(room, "alice", "!status")
        await eventually(lambda: driver.posts(room))
        assert host.host_mode().active_turns == 1
        await driver.say(room, "alice", "!stop")
        await eventually(lambda: host.host_mode().active_turns == 0)
        assert len(team.model.requests) == 1
        await team.ask(room, "q2")


async def deliver_webhook(host, text):
    async def read_body(*limit):
        return b'{"text": "%s"}' % text.encode()

    headers = {"authorization": f"Bearer {'s' * 32}", "content-type": "application/json"}
    await host.wiring.hooks["alarm"](headers, read_body)


def alarm_for(room):
    alarm = WebhookConfig(
        agent="a", scheme="bearer", secret="s" * 32, text="{{ body.text }}", reply_to=f"team:{room}"
    )
    return {"alarm": alarm}


async def test_an_answer_to_a_webhooks_post_reaches_the_same_address(team, driver):
    room = await driver.shared_room()
    team.tables["webhooks"] = alarm_for(room)
    async with team.open() as host:
        await deliver_webhook(host, "q1")
        post = await team.post_with(room, "q1")
        _, answer = await team.ask(room, "q2", thread=post.id, to=post.id)
        assert answer.thread == post.id
        assert tags_in(e for e in await host.history("a") if e.write_id) == ["q1", "q2"]


@pytest.mark.parametrize(("decision", "outcome"), [("approve", "Approved"), ("deny", "Denied")])
async def test_only_an_approver_decides_and_the_request_shows_it(team, driver, decision, outcome):
    room = await driver.shared_room()
    version = "**v2** <b>&amp;"
    team.model.script.append(call("deploy", version=version))
    async with team.open() as host:
        first = await driver.say(room, "bob", "q1", mention=True)
        request = await team.post_with(room, "deploy")
        assert request.thread == first and any(version in code for code in request.code)
        assert request.has_buttons or "buttons" in driver.lacks
        opposite = "deny" if decision == "approve" else "approve"
        await driver.press(room, "bob", request.id, opposite)
        await driver.press(room, "mallory", request.id, opposite)
        await driver.press(room, "alice", request.id, decision)
        shown = await team.post_with(room, f"{outcome} by")
        assert shown.id == request.id and not shown.has_buttons
        [approval] = await host.command("approval.list", state="all")
        assert driver.id_of("alice") in approval.decided_by
        await team.post_with(room, "Heard")
        if decision == "approve":
            await eventually(lambda: team.deployed)
        assert team.deployed == ([version] if decision == "approve" else [])


async def test_a_request_can_be_approved_after_a_restart(team, driver):
    room = await driver.direct_room("alice")
    team.model.script.append(call("deploy", version="v2"))
    async with team.open():
        await driver.say(room, "alice", "q1")
        request = await team.post_with(room, "deploy")
        await team.post_with(room, "Heard")
    async with team.open():
        await driver.press(room, "alice", request.id, "approve")
        assert await eventually(lambda: team.deployed) == ["v2"]


async def test_a_tool_outside_trusted_tools_waits_for_approval(team, driver):
    room = await driver.direct_room("alice")
    team.agent_options, team.chat_options = {}, {"trusted_tools": []}
    team.model.script.append(call("deploy", version="v2"))
    async with team.open() as host:
        await driver.say(room, "alice", "q1")
        await team.post_with(room, "deploy")
        [approval] = await host.command("approval.list")
        assert "chat:team" in approval.why and not team.deployed


async def test_a_revoked_token_raises_an_alert_and_loses_nothing(team, driver, caplog):
    needs(driver, "revoke")
    room = await driver.direct_room("alice")
    team.hold_next_answer()
    async with team.open(has_posts_waiting=True):
        await driver.say(room, "alice", "q1")
        await eventually(lambda: team.model.requests)
        await driver.set_revoked(True)
        team.release.set()
        alert = await team.alert("chat-refused")
        await driver.say(room, "alice", "q2")
    await driver.set_revoked(False)
    async with team.open():
        await team.post_with(room, "q2")
        assert await team.answered(room) == ["q1", "q2"]
    assert driver.config()["token"] not in f"{alert} {caplog.text}"


async def test_a_rate_limit_raises_an_alert_and_the_answer_comes_later(team, driver):
    needs(driver, "rate_limit")
    room = await driver.direct_room("alice")
    async with team.open():
        await driver.limit_rate()
        await team.ask(room, "q1")
        await team.alert("chat-rate-limited")
        assert await team.answered(room) == ["q1"]


async def test_a_room_that_is_gone_raises_an_alert_and_holds_up_no_other(team, driver):
    needs(driver, "remove_room")
    gone, room = await driver.shared_room(), await driver.direct_room("alice")
    team.hold_next_answer()
    async with team.open():
        await driver.say(gone, "alice", "q1", mention=True)
        await eventually(lambda: team.model.requests)
        await driver.remove_room(gone)
        team.release.set()
        await team.alert("reply-failed")
        _, answer = await team.ask(room, "q2")
        assert tags_in([answer]) == ["q2"]


async def test_a_malformed_event_is_set_aside_and_the_next_is_read(team, driver):
    needs(driver, "malformed")
    room = await driver.direct_room("alice")
    async with team.open():
        await driver.send_malformed(room)
        await team.ask(room, "q1")
        await team.alert("chat-event-set-aside")
        assert await team.read(room) == ["q1"]


async def test_the_check_fails_for_a_room_that_does_not_exist(driver, tmp_path):
    chat = tarry.ChatConfig(agent="a", allow=["*"], **driver.config())
    agent = tarry.AgentConfig(model="offline", page_to="team:404")
    config = tarry.Config(agents={"a": agent}, chats={"team": chat}, folder=tmp_path)
    report = await check(config, for_restart=False)
    assert any("agents.a.page_to names 404" in problem for problem in report["problems"])
