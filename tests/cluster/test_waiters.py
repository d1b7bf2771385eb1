"""A caller that waits on one host hears of what another host does."""

import pytest
import trio

import tarry


async def test_a_waiter_hears_of_a_reply_and_a_retraction_on_another_host(postgres_url, tmp_path):
    def opened(name):
        (tmp_path / name).mkdir()
        agents = {"a": tarry.AgentConfig(model="offline")}
        host = tarry.HostConfig(store=postgres_url)
        return tarry.open_host(tarry.Config(folder=tmp_path / name, host=host, agents=agents))

    async def expect_retraction():
        with pytest.raises(tarry.ConflictError, match="retracted"):
            await here.wait_for_reply("a:kept", "1")

    async with opened("here") as here, opened("there") as there:
        await here.quiesce()
        with trio.fail_after(30):
            assert (await here.ask("a", "x")).ending == "replied"
            await here.send("a:kept", "x", id="1", wake=False, coalesce=tarry.Coalesce("k"))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(expect_retraction)
                await trio.sleep(0.1)
                await there.send("a:kept", wake=False, coalesce=tarry.Coalesce("k", retract=True))
