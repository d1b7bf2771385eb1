"""Many turns on a small budget, with faults. `TARRY_SOAK_TURNS=10000` makes it a long run."""

import gc
import os
import random
import resource
import sys
from collections import Counter, deque

import pytest
import trio

from tarry import Draft, Image, Text
from tarry.messages.history import Document
from tarry.store.sqlite import SqliteBackend
from tests.models.conftest import alerts
from tests.models.fakes import SERVERS, Anthropic, Call, OpenAI, Refuse, Responses, Say, Think

TURNS = int(os.environ.get("TARRY_SOAK_TURNS", "500"))
BUDGET = 4_000
HOSTS = 2
CONTEXT_BLOCKS = 3_000  # About what a full context holds more than an empty one.


class Chaos:
    def __init__(self):
        self.random = random.Random(6)

    def text(self):
        unit = self.random.choice(["words ", "words ", "漢字", 'a"\n\0', "😀\ud800"])
        return "x" + unit * self.random.choices([2, 40, 5_000], [70, 28, 2])[0]

    def choose(self, *options):
        makers, weights = options[1::2], options[::2]
        return self.random.choices(makers, weights)[0]()

    def fault(self):
        breaks = self.random.choice(["reset", "close", "error", "stall"])
        refusal = Refuse(self.random.choice([400, 401, 429, 500, 529]))
        return self.random.choice([Say([self.text()], breaks=breaks), refusal])

    def answer(self, request):
        def calls():
            count = self.random.choice([1, 1, 2, 6])
            return [Think("Hm."), *[Call("work", {"text": self.text()})] * count]

        return self.choose(
            *(65, self.text),
            *(18, calls),
            *(3, lambda: Call("read_entry", {"seq": self.random.randrange(50)})),
            *(1, lambda: Call("search_history", {"query": "words"})),
            *(2, lambda: Say([Call("work", '{"text":"a')], cut_off=True)),
            *(1, lambda: Call("")),
            *(2, lambda: " "),
            *(5, self.fault),
        )

    def summary(self, request):
        echo = request.messages[0]["content"]
        return self.choose(7, lambda: "In short.", 1, lambda: echo, 1, str, 1, self.fault)

    def write(self):
        return self.choose(
            *(95, lambda: [Text(self.text())]),
            *(4, lambda: [Text("See"), Image("image/png", "iVBORw0KGgo=")]),
            *(1, lambda: [Text("poison")]),
        )


async def work(text: str) -> str:
    return text * 2


def live_blocks():
    gc.collect()
    return sys.getallocatedblocks()


