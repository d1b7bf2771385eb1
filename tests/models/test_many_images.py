"""An agent that gets an image in every step."""

from itertools import pairwise

from tarry import Image
from tests.models.conftest import alerts
from tests.models.fakes import Call, Think


async def test_requests_show_the_newest_twenty_and_seldom_lose_their_prefix(world, autojump_clock):
    pictures = [Image("image/png", f"PIC{number:05}") for number in range(45)]
    coming = iter(pictures)

    async def screenshot() -> Image:
        return next(coming)

    for _ in range(3):  # The host restarts between these turns.
        world.fake.will(*[[Think("Look."), Call("screenshot")]] * 15)
        async with world.host(tools=[screenshot]) as host:
            assert (await host.ask("a", "Go on.")).text == "Done."
            assert alerts(host) == []
    requests = world.fake.requests
    assert len(requests) == 48 and max(each.raw.count(b"PIC0") for each in requests) == 20
    assert [each for each in pictures if each.data in requests[-1].text] == pictures[33:]
    assert sum(not later.raw.startswith(each.raw[:-2]) for each, later in pairwise(requests)) == 3
