"""RFC-006's conformance vectors, from the file that TARRY_COALESCING_VECTORS names."""

import json
import os
from pathlib import Path

import pytest
import trio

from tests.servers.vector_checks import verify
from tests.servers.vector_world import TICK, World


def variants():
    path = Path(os.environ.get("TARRY_COALESCING_VECTORS", ""))
    if not path.is_file():
        if os.environ.get("TARRY_REQUIRE_VECTORS"):
            pytest.fail(f"TARRY_COALESCING_VECTORS names no file: {path}", pytrace=False)
        skip = pytest.mark.skip(reason="TARRY_COALESCING_VECTORS names no file")
        return [pytest.param(None, marks=skip)]
    advisory = pytest.mark.skip(reason="it is advisory, and has no checks")
    return [
        pytest.param(
            variant,
            id=f"{case['id']}-{variant['name']}",
            marks=[] if any(step.get("checks") for step in variant["steps"]) else [advisory],
        )
        for case in json.loads(path.read_text())["cases"]
        for variant in case["variants"]
    ]


@pytest.mark.parametrize("variant", variants())
async def test_the_host_conforms(variant, new_server, autojump_clock):
    async with trio.open_nursery() as nursery:
        world = World(variant, new_server, nursery)
        await world.boot()
        steps = {}
        for step in variant["steps"]:
            added = await world.perform(step)
            await trio.sleep(TICK)
            seen = steps[step["id"]] = world.observe() | added
            if since := step.get("expectedModelFailureSince"):
                assert seen["modelFailures"] > steps[since]["modelFailures"]
            for check in step.get("checks", ()):
                verify(check, seen, steps)
        assert not any(actor.restarts for actor in world.host.status().actors)
        await world.shut_down()
