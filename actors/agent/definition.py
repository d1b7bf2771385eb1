"""What all the addresses of one agent share."""

from collections.abc import Sequence

import attrs

from tarry.actors.agent.context.budget import ContextBudget
from tarry.actors.agent.router import ModelRouter
from tarry.actors.agent.senders import SenderContexts
from tarry.actors.agent.system_prompt import SystemPrompt
from tarry.actors.agent.toolbox import Toolbox
from tarry.actors.line import Line
from tarry.actors.ports import Middleware
from tarry.actors.tracer import Tracer
from tarry.messages.config import AgentConfig
from tarry.messages.secrets import Secrets
from tarry.messages.turns import Settings


@attrs.frozen(kw_only=True)
class AgentDefinition:
    """One `[agents.NAME]` table, made ready to run. `host/api/agents.py` builds it."""

    name: str
    config: AgentConfig
    prompt: SystemPrompt
    toolbox: Toolbox
    middleware: Sequence[Middleware]
    budget: ContextBudget
    router: ModelRouter
    secrets: Secrets  # These are masked in what its tools give.
    senders: SenderContexts | None  # It is set if a program's own functions are among its tools.
    settings: Settings | None = None  # It is set in the copy for an address that has settings.
    tracer: Tracer | None = None  # It is set if the host traces.

    @property
    def system(self) -> str:
        """The config's prompt as it is now, with what the host adds to it."""
        return self.prompt.text

    @property
    def lines(self) -> list[Line]:
        """Every line in which the agent's turns may wait."""
        return [*self.router.lines, *[tool.line for tool in self.toolbox.tools if tool.line]]
