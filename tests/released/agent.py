"""The agent and the clock that the released data was written with, and is opened with."""

import trio

import tarry
from tarry.actors.platform import Platform
from tarry.store.folder import Folder
from tarry.testing.memory import start_inline

WRITTEN_AT = 1_800_000_000.0


def config(ran):
    """Each tool call is noted in the list `ran`."""

    async def deploy() -> str:
        ran.append("deploy")
        await trio.sleep_forever()

    async def rollback(version: str) -> str:
        ran.append(f"rollback {version}")
        return f"rolled back to {version}"

    agent = tarry.AgentConfig(
        model="offline",
        tools=[deploy, rollback],
        approve=["rollback"],
        reminders=True,
        reply_url="http://chat.invalid/replies",
        wake=[tarry.WakeRule(wake="debounce", tags=["chatter"], quiet_seconds=50)],
    )
    return tarry.Config(agents={"a": agent})


def platform(backend, path, poster, run_id, start=WRITTEN_AT):
    """Real files on trio's clock, which reads `start` at 0."""
    return Platform(
        backend=backend,
        folder=Folder(path),
        poster=poster,
        start_job=start_inline,
        now=lambda: start + trio.current_time(),
        run_id=run_id,
    )
