"""What a webhook's delivery leaves behind when its address is erased."""

import attrs
import pytest
import trio

import tarry
from tarry.plugin import PostError
from tarry.store.audit import audit
from tarry.store.folder import Folder
from tarry.store.sqlite import SqliteBackend
from tarry.testing.memory import MemoryPoster
from tests.erasing.test_erasing import files_with, tables_with
from tests.released.agent import platform
from tests.work.test_webhooks import deliver, hook

BODY = {"room": "jane", "words": "a purple secret"}
BROKEN = hook(address="{{ body.chat.id }}", delivery_id="{{ body.room | length }}", urgent=True)
MENDED = attrs.evolve(BROKEN, address="{{ body.room }}")


class Pager(MemoryPoster):
    is_down = False

    async def post(self, url, body, headers):
        if self.is_down:
            raise PostError("HTTP 503")
        await super().post(url, body, headers)


@pytest.fixture
def pager():
    return Pager()


@pytest.fixture
def open_with(tmp_path, pager):
    def opened(webhook, run_id):
        config = tarry.Config(
            host=tarry.HostConfig(alert_webhook="http://pager.invalid/"),
            agents={"oncall": tarry.AgentConfig(model="offline")},
            webhooks={"in": webhook},
        )
        return tarry.open_host(config, platform=platform(backend, tmp_path, pager, run_id))

    backend = SqliteBackend(tmp_path / "store.db")
    yield opened
    assert audit(backend, Folder(tmp_path)).problems == []


@pytest.mark.parametrize("page_arrives", [True, False])
async def test_the_page_for_an_unrouted_delivery_goes_with_its_later_address(
    open_with, pager, tmp_path, page_arrives, autojump_clock
):
    pager.is_down = not page_arrives
    async with open_with(BROKEN, "first") as host:
        kept = await deliver(host, BODY)
        await trio.sleep(1)
        await deliver(host, {"room": "joe", "words": "a public matter"})
        await trio.sleep(1)
    async with open_with(MENDED, "second") as host:
        assert (await host.command("delivery.redeliver", id=kept.id)).agent == "oncall:jane"
        await trio.sleep(5)
        assert "failures.log" in files_with(tmp_path, "purple")
        await host.erase("oncall:jane")
        pager.is_down, pager.posts = False, []
        await trio.sleep(600)
        assert files_with(tmp_path, "purple", "jane") == []
        assert await tables_with(host, "purple") == await tables_with(host, "jane") == []
        assert "purple" not in repr([host.status(), pager.posts])
        assert "failures.log" in files_with(tmp_path, "a public matter")
        assert ("a public matter" in repr(pager.posts)) != page_arrives


async def test_a_waiting_copy_of_an_erased_delivery_goes_when_it_is_tried_again(
    open_with, tmp_path, autojump_clock
):
    async with open_with(BROKEN, "first") as host:
        kept = await deliver(host, BODY)
        await trio.sleep(1)
    async with open_with(MENDED, "second") as host:
        await deliver(host, BODY)  # The sender has sent it again.
        await host.erase("oncall:jane")
        assert await tables_with(host, "purple") == ["unrouted"]
        assert (await host.command("delivery.redeliver", id=kept.id)).outcome == "duplicate"
        await trio.sleep(5)
        assert files_with(tmp_path, "purple", "jane") == []


async def test_a_filtered_delivery_leaves_no_text(open_with, tmp_path, autojump_clock):
    async with open_with(attrs.evolve(MENDED, filter="body.room == 'joe'"), "first") as host:
        assert await deliver(host, BODY) is None
        assert await tables_with(host, "'4', 'in'") == ["filtered"]
        assert files_with(tmp_path, "purple", "jane") == []
