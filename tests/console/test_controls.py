"""Keys and watching, against a real host on the mock clock."""

import io
import random
from contextlib import asynccontextmanager

import trio
from rich.console import Console

import tarry
from tarry.console.app import paint
from tarry.console.controls import Controls
from tarry.console.source import LocalSource
from tarry.console.state import State
from tarry.console.terminal import Paste
from tarry.console.watch import Watch
from tarry.testing import ScriptedModel, call, open_test_host


class Operator:
    def __init__(self, host, controls):
        self.host, self.controls, self.state = host, controls, controls.state

    async def press(self, *keys):
        for key in keys:
            self.controls.press(key)
        await trio.sleep(1.1)

    @property
    def screen(self):
        return "\n".join(paint(self.state, Console(file=io.StringIO(), width=120, height=40)))


@asynccontextmanager
async def operating(model="offline", host=None, **agent):
    config = tarry.Config(
        host=host or tarry.HostConfig(), agents={"a": tarry.AgentConfig(model=model, **agent)}
    )
    async with open_test_host(config) as host, trio.open_nursery() as nursery:
        source, state = LocalSource(host), State()
        watch = Watch(source, state, lambda: None)
        nursery.start_soon(watch.run)
        await trio.sleep(0.1)
        yield Operator(host, Controls(source, state, watch, nursery, lambda: None))
        nursery.cancel_scope.cancel()


async def test_a_message_is_edited_and_sent(autojump_clock):
    async with operating() as operator:
        keys = [*"junk", "c-u", *"ello big", "c-w", *"worlds", "backspace", "home", "H", "end", "!"]
        await operator.press("enter", *keys, "enter")
        first = (await operator.host.history("a"))[0]
        assert (first.text, first.message.sender) == ("Hello world!", "console")
        assert "[offline model] Hello world!" in operator.screen


async def test_a_draft_outlasts_escape_and_a_held_message_is_not_doubled(autojump_clock):
    async with operating(host=tarry.HostConfig(queue_cap_bytes=10)) as operator:
        await operator.host.quiesce()
        await operator.press("enter", *"keep", "escape", "enter", *" me", "enter")
        assert "Refused" in operator.screen
        await operator.press("enter", "enter")
        await operator.press("r", "y")
        history = await operator.host.history("a")
        assert [entry.text for entry in history if entry.write_id] == ["keep me"]


async def test_a_paste_is_never_taken_for_keys(autojump_clock):
    async with operating() as operator:
        await operator.press(Paste("xy\nq"), "escape", "x", Paste("y"))
        assert not operator.host.host_mode().quiesced
        assert await operator.host.history("a") == []


async def test_quiesce_shows_the_drain_and_resume_ends_it(autojump_clock):
    async with operating(ScriptedModel(seconds=10)) as operator:
        await operator.host.send("a", "slow")
        await operator.press()
        await operator.press("p", *"upgrade", "enter")
        assert "DRAINING" in operator.screen and "not safe to restart" in operator.screen
        await trio.sleep(10)
        assert "QUIESCED" in operator.screen and "✓ safe to restart" in operator.screen
        assert operator.host.host_mode().reason == "upgrade"
        await operator.press("r", "n")
        assert operator.host.host_mode().quiesced
        await operator.press("r", "y")
        assert not operator.host.host_mode().quiesced


async def test_cancel_ends_the_selected_turn_and_abandon_ends_them_all(autojump_clock):
    async with operating(ScriptedModel(seconds=1000)) as operator:
        for address in ("a:1", "a:2", "a:3"):
            await operator.host.send(address, "slow")
        await operator.press("/", *"a:1", "enter")
        await operator.press("down", "c", "y")
        states = {row.address: row.state for row in operator.host.status().addresses}
        assert states == {"a:1": "thinking", "a:2": "idle", "a:3": "thinking"}
        assert "The turn was cancelled." in operator.screen
        await operator.press("x", "y")
        assert operator.host.host_mode().safe_to_restart


async def test_a_refused_resume_shows_the_key_that_forces_it(autojump_clock):
    async with operating(system="long " * 5_000, context_tokens=2_000) as operator:
        await operator.host.quiesce()
        await operator.press("r", "y")
        assert "R  tarry resume --force" in operator.screen
        await operator.press("R", "y")
        assert "SERVING" in operator.screen and "Refused" not in operator.screen


async def test_each_decision_goes_to_the_call_that_was_shown(autojump_clock):
    ran = []

    async def rollback(service: str) -> str:
        ran.append(service)
        return "done"

    async with operating(tools=[rollback], approve=["rollback"]) as operator:
        for service in ("api", "db", "web"):
            await operator.host.ask(f"a:{service}", f'/tool rollback {{"service": "{service}"}}')
            await operator.press()
        await operator.press("tab", "tab", "a")
        assert '"service": "db"' in operator.state.dialog.text
        await operator.press("y")
        assert ran == ["db"]
        await operator.press("a")  # Someone else decides this one meanwhile.
        await operator.host.features.approvals.decide(operator.state.approval.id, "deny")
        await operator.press()
        await operator.press("y")
        assert "denied already" in operator.screen
        await operator.press("d", "y")
        assert ran == ["db"] and not operator.state.approvals


async def test_no_run_of_keys_breaks_it(autojump_clock):
    keys = [*"jk/mcpxrRadil?yn 語", "enter", "escape", "tab", "pageup", "pagedown", "f1"]
    dice = random.Random(0)
    async with operating() as operator:
        for _ in range(150):
            await operator.press(*dice.choices([*keys, Paste("a:\x1b\n")], k=4))
            assert len(operator.screen.splitlines()) == 40


async def test_an_unknown_address_is_explained(autojump_clock):
    async with operating() as operator:
        await operator.press("/", *"nobody", "enter")
        assert "There is no agent 'nobody'" in operator.screen


async def test_a_replaced_write_leaves_the_transcript(autojump_clock):
    async with operating() as operator:
        for text in ("first draft", "second draft"):
            await operator.host.send("a", text, wake=False, coalesce=tarry.Coalesce("k"))
            await operator.press()
            assert text in operator.screen
        assert "first draft" not in operator.screen


async def test_text_shows_as_it_streams_and_a_retry_voids_it(autojump_clock):
    async with operating() as operator:
        publish = operator.host.wiring.events.publish
        publish("turn:text", {"text": "for another"}, "a:other")
        publish("turn:text", {"text": "Half an "}, "a")
        publish("turn:text", {"text": "answer"}, "a")
        await operator.press()
        assert "Half an answer▌" in operator.screen and "for another" not in operator.screen
        publish("turn:retry", {}, "a")
        await operator.press()
        assert "Half an" not in operator.screen


async def test_streamed_text_shows_once_when_its_step_is_stored(autojump_clock):
    async def wait() -> str:
        await trio.sleep(100)
        return "waited"

    async with operating(ScriptedModel(["Let me look.", call("wait")]), tools=[wait]) as operator:
        await operator.press("enter", "?", "enter")
        assert operator.screen.count("Let me look.") == 1
        assert "▌" not in operator.screen


async def test_it_lets_go_of_a_flood_of_turns_and_still_shows_the_last(autojump_clock):
    async with operating() as operator:
        for number in range(300):
            await operator.host.ask("a", f"number {number}")
        await operator.press()
        assert not operator.host.wiring.events.watchers
        assert "[offline model] number 299" in operator.screen
        await operator.press(*["pageup"] * 100)
        assert "number 250" in operator.screen
        await operator.press("pagedown")
        assert "number 250" not in operator.screen
