"""The desk's agent at work: tools, approvals, reminders, notes, jobs and delegated tasks."""

import re

import trio

import tarry
from tarry.testing import call
from tests.simulator import adapter
from tests.simulator.features.desk.base import AGENT, DeskPart, name_in, names_in
from tests.simulator.hosts import LIFE

HELPER = f"{AGENT}-helper"
_ASKED = re.compile(r"approval, with the id (\w+)")
_ANSWERED = re.compile(r"\[Task (\S+) answered\]")


class Errands(DeskPart):
    """Gives the other parts work to withdraw or erase, and checks the approvals of a task."""

    checks = ("task-approval",)
    events = ("task asks for approval", "task's call approved", "task answered after an approval")

    def __init__(self, world):
        super().__init__(world)
        self.approved = set()  # A person may have approved the calls with these names.
        self.shares_notes = self.rng.random() < 0.7
        self._ran = set()

    def configure(self, setup):
        job = tarry.background(self._tool("dig", [0, 1, 4]))
        work = {
            "tools": [self._tool("echo"), self._tool("mail"), self._tool("refund"), job],
            "approve": ["refund"],
            "approval_timeout_seconds": 5,
        }
        memory = "agent" if self.shares_notes else "address"
        setup.agents[AGENT].update(work, reminders=True, memory=memory, may_delegate=[HELPER])
        self.desk.add_agent(setup, HELPER, **work)

    def _tool(self, tool, seconds=(0, 0.3)):
        async def function(name: str) -> str:
            if LIFE.get().alive:
                self.world.note(f"{tool} runs for {name}")
                self.check("no-blind-repeat", name not in self._ran, f"{name} ran twice")
                self._ran.add(name)
                self.desk.tell("on_tool", tool, name)
            await trio.sleep(self.rng.choice(seconds))
            return name

        function.__name__ = tool
        return function

    def desk_calls(self, request, name):
        tools = [call(tool, name=name) for tool in ("echo", "mail", "refund", "dig")]
        if request.address.startswith(HELPER):
            passing_on = call("delegate", agent=HELPER, task=name)
            return [*tools, *[call("refund", name=name)] * 4, *[passing_on] * 2]
        return [
            *tools,
            *[call("delegate", agent=HELPER, task=name)] * 2,
            call("set_reminder", text=name, in_seconds=self.rng.choice([1, 4])),
            call("write_note", name=name, text=name),
            call("search_notes"),
        ]

    def steps(self):
        return {self.decide_at_the_desk: 3}

    async def start_work(self, life, address):
        """Leave the address with something that outlasts its turn."""
        tool = self.rng.choice(["refund", "dig", "delegate", "set_reminder", "write_note"])
        await self.desk.have_it_call(life, address, tool)

    async def decide_at_the_desk(self, life):
        if not life.host:
            return
        approvals = adapter.approvals_of(life.host)
        for approval in await approvals.pending():
            if approval.agent.startswith(AGENT) and self.rng.random() < 0.8:
                decision = self.rng.choice(["approve", "approve", "deny"])
                if decision == "approve":
                    self.approved.add(name_in(str(approval.arguments)))
                await approvals.decide(approval.id, decision)

    def on_desk_request(self, request):
        if request.address.startswith(HELPER):
            self.desk.parents[request.address] = self.desk.homes[request.messages[0].text]

    def on_tool(self, tool, name):
        if tool == "refund":
            is_tasks = self.desk.homes[name].startswith(HELPER)
            self.world.seen["task's call approved"] += is_tasks
            check = "task-approval" if is_tasks else "approval"
            self.check(check, name in self.approved, f"{name} started unapproved")

    def on_post(self, kind, name, agent):
        if self.desk.homes[name].startswith(HELPER):
            self.world.saw("task asks for approval", name)
            is_right = (kind, agent) == ("request", AGENT)
            self.check("task-approval", is_right, f"a task's {kind} {name} was posted to {agent}")

    def judge(self):
        for address in self.desk.addresses:
            for entry in self.desk.history(address):
                answered = entry.message.source == "task" and _ANSWERED.match(entry.text)
                if answered and not self.desk.is_doomed(answered[1]):
                    self._judge_answer(answered[1], name_in(entry.text))

    def _judge_answer(self, child, name):
        """The child has heard what became of each of its requests before it gives its answer."""
        messages = [entry.message for entry in self.desk.history(child)]
        end = next(at for at, message in enumerate(messages) if name in names_in(message))
        heard = " ".join(it.text for it in messages[:end] if it.source == "approval")
        for id in _ASKED.findall(" ".join(message.text for message in messages)):
            self.world.saw("task answered after an approval", child)
            self.check("task-approval", id in heard, f"{child} answered with an approval open")
