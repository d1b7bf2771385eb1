"""Finds each platform's driver, and gives tests a host that talks to it."""

import importlib
from pathlib import Path

import pytest

from tests.chats.team import Team

DRIVERS = {}
for path in sorted(Path(__file__).parent.glob("*_driver.py")):
    module = importlib.import_module(f"tests.chats.{path.stem}")
    DRIVERS |= module.DRIVERS
    globals().update(getattr(module, "FIXTURES", {}))


@pytest.fixture(params=DRIVERS)
def unstarted_driver(request):
    """A test module narrows the suite's fixtures to one platform by overriding this one."""
    return DRIVERS[request.param](request)


@pytest.fixture
async def driver(unstarted_driver, nursery):
    await unstarted_driver.start(nursery)
    try:
        yield unstarted_driver
    finally:
        await unstarted_driver.aclose()


@pytest.fixture
async def team(driver):
    return Team(driver)
