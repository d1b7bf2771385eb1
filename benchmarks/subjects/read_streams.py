"""Runs many streamed turns at once on one subject, and prints the CPU for each token, in µs.

All of the process's CPU counts, from the first write to the last stored reply. Neither subject
starts another process for this work.
"""

import argparse
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

import anyio

from benchmarks.subjects.stream_server import WORD


@asynccontextmanager
async def open_tarry(api, url, folder):
    import tarry

    keys = (
        {"model": "anthropic:fake"} if api == "messages" else {"model": "openai:fake", "api": api}
    )
    agent = tarry.AgentConfig(base_url=url, api_key="none", **keys)
    async with tarry.open_host(tarry.Config(folder=folder, agents={"a": agent})) as host:

        async def ask(name, text):
            return (await host.ask(f"a:{name}", text)).text

        yield ask


@asynccontextmanager
async def open_agents_sdk(api, url, folder):
    import agents

    from benchmarks.subjects.common import openai_client

    agents.set_tracing_disabled(True)
    kind = {"chat": agents.OpenAIChatCompletionsModel, "responses": agents.OpenAIResponsesModel}
    agent = agents.Agent(name="a", model=kind[api]("fake", openai_client(url)))

    async def ask(name, text):
        session = agents.SQLiteSession(name, Path(folder, "store.db"))
        run = agents.Runner.run_streamed(agent, text, session=session)
        async for _ in run.stream_events():
            pass
        return run.final_output

    yield ask


SUBJECTS = {"tarry": (open_tarry, "trio"), "agents_sdk": (open_agents_sdk, "asyncio")}


async def run(open_subject, options, folder):
    async with open_subject(options.api, options.url, folder) as ask:

        async def turn(name, tokens):
            assert (await ask(name, f"tokens={tokens}")).split() == [WORD.strip()] * tokens

        await turn("warm", 2)
        before = time.process_time()
        async with anyio.create_task_group() as turns:
            for number in range(options.streams):
                turns.start_soon(turn, str(number), options.tokens)
        return (time.process_time() - before) * 1e6 / (options.streams * options.tokens)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject", choices=SUBJECTS)
    parser.add_argument("api", choices=["chat", "responses", "messages"])
    parser.add_argument("url")
    parser.add_argument("streams", type=int)
    parser.add_argument("tokens", type=int)
    options = parser.parse_args()
    open_subject, backend = SUBJECTS[options.subject]
    with tempfile.TemporaryDirectory() as folder:
        print(anyio.run(run, open_subject, options, folder, backend=backend))


if __name__ == "__main__":
    main()
