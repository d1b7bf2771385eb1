"""What notes, skills and prompt files cost: the cached prefix, a turn and a search."""

import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import trio

import tarry
from benchmarks.report import Figure, show
from tarry.messages.notes import Note
from tarry.store import notes
from tarry.store.atomic import Atomic
from tarry.testing import ScriptedModel, call, open_test_host
from tarry.testing.scripted import ScriptedConversation

TURNS = 100
SKILL = "---\nname: geese\ndescription: Counts geese.\n---\nCount the legs."


class Watched(ScriptedModel):
    """Keeps the system prompt and the tools of each request."""

    def __init__(self):
        super().__init__()
        self.heads = []

    def start(self):
        return WatchedConversation(self)


class WatchedConversation(ScriptedConversation):
    async def complete(self, system, tools, on_text):
        self._model.heads.append((system, tools))
        return await super().complete(system, tools, on_text)


async def prefix(folder):
    model = Watched()
    agent = tarry.AgentConfig(model=model, memory="agent", skills="skills")
    async with open_test_host(tarry.Config(agents={"a": agent}, folder=folder)) as host:
        for n in range(TURNS):
            write = call("write_note", name=f"n{n}", text="Nine geese.")
            model.script.append([write, call("search_notes"), call("load_skill", name="geese")])
            await host.ask("a", "Go")
    sent = [[head, *messages] for head, messages in zip(model.heads, model.requests, strict=True)]
    pairs = pairwise(sent)
    spoilt = sum(after[: len(before)] != before for before, after in pairs)
    return Figure(f"Requests that change the prefix, of {len(sent)}", spoilt, "", target="0")


async def turns(folder):
    agents = {
        "plain": tarry.AgentConfig(model="offline", system=(folder / "persona.md").read_text()),
        "files": tarry.AgentConfig(model="offline", system_files=["persona.md"]),
    }
    times = {name: [] for name in agents}
    async with tarry.open_host(tarry.Config(agents=agents, folder=folder)) as host:
        for n in range(5 * TURNS):
            for name in sorted(agents, reverse=n % 2):
                start = time.perf_counter()
                await host.ask(f"{name}:{n % 20}", "Go")
                times[name].append(1_000 * (time.perf_counter() - start))
        for batch in range(100):
            made = [Note(name=f"{batch}-{n}", text="Geese honk. " * 40, at="") for n in range(100)]
            await host.wiring.writer.commit(Atomic([notes.SetNote("big", it) for it in made]))
        start = time.perf_counter()
        await host.wiring.reader.read(notes.search, "big", ["geese", "and", "swans"], 0, 10)
        search = 1_000 * (time.perf_counter() - start)
    plain, files = map(statistics.median, times.values())
    return [
        Figure("A turn with a prompt file of 9 kB", files, "ms", plain, "with `system`"),
        Figure("A search for 3 words in 10,000 notes of 480 characters", search, "ms"),
    ]


def measure():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "skills/geese").mkdir(parents=True)
        (folder / "skills/geese/SKILL.md").write_text(SKILL)
        (folder / "persona.md").write_text("Be a goose.\n" * 750)
        yield trio.run(prefix, folder)
        yield from trio.run(turns, folder)


if __name__ == "__main__":
    show(__doc__, measure())
