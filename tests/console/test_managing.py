"""The keys that manage a conversation."""

import trio

from tests.console.test_controls import operating


async def test_undone_and_hidden_entries_show_as_hidden(autojump_clock):
    async with operating() as operator:
        await operator.host.ask("a", "Hello")
        await operator.press("u", "n")
        assert "hidden" not in operator.screen
        await operator.press("u", "y")
        assert operator.state.transcript.hidden == {2} and "hidden" in operator.screen
        await operator.press("U", "y")
        assert "hidden" not in operator.screen
        await operator.press("h")
        assert "#1" in operator.screen
        await operator.press("1", "enter")
        assert operator.state.transcript.hidden == {1}


async def test_a_sleeping_address_is_found_and_taken_over(autojump_clock):
    async with operating() as operator:
        await operator.host.ask("a:ticket", "Hello")
        await trio.sleep(3_600)
        assert "a:ticket" not in operator.state.names
        await operator.press("f", *"a:t", "enter")
        assert operator.state.names == ["a:ticket"] and "2 entries" in operator.screen
        await operator.press("P", "y")
        assert "a:ticket paused" in operator.screen
        await operator.press("s", *"Ada here.", "enter")
        await operator.press("P", "y")
        assert "a:ticket paused" not in operator.screen and "Ada here." in operator.screen
        await operator.press("F", "enter")
        assert operator.state.transcript.address == "a:ticket-fork"
        assert "Ada here." in operator.screen


async def test_an_erased_address_leaves_the_screen(autojump_clock):
    async with operating() as operator:
        await operator.host.ask("a", "My secret")
        await operator.press("E")
        assert "My secret" in operator.screen
        await operator.press("y")
        await trio.sleep(5)
        assert "My secret" not in operator.screen
