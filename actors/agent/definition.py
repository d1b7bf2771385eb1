"""What all the addresses of one agent share."""

from collections.abc import Sequence

import attrs

from tarry.actors.agent.context.budget import ContextBudget
from tarry.actors.agent.router import ModelRouter
from tarry.actors.agent.senders import SenderContexts
from tarry.actors.agent.toolbox import Toolbox
from tarry.actors.line import Line
from tarry.actors.ports import Middleware
from tarry.messages.config import AgentConfig
from tarry.messages.secrets import Secrets


@attrs.frozen(kw_only=True)
class AgentDefinition:
    """One `[agents.NAME]` table, made ready to run. `host/api/agents.py` builds it."""

    name: str
    config: AgentConfig
    system: str  # This is the config's prompt, with what the host adds to it.
    toolbox: Toolbox
    middleware: Sequence[Middleware]
    budget: ContextBudget
    router: ModelRouter
    secrets: Secrets  # These are masked in what its tools give.
    senders: SenderContexts | None  # It is set if a program's own functions are among its tools.

    @property
    def lines(self) -> list[Line]:
        """Every line in which the agent's turns may wait."""
        return [*self.router.lines, *[tool.line for tool in self.toolbox.tools if tool.line]]
