"""The system prompt: a change of its file reaches later requests, and nothing else changes it."""

import re

import trio

from tarry.messages.history import RECALL_TOOLS
from tests.simulator.features.desk.base import AGENT, DeskPart
from tests.simulator.features.desk.settings import CONTEXT
from tests.simulator.features.desk.skills import NEW_SKILL

_PERSONA = re.compile(r"You are persona (\d+)\.")
_SETTLE_SECONDS = 0.3  # A change that is older than this has been read twice.


class Prompts(DeskPart):
    """Edits a real file, which all hosts read."""

    checks = ("system-file", "prefix")
    events = ("request with a new persona",)

    def __init__(self, world):
        super().__init__(world)
        self._version, self._changed_at = 0, 0.0
        self._prefixes = {}  # By agent.

    def configure(self, setup):
        self._path = self.desk.new_folder() / "persona.md"
        self._path.write_text("You are persona 0.\n")
        setup.agents[AGENT].update(system="You help customers.", system_files=[str(self._path)])

    def steps(self):
        return {self.edit_the_persona: 1}

    async def edit_the_persona(self, life):
        self._version, self._changed_at = self._version + 1, trio.current_time()
        self._path.write_text(f"You are persona {self._version}.\n")
        self.world.note(f"the persona is now {self._version}")

    def on_desk_request(self, request):
        agent = request.address.partition(":")[0]
        system = NEW_SKILL.sub("", CONTEXT.sub("", _PERSONA.sub("", request.system)))
        # An agent with no other tools is offered those for its history once that has a summary.
        prefix = system, [tool for tool in request.tools if tool.name not in RECALL_TOOLS]
        is_same = self._prefixes.setdefault(agent, prefix) == prefix
        self.check("prefix", is_same, f"the prompt or the tools of {request.address} have changed")
        if agent == AGENT:
            self._check_persona(request)

    def _check_persona(self, request):
        versions, now = _PERSONA.findall(request.system), trio.current_time()
        self.check("system-file", len(versions) == 1, f"a request has the personas {versions}")
        version = int(versions[0]) if versions else 0
        self.world.seen["request with a new persona"] += version > 0
        if now > self._changed_at + _SETTLE_SECONDS and self.world.was_calm(now, now):
            complaint = f"{request.address} has persona {version}, and not {self._version}"
            self.check("system-file", version == self._version, complaint)