@pytest.mark.timeout(3_600)
@pytest.mark.parametrize("world", [Anthropic, OpenAI, Responses], indirect=True)
async def test_a_long_life_sends_only_valid_requests_that_fit_and_keeps_memory_flat(
    world, autojump_clock, caplog, tmp_path
):
    caplog.set_level("CRITICAL")  # Captured records would grow.
    world.store.backend = SqliteBackend(tmp_path / "store.db")  # So that it takes no memory.
    chaos, fake = Chaos(), world.fake
    fake.default, fake.summary, fake.window_tokens = chaos.answer, chaos.summary, BUDGET
    fake.rejects = lambda request: Refuse(400, "No.") if b"poison" in request.raw else None
    fake.requests = deque(maxlen=1)
    growth = []
    for _ in range(HOSTS):
        samples = []
        async with world.host(tools=[work], context_tokens=BUDGET, system="Be brief.") as host:
            for turn in range(TURNS // HOSTS):
                if (turn + 1) % (TURNS // HOSTS // 8) == 0:
                    samples.append(live_blocks())
                if turn % 97 == 0:
                    await host.send_many("a", [Draft(chaos.text(), wake=False)] * 30)
                    await trio.sleep(100)  # The address falls asleep.
                await host.ask("a", content=chaos.write())
                assert fake.invalid == []
        growth.append(min(samples[4:]) - min(samples[:4]))  # The least, as a context fills up.
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"Allocated blocks: {samples}. Peak resident size: {peak}.", flush=True)
    assert max(growth) < CONTEXT_BLOCKS


class Traffic:
    """The writes and answers of a life in which servers fail now and then, but never for long."""

    def __init__(self):
        self.random = random.Random(15)
        self.approvals = 0
        self.answers_until_fault = 5

    def answer(self, request):
        self.answers_until_fault -= 1
        if self.answers_until_fault < 0:
            self.answers_until_fault = self.random.randrange(6, 20)
            return self.random.choice([Refuse(503), Say([Think("Hm"), "Ha"], breaks="reset")])
        thinking = self.random.choice([[], [Think("Let me see.")]])
        remark = self.random.choice([[], ["One moment."]])
        match self.random.choices(["text", "calls", "guarded"], [60, 32, 8])[0]:
            case "calls":
                count = self.random.randint(1, 3)
                words = self.random.sample(range(300), count)
                calls = [Call("fetch", {"words": size}, f"id{size}") for size in words]
                return [*thinking, *remark, *calls]
            case "guarded":
                self.approvals += 1
                return [*thinking, Call("deploy", {"version": self.approvals})]
        return [*thinking, "Noted."]

    def write(self, turn):
        files = [
            [],
            [Image("image/png", "iVBORw0KGgo=")],
            [Document("application/pdf", "JVBERi0xLjc=")],
        ]
        text = Text(f"Write {turn}. " + "word " * self.random.randrange(100))
        return [text, *self.random.choices(files, [90, 6, 4])[0]]


async def fetch(words: int) -> str:
    await trio.sleep(2)
    return "data " * words


async def deploy(version: int) -> str:
    return f"Deployed {version}."


@pytest.mark.timeout(3_600)
async def test_switching_among_all_servers_parks_no_agent_and_masks_no_message(
    fleet, autojump_clock, caplog
):
    caplog.set_level("CRITICAL")
    traffic, seen = Traffic(), Counter()
    pick = traffic.random
    for server in SERVERS:
        fleet.add(server)
        if "api-version" not in server.url:  # A proxy has no such form of URL.
            fleet.add(server, is_behind_proxy=True)
    for fake in fleet.fakes:
        fake.default, fake.requests = traffic.answer, deque(maxlen=1)
    config = {"tools": [fetch, deploy], "approve": ["deploy"], "context_tokens": 16_000}
    turn, unanswered = 0, []
    while turn < TURNS:
        async with fleet.host(*pick.sample(fleet.fakes, 2), **config) as host:
            for _ in range(pick.randint(1, 12)):
                for approval in await host.features.approvals.pending():
                    if approval.state == "pending":
                        await host.features.approvals.decide(approval.id, "approve")
                        seen["approvals"] += 1
                # This write may land during a tool of the turn before it.
                unanswered.append(await host.send("a", content=traffic.write(turn)))
                turn += 1
                with trio.fail_after(300):
                    while unanswered and pick.random() < 0.8:
                        reply = await host.wait_for_reply("a", unanswered.pop().id)
                        assert (reply.ending, reply.text) == ("replied", "Noted.")
                await trio.sleep(1)
            if turn >= TURNS:
                with trio.fail_after(300):
                    for receipt in unanswered:
                        assert (await host.wait_for_reply("a", receipt.id)).text == "Noted."
                after = 0
                while page := await host.history("a", after=after):
                    seen.update(entry.role for entry in page)
                    seen["deployed"] += sum(entry.text.startswith("Deployed") for entry in page)
                    after = page[-1].seq
            assert alerts(host) == []  # A message that is masked raises one.
    rejected = {f"{type(it).__name__} {it.name}": len(it.invalid) for it in fleet.fakes}
    print(f"Entries and approvals: {dict(seen)}. Rejected requests: {rejected}.", flush=True)
    assert all(fake.requests for fake in fleet.fakes)
    assert seen["summary"] > TURNS // 50 and seen["deployed"] > TURNS // 50
    assert any("Unknown part type: file" in fake.invalid for fake in fleet.fakes)  # PDFs were sent.
    assert max(rejected.values()) <= 7  # Each quirk is learnt once, however long the life is.
