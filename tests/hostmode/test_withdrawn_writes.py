"""A write with no id is withdrawn if its failed commit has stored it, and no other write is."""

import pytest
import trio

import tarry


async def test_a_refused_retry_does_not_withdraw_an_acknowledged_write(rig, autojump_clock):
    async with rig.open() as host:
        rig.break_store("lie")
        receipt = await host.send("a", "hello", wake=False)
        rig.break_disk()
        with pytest.raises(tarry.NotDurableError):
            await host.send("a", "hello", id=receipt.id, wake=False)
        rig.mend()
        await trio.sleep(5)
        assert await rig.texts() == ["hello"]


@pytest.mark.parametrize("seconds_before_the_retry", [0, 5])
async def test_a_refused_write_may_be_sent_again_with_its_receipts_id(
    either, autojump_clock, seconds_before_the_retry
):
    async with either.open() as host:
        either.break_disk()
        either.break_store("lie")
        with pytest.raises(tarry.NotDurableError) as refusal:
            await host.send("a", "hello", wake=False)
        either.mend()
        await trio.sleep(seconds_before_the_retry)
        assert (await host.send("a", "hello", id=refusal.value.receipt.id, wake=False)).durable
        await trio.sleep(5)
        assert await either.texts() == ["hello"]
