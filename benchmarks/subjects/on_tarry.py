"""Tarry, through its Python API. Even its in-process model builds each request's bytes."""

from contextlib import asynccontextmanager

import tarry
from benchmarks.subjects.common import TEXT, work
from tarry.models.endpoint import Endpoint
from tarry.models.model import HttpModel

BACKEND = "trio"


class InProcessModel(HttpModel):
    def __init__(self):
        endpoint = Endpoint(model="fake", base_url="")
        super().__init__("fake", endpoint, tarry.AgentConfig(model="offline"), None)

    async def send(self, body, profile, attempt):
        if body.startswith(b'{"role":"user"', body.rindex(b'{"role":')):
            return tarry.Message("assistant", (tarry.ToolCall("", "work", {"text": TEXT}),))
        return tarry.Message("assistant", (tarry.Text(TEXT),))


def configure(folder, model_url=None, model="fake", **host_options):
    agent = tarry.AgentConfig(
        model=f"openai:{model}" if model_url else InProcessModel(),
        base_url=model_url,
        tools=[work],
        context_tokens=10_000_000,  # The whole history goes into every request.
    )
    return tarry.Config(folder=folder, host=tarry.HostConfig(**host_options), agents={"a": agent})


class Subject:
    def __init__(self, host):
        self.host = host

    async def prepare(self, address, history):
        for _ in range(history // 4):
            await self.turn(address)

    async def write(self, address):
        await self.host.send(f"a:{address}", TEXT, wake=False)

    async def turn(self, address):
        assert (await self.host.ask(f"a:{address}", TEXT)).text == TEXT


@asynccontextmanager
async def open_subject(options):
    config = configure(options.path.parent, options.model_url, store=options.postgres)
    async with tarry.open_host(config) as host:
        yield Subject(host)
