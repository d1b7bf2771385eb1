"""A history that was begun on one server goes on with any other, in mid-turn too."""

import itertools

import pytest
import trio

from tests.models import fakes
from tests.models.conftest import alerts
from tests.models.fakes import Call, Refuse, Say, Think

# The other servers have the same rules for a history as one of these.
KINDS = (
    *(fakes.OpenAIPlatform, fakes.Claude, fakes.Gemini, fakes.Mistral),
    *(fakes.DeepSeek, fakes.OpenRouter, fakes.AzureDeployment, fakes.Ollama, fakes.LlamaCpp),
)
PAIRS = list(itertools.permutations(KINDS, 2))


async def look(place: str) -> str:
    await trio.sleep(10)
    return f"Geese in the {place}."


def looks(*places):
    calls = [Call("look", {"place": place}, place) for place in places]
    return [Think(f"A private thought on the {places[0]}."), "Looking.", *calls]


def has_seen(fake, *places):
    return all(f"Geese in the {place}." in fake.requests[-1].text for place in places)


@pytest.mark.parametrize(("one", "other"), PAIRS)
async def test_a_fallback_takes_over_in_mid_turn_and_hands_back(fleet, autojump_clock, one, other):
    first, fallback = fleet.add(one), fleet.add(other)
    first.will(looks("north", "south"), Refuse(503), "Four flocks.")
    fallback.will(looks("east", "west"))
    async with fleet.host(first, fallback, tools=[look]) as host:
        with trio.fail_after(60):
            assert (await host.ask("a", "Count the geese.")).text == "Four flocks."
        assert alerts(host) == []
    assert has_seen(fallback, "north", "south") and has_seen(first, "north", "east", "west")
    assert "thought on the north" not in fallback.requests[-1].text
    assert "thought on the east" not in first.requests[-1].text
    assert first.invalid == fallback.invalid == []


async def restart_in_mid_turn(fleet, old, new):
    old.will(looks("hills"), [Think("So."), "One flock."])
    old.will(looks("north", "south"), Say([], breaks="stall"))
    new.will(looks("east"), "Four flocks.")
    async with fleet.host(old, tools=[look]) as host:
        assert (await host.ask("a", "Any geese?")).text == "One flock."
        receipt = await host.send("a", "Count the rest.")
        await trio.sleep(15)
    async with fleet.host(new, tools=[look]) as host:
        with trio.fail_after(60):
            assert (await host.wait_for_reply("a", receipt.id)).text == "Four flocks."
        assert alerts(host) == []
    assert has_seen(new, "hills", "north", "south", "east")


@pytest.mark.parametrize(("one", "other"), PAIRS)
async def test_a_restart_on_another_server_finishes_the_turn(fleet, autojump_clock, one, other):
    old, new = fleet.add(one), fleet.add(other)
    await restart_in_mid_turn(fleet, old, new)
    assert old.invalid == new.invalid == []


@pytest.mark.parametrize("other", [kind for kind in KINDS if kind is not fakes.AzureDeployment])
@pytest.mark.parametrize("one", [fakes.OpenAIPlatform, fakes.Gemini, fakes.DeepSeek])
async def test_a_model_that_keeps_its_name_may_move_to_another_server(
    fleet, autojump_clock, one, other
):
    """The new server cannot verify what the old one signed, though the name is the same."""
    old = fleet.add(one, name="house")
    await restart_in_mid_turn(fleet, old, fleet.add(other, is_behind_proxy=True, name="house"))
