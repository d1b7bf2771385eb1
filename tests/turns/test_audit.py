"""The audit finds whatever has been deleted from the store."""

import pytest
import trio

import tarry
from tarry.store.audit import audit
from tarry.testing import MemoryStore, open_test_host
from tests.work.helpers import config


@pytest.mark.parametrize(
    ("damage", "problems"),
    [
        ([], []),
        (
            ["DELETE FROM entries WHERE id = 'kept'"],
            ["oncall: 1 entries are missing from its history"],
        ),
        (
            [
                "DELETE FROM entries WHERE address = 'oncall'",
                "DELETE FROM addresses WHERE name = 'oncall'",
            ],
            ["1 addresses are missing from the store"],
        ),
    ],
)
async def test_it_finds_a_missing_entry_or_address(damage, problems, autojump_clock):
    store = MemoryStore()
    async with open_test_host(config(), store) as host:
        await host.ask("oncall:other", "hello")
        await host.send("oncall", "kept", id="kept", wake=False)
        for text in "abc":  # These are replaced in the history, and leave gaps.
            await host.send("oncall", text, wake=False, coalesce=tarry.Coalesce("key"))
        await host.quiesce()
        for text in "def":  # These are replaced in the queue, and leave none.
            await host.send("oncall", text, coalesce=tarry.Coalesce("key"))
        await host.resume()
        await trio.sleep(1)
    for statement in damage:
        store.backend.db.query(statement)
    assert audit(store.backend).problems == problems
