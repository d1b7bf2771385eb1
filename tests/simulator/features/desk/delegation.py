"""The tasks of the desk: their depth, number and spend are bounded, and a cancel reaches them."""

import json
import re

import trio

from tests.simulator import desk_adapter
from tests.simulator.features.desk.base import AGENT, DeskPart
from tests.simulator.features.desk.errands import HELPER, Errands

MOST_TASKS = 2
_CHILD = re.compile(rf"{HELPER}:task-[0-9a-f]+")


class Delegation(DeskPart):
    """Lets a task delegate in its turn, has the model ask for too many, and cancels."""

    needs = (Errands,)
    checks = ("task-limits", "task-spend", "task-cancel")
    events = ("too many tasks", "task out of tokens", "cancel with a task open")

    def __init__(self, world):
        super().__init__(world)
        self._depth = self.rng.choice([1, 2])
        self._most_tokens = self.rng.choice([1_200, 2_000_000, 2_000_000])
        self._cancelled = {}  # The time at which each child's delegator was cancelled.

    def configure(self, setup):
        setup.agents[AGENT].update(
            max_tasks=MOST_TASKS, max_task_depth=self._depth, max_task_tokens=self._most_tokens
        )
        setup.agents[HELPER]["may_delegate"] = [HELPER]

    def steps(self):
        return {self.delegate_and_cancel: 0.7}

    async def delegate_and_cancel(self, life):
        desk, address = self.desk, self.desk.pick()
        await desk.have_it_call(life, address, *["delegate"] * self.rng.choice([1, 1, 3]))
        results = [it.text for it in desk.history(address) if it.role == "tool"]
        is_open, asked = desk_adapter.open_tasks(desk.db, address), trio.current_time()
        if life.host:
            await life.host.cancel(address)
            if life.alive and self.world.was_calm(asked, trio.current_time()):
                self.world.seen["cancel with a task open"] += bool(is_open)
                children = dict.fromkeys(_CHILD.findall(" ".join(results)), trio.current_time())
                own = {it: at for it, at in children.items() if desk.parents.get(it) == address}
                self._cancelled = own | self._cancelled

    def on_desk_request(self, request):
        desk, address, last = self.desk, request.address, request.messages[-1]
        self.world.seen["too many tasks"] += last.is_error and "tasks are open" in last.text
        self.world.seen["task out of tokens"] += "max_task_tokens" in last.text
        tasks = [it for it in desk.lineage(address) if it.startswith(HELPER)]
        if not tasks:
            return
        count = desk_adapter.open_tasks(desk.db, desk.parents[tasks[-1]])
        self.check("task-limits", count <= MOST_TASKS, f"{count} tasks are open beside {address}")
        self.check("task-limits", len(tasks) <= self._depth, f"{address} is {len(tasks)} deep")
        self._check_spend(request)
        for since in [self._cancelled[it] for it in tasks if it in self._cancelled]:
            is_late = trio.current_time() > since + 0.1
            desk.check_request(request, "task-cancel", not is_late, f"{address} outlived a cancel")

    def _check_spend(self, request):
        """Each call costs at least the tokens of its tools, at three bytes a token."""
        tools = json.dumps([[it.name, it.description, it.schema] for it in request.tools])
        calls = 1 + sum(entry.role == "assistant" for entry in request.history)
        least = calls * (len(tools) // 3)
        complaint = f"{request.address} has come to {least} tokens or more"
        self.desk.check_request(request, "task-spend", least <= self._most_tokens, complaint)
