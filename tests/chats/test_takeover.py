"""Two real hosts on PostgreSQL share one chat."""

import re
from contextlib import ExitStack

import trio

from tests.chats.driver import eventually
from tests.chats.telegram_driver import TOKEN, Telegram
from tests.processes import HostProcess

CONFIG = """store = "{store}"
[agents.a]
model = "offline"
[chats.team]
platform = "telegram"
agent = "a"
url = "{url}"
token = "{token}"
allow = ["1001"]
"""


async def test_another_host_takes_over_and_no_message_is_lost(postgres_url, tmp_path, nursery):
    driver = Telegram()
    await driver.start(nursery)
    room = await driver.direct_room("alice")
    config = CONFIG.format(store=postgres_url, url=driver.url, token=TOKEN)

    async def answered():
        return re.findall(r"\bq\d+\b", " ".join(post.text for post in await driver.posts(room)))

    async def ask(text):
        async def is_answered():
            return text in await answered()

        await driver.say(room, "alice", text)
        await eventually(is_answered)

    with ExitStack() as stack:
        hosts = [HostProcess(tmp_path / name, config) for name in ("first", "second")]
        stack.enter_context(await trio.to_thread.run_sync(hosts[0].start))
        await driver.host_started(None)
        stack.enter_context(await trio.to_thread.run_sync(hosts[1].start))
        await ask("q1")
        while (await trio.to_thread.run_sync(hosts[1].get, "/replies")).body["replies"]:
            await trio.sleep(0.01)  # Telegram could not tell a post that is made again.
        hosts[0].kill()
        await ask("q2")
        assert await answered() == ["q1", "q2"]
    await driver.aclose()
