"""Callers that wait for a reply give way to new writes."""

import socket

import trio
import trio.testing

from tarry.http import capacity as capacities
from tarry.http.capacity import Capacity
from tarry.http.link import Link


async def test_waiters_leave_a_tenth_of_the_connections_and_give_up_their_bytes(monkeypatch):
    monkeypatch.setattr(capacities, "BYTES_IN_FLIGHT", 1_000)
    capacity, ended = Capacity(most_connections=10), []
    pairs = [socket.socketpair() for _ in range(11)]
    newcomer, *waiters = [Link(ours, capacity) for ours, _ in pairs]

    async def wait(link):
        link.hold(100)
        await link.wait_while_there_is_room()
        ended.append(waiters.index(link))

    async with trio.open_nursery() as nursery:
        for link in waiters:
            nursery.start_soon(wait, link)
            await trio.testing.wait_all_tasks_blocked()
        assert ended == [9]
        assert not newcomer.make_room(2_000)  # It could never fit, so nobody gives way.
        assert newcomer.make_room(100)
        await trio.testing.wait_all_tasks_blocked()
        assert ended == [9, 0]
        pairs[5][1].close()  # A client that hangs up is noticed, though room is short.
        await trio.testing.wait_all_tasks_blocked()
        assert ended == [9, 0, 4]
        nursery.cancel_scope.cancel()
    assert not any(link.is_closed for link in waiters)
    for pair in pairs:
        for each in pair:
            each.close()
