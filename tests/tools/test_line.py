"""The line in which calls wait."""

import trio
import trio.testing

from tarry.actors.line import Line


async def test_addresses_take_turns_and_a_cancelled_wait_takes_no_place(nursery, autojump_clock):
    line, served = Line("tool f", places=1, most_waiting=10), []

    async def call(address, patience=100):
        with trio.move_on_after(patience):
            if not line.try_enter():
                await line.wait_to_enter(address)
            served.append(address)
            await trio.sleep(1)
            line.leave()

    for address, patience in [*[("busy", 100)] * 4, ("hasty", 0.5), ("quiet", 100)]:
        nursery.start_soon(call, address, patience)
        await trio.testing.wait_all_tasks_blocked()
    await trio.sleep(0.75)
    status = line.statistics()
    assert (status.running, status.waiting, status.oldest_wait_seconds) == (1, 4, 0.75)
    await trio.sleep(10)
    assert served == ["busy", "busy", "quiet", "busy", "busy"]
    assert line.statistics().running == 0
