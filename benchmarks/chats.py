"""Chats, through a real `tarry run` and a real Synapse on loopback.

It needs `TARRY_SYNAPSE_PYTHON`, as the tests do, and measures nothing without it.
"""

import json
import os
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from benchmarks.report import Figure, show
from tarry.chats.adapter import Post
from tarry.chats.matrix import content
from tests.chats.synapse import host_config, running_synapse
from tests.processes import HostProcess, wait_until

ROUND_TRIPS = 60
MISSED = 1_000
IDLE_SECONDS = 65  # This takes in two of the connection's polls.
NOTHING = {"not_types": ["*"]}
ONLY_MESSAGES = json.dumps(
    {"presence": NOTHING, "account_data": NOTHING, "room": {"ephemeral": NOTHING}}
)


class Listener:
    """Follows one room as one user."""

    def __init__(self, user, room):
        self.user, self.room = user, room
        self.since = user.call("GET", "sync")["next_batch"]

    def next_text(self):
        """Wait for the next message of anyone else."""
        while True:
            query = {"since": self.since, "timeout": 30_000, "filter": ONLY_MESSAGES}
            answer = self.user.call("GET", "sync", **query)
            self.since = answer["next_batch"]
            room = answer.get("rooms", {}).get("join", {}).get(self.room, {})
            for event in room.get("timeline", {}).get("events", ()):
                if event["type"] == "m.room.message" and event["sender"] != self.user.id:
                    return event["content"]["body"]


def direct_chat(server):
    person, bot = server.new_user("Alice"), server.new_user("Bot")
    room = person.create_room(invite=[bot.id], is_direct=True)
    bot.join(room)
    return person, bot, room


@contextmanager
def host_for(bot):
    with tempfile.TemporaryDirectory() as folder, HostProcess(folder, host_config(bot)) as host:
        yield host


def echo(listener):
    """The least that a bot can do: it stores nothing, and sends the same event as Tarry."""
    reply = content.message(Post(room=listener.room, text="[offline model] hello", key="1"))
    with suppress(Exception):  # It ends when the server does.
        while listener.next_text():
            listener.user.send(listener.room, reply)


def round_trip_ms(listener):
    time.sleep(0.1)  # The server finishes its work on the last reply.
    start = time.perf_counter()
    listener.user.say(listener.room, "hello")
    listener.next_text()
    return (time.perf_counter() - start) * 1000


def round_trips(server):
    """The two bots take turns, so that both meet the same server."""
    person, bot, room = direct_chat(server)
    other, bare_bot, bare_room = direct_chat(server)
    threading.Thread(target=echo, args=[Listener(bare_bot, bare_room)], daemon=True).start()
    listeners = Listener(person, room), Listener(other, bare_room)
    with host_for(bot):
        rounds = [[round_trip_ms(each) for each in listeners] for _ in range(ROUND_TRIPS + 5)]
    ours, bare = map(statistics.median, zip(*rounds[5:], strict=True))
    yield Figure("From a message to its reply", ours, "ms", bare, "a bare echo bot", "under 1.1×")


def catching_up(server):
    person, bot, room = direct_chat(server)
    listener, address = Listener(person, room), f"a:team/{room}"
    with host_for(bot) as host:
        round_trip_ms(listener)
        host.stop()
        for number in range(MISSED):
            person.say(room, f"message {number}.")
        host.start()
        start = time.perf_counter()
        last = f"message {MISSED - 1}."
        while last not in listener.next_text():
            pass
        seconds = time.perf_counter() - start
        turns = sum(entry["role"] == "assistant" for entry in host.history(address)) - 1
    yield Figure(f"Catching up on {MISSED:,} messages", turns, "turns", target="a few")
    yield Figure("The same, from the start to the last reply", seconds, "s")


def idling(server):
    person, bot, room = direct_chat(server)
    with (
        host_for(bot) as host,
        tempfile.TemporaryDirectory() as folder,
        HostProcess(folder) as without_chat,
    ):
        person.say(room, "hello")
        wait_until(lambda: person.messages_of(room, bot))
        without_chat.send("oncall", "hello", wait=True)
        time.sleep(5)
        processes = [psutil.Process(each.process.pid) for each in (host, without_chat)]
        before = [sum(each.cpu_times()[:2]) for each in processes]
        time.sleep(IDLE_SECONDS)
        ours, bare = (
            (sum(each.cpu_times()[:2]) - was) * 1000
            for each, was in zip(processes, before, strict=True)
        )
    work = f"CPU time in {IDLE_SECONDS} idle seconds"
    yield Figure(work, ours, "ms", bare, "a host with no chat", "none")


def measure():
    if os.environ.get("TARRY_SYNAPSE_PYTHON"):
        with running_synapse() as server:
            for workload in (round_trips, catching_up, idling):
                yield from workload(server)


if __name__ == "__main__":
    show(__doc__.splitlines()[0], measure())
