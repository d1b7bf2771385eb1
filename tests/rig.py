"""A host on a faulty machine and the mock clock, with one agent, `a`, whose tools wait for us."""

import errno
import json
from contextlib import asynccontextmanager

import pytest
import trio

import tarry
from tarry.plugin import Parts, Tool, ToolOutput, ToolSpec
from tarry.testing import ScriptedModel, call, open_test_host
from tests.faults import Machine

FILE = "deferred-writes.jsonl"
ADVICE = "Resume before any restart."


class Rig:
    def __init__(self, nursery):
        self.machine = Machine(nursery)
        self.model = ScriptedModel()
        self.release = trio.Event()
        self.runs = []
        self.host_options = {}
        self.agent_options = {}

    @asynccontextmanager
    async def open(self, **host_options):
        async def slow() -> str:
            self.runs.append("slow")
            await self.release.wait()
            return "slow result"

        async def quick() -> str:
            self.runs.append("quick")
            return "quick result"

        @tarry.idempotent
        async def repeatable() -> str:
            return await slow()

        async def block(invocation):
            return ToolOutput.of(await slow())

        tools = [slow, quick, repeatable]
        config = tarry.Config(
            host=tarry.HostConfig(**self.host_options | host_options),
            agents={"a": tarry.AgentConfig(model=self.model, tools=tools, **self.agent_options)},
        )
        blocking = Tool(ToolSpec("blocking", "", {}), block, interruptible=False)
        plugins = {"rig": lambda context: Parts(tools={"a": [blocking]})}
        async with open_test_host(config, self.machine, plugins=plugins) as self.host:
            yield self.host

    @asynccontextmanager
    async def open_then_crash(self, **host_options):
        with trio.CancelScope() as power:
            async with self.open(**host_options) as host:
                yield host
                self.machine.kill()
                power.cancel()
                await trio.sleep_forever()

    async def start_turn(self, *tools, address="a"):
        """Leave a turn waiting inside its tools until `release` is set."""
        self.model.script.append([call(name) for name in tools or ["slow"]])
        await self.host.send(address, "start", id="start")
        await trio.sleep(0.01)

    async def hold(self, *texts, address="a"):
        """Send writes that must not reach disk, each with its text as its id."""
        for text in texts:
            with pytest.raises(tarry.NotDurableError) as refusal:
                await self.host.send(address, text, id=text)
        return refusal.value

    async def texts(self, address="a"):
        return [entry.text for entry in await self.host.history(address) if entry.write_id]

    async def roles(self, address="a"):
        return [entry.role for entry in await self.host.history(address)]

    def break_store(self, fault="fail"):
        self.machine.broken["commit"] = fault

    def break_disk(self):
        self.break_store()
        self.machine.errno = errno.EISDIR
        self.machine.broken[f"write {FILE}"] = "fail"

    def mend(self):
        self.machine.broken.clear()
        self.machine.stalls.clear()

    def file(self, name):
        found = [data for path, data in self.machine.disk.files.items() if path.name == name]
        return bytes(found[0]) if found else None

    def alerts(self, kind="deferred-writes"):
        return [alert for alert in self.host.status().alerts if alert.kind == kind]

    def logged_alerts(self):
        return [json.loads(line) for line in (self.file("failures.log") or b"").splitlines()]


def lines(caplog, text):
    return [r.message for r in caplog.records if text in r.message and r.name == "tarry.flushes"]
