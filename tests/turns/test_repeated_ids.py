"""An id that is sent again with other content."""

import pytest
import trio

import tarry
from tests.hostmode.test_real_faults import locked
from tests.processes import HostProcess


async def test_the_receipt_says_so_and_ask_raises(rig, autojump_clock):
    async with rig.open() as host:
        reply = await host.ask("a", "first", id="1")
        same = await host.send("a", "first", id="1", sender="a retry", tags=["x"])
        other = await host.send("a", "second", id="1")
        assert (same.content_differs, other.duplicate, other.content_differs) == (False, True, True)
        assert await host.ask("a", "first", id="1") == reply
        with pytest.raises(tarry.ConflictError, match="other content"):
            await host.ask("a", "second", id="1")
        assert await rig.texts() == ["first"]


async def test_ask_raises_also_if_the_store_was_away_when_it_was_sent(rig, nursery, autojump_clock):
    async def mend_soon():
        await trio.sleep(5)
        rig.mend()

    async with rig.open() as host:
        await host.ask("a", "first", id="1")
        rig.break_store()
        nursery.start_soon(mend_soon)
        with pytest.raises(tarry.ConflictError, match="other content"):
            await host.ask("a", "second", id="1")
        await trio.sleep(10)
        assert [alert.data for alert in rig.alerts("id-reused")] == [{"id": "1"}]


def test_over_http_and_on_the_command_line_a_wait_gets_no_old_reply(tmp_path):
    with HostProcess(tmp_path) as host:
        host.send("oncall", "first", id="1", wait=True)
        assert host.send("oncall", "second", id="1").body["contentDiffers"]
        assert host.send("oncall", "second", id="1", wait=True).status == 409
        done = host.tarry("send", "oncall", "second", "--id", "1", "--wait")
        assert (done.returncode, done.stdout, "other content" in done.stderr) == (1, "", True)
        with locked(host):
            done = host.tarry("send", "oncall", "third", "--id", "1", "--wait")
        assert (done.returncode, done.stdout, "other content" in done.stderr) == (1, "", True)
