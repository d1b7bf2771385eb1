"""An erasure that comes between the reading of an approval and the decision on it."""

import pytest
import trio

import tarry
from tarry.store.approvals import Decide
from tarry.store.erasure import BeginErasure
from tarry.store.family import Family
from tarry.testing import ScriptedModel, call, open_test_host


def refund() -> str:
    return "Refunded."


@pytest.fixture
async def host(monkeypatch):
    """Its one approval is erased just before any decision on it is applied."""
    apply = Decide.apply

    def after_an_erasure(self, tx):
        BeginErasure(Family((self.address,), ())).apply(tx)
        return apply(self, tx)

    monkeypatch.setattr(Decide, "apply", after_an_erasure)
    model = ScriptedModel(call("refund"))
    agent = tarry.AgentConfig(
        model=model, tools=[refund], approve=["refund"], approval_timeout_seconds=60
    )
    async with open_test_host(tarry.Config(agents={"a": agent})) as host:
        await host.ask("a:jane", "My money, please.")
        yield host


async def test_a_person_is_told_that_the_approval_is_gone(host, autojump_clock):
    [approval] = await host.features.approvals.pending()
    with pytest.raises(tarry.NotFoundError, match="erased"):
        await host.features.approvals.decide(approval.id, "approve")


async def test_its_expiry_crashes_nothing(host, autojump_clock):
    await trio.sleep(120)
    assert await host.history("a:jane") == []
    assert not host.status().alerts
