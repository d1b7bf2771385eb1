"""People talk in threads while a real host and a real Synapse are killed.

`TARRY_MATRIX_SOAK=full` gives 1,000 messages in 20 threads, with 20 kills of the host and 3 of the
server.
"""

import http.client
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.chats.synapse import host_config, text_content
from tests.processes import HostProcess, wait_until

IS_FULL = os.environ.get("TARRY_MATRIX_SOAK") == "full"
MESSAGES, THREADS, HOST_KILLS, SERVER_KILLS = (1_000, 20, 20, 3) if IS_FULL else (40, 4, 2, 1)
PATIENCE_SECONDS = 300 if IS_FULL else 90


def tags_in(text):
    return re.findall(r"\bq\d+\b", text)


def send_through_outage(user, room, tag, content):
    def attempt():
        with suppress(OSError, http.client.HTTPException):
            return user.send(room, content, transaction=tag)

    return wait_until(attempt, PATIENCE_SECONDS)


@pytest.mark.timeout(3 * PATIENCE_SECONDS)
def test_each_message_is_read_once_and_answered_once(synapse, matrix_people, tmp_path):
    alice, bot = matrix_people["alice"], synapse.new_user("Tarry")
    room = alice.create_room(name="Team", invite=[bot.id])
    said, victims = {}, ["host"] * HOST_KILLS + ["server"] * SERVER_KILLS
    random.shuffle(victims)
    # A kill is due after each of these counts of messages. People go on talking while it lasts.
    marks = [MESSAGES * (number + 1) // (len(victims) + 1) for number in range(len(victims))]

    def talk(numbers):
        for number in numbers:
            tag = f"q{number}"
            thread = random.choice(list(said)) if len(said) == THREADS else None
            content = text_content(tag, mention=bot, thread=thread)
            id = send_through_outage(alice, room, tag, content)
            said.setdefault(thread or id, []).append(tag)

    def answered():
        threads = {thread: [] for thread in said}
        for event in alice.messages_of(room, bot):
            content = event["content"]
            threads[content["m.relates_to"]["event_id"]] += tags_in(content["body"])
        return threads

    def has_answered_all():
        time.sleep(0.2)
        return len({tag for tags in answered().values() for tag in tags}) == MESSAGES

    with HostProcess(tmp_path, host_config(bot)) as host, ThreadPoolExecutor(1) as people:
        wait_until(lambda: bot.call("GET", "joined_rooms")["joined_rooms"])
        for victim, start, end in zip(
            [*victims, None], [0, *marks], [*marks, MESSAGES], strict=True
        ):
            talking = people.submit(talk, range(start, end))
            if victim:
                # The kill falls while the host is at work, a moment after one of its replies.
                before = len(alice.messages_of(room, bot))
                wait_until(lambda n=before: len(alice.messages_of(room, bot)) > n, PATIENCE_SECONDS)
                time.sleep(random.uniform(0, 1.5 if IS_FULL else 0.1))
                process = host if victim == "host" else synapse
                process.kill()
                process.start()
            talking.result()
        wait_until(has_answered_all, PATIENCE_SECONDS)
        for thread, tags in said.items():
            history = host.history(f"a:team/{room}/{thread}")
            texts = [
                block["text"] for it in history if it["role"] == "user" for block in it["content"]
            ]
            assert tags_in(" ".join(texts)) == tags
        assert host.stop() == 0
    assert answered() == said
