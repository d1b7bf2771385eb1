"""How an agent's `context_tokens` are shared out between its prompt, its history and its answer."""

import attrs

from tarry.actors.agent.context.prompt import ENTRY_SHARE, ENTRY_TOKENS, tokens_of
from tarry.actors.agent.system_prompt import SystemPrompt
from tarry.actors.agent.toolbox import Toolbox
from tarry.actors.ports import ToolSpec
from tarry.messages import json
from tarry.messages.config import AgentConfig
from tarry.messages.history import View

LEAST_HISTORY_TOKENS = 200

_LANDING_BYTES_PER_TOKEN = 2  # Short writes, with their headers, take this many more tokens.


class ContextBudget:
    """Owns what the agent has learned of its provider's real limit."""

    def __init__(self, config: AgentConfig, prompt: SystemPrompt, toolbox: Toolbox) -> None:
        self.learned_tokens = 0  # This is the last limit that one of its addresses stored.
        self.window_tokens: int | None = None  # The model's server drops what is past this.
        self._context_tokens = config.context_tokens
        self._output_tokens = config.output_tokens
        self._prompt = prompt
        self._toolbox = toolbox
        self._weighed: tuple[tuple[ToolSpec, ...] | None, str, int] = None, "", 0

    @property
    def fixed_tokens(self) -> int:
        """What the system prompt and the tools take of each request."""
        specs, system = self._toolbox.specs, self._prompt.text
        if self._weighed[0] is not specs or self._weighed[1] is not system:
            tools = json.dumps([attrs.astuple(spec, recurse=False) for spec in specs]).decode()
            framing = 2 * ENTRY_TOKENS * len(specs) + ENTRY_TOKENS
            self._weighed = specs, system, tokens_of(system) + tokens_of(tools) + framing
        return self._weighed[2]

    @property
    def history_tokens(self) -> int:
        """What is left for the entries of the history."""
        if self.window_tokens and self.window_tokens < self._context_tokens:
            spare = self.spare_tokens_in(self.window_tokens)
        else:
            spare = self._context_tokens - self._output_tokens - self.fixed_tokens
        return max(LEAST_HISTORY_TOKENS, spare)

    def history_tokens_for(self, view: View) -> int:
        """The same, for an address whose provider may have taken less."""
        return self._at_most(view.room_tokens)

    @property
    def entry_tokens(self) -> int:
        """The size up to which one entry is shown whole, at any of the agent's addresses."""
        return int(self._at_most(self.learned_tokens) * ENTRY_SHARE)

    @property
    def landing_bytes(self) -> int:
        """How much of a queue lands at one time."""
        return self.entry_tokens * _LANDING_BYTES_PER_TOKEN

    def spare_tokens_in(self, window_tokens: int) -> int:
        """What a context that is smaller than the config says leaves for the history."""
        answer_tokens = min(self._output_tokens, window_tokens // 5)
        return window_tokens - answer_tokens - self.fixed_tokens

    def verdict(self) -> str | None:
        """Why even the smallest request would not fit the context, if it would not."""
        budget = self._context_tokens
        smallest = self.fixed_tokens + LEAST_HISTORY_TOKENS + self._output_tokens
        if smallest <= budget:
            return None
        return (
            f"its smallest request and answer take about {smallest} tokens of a budget of {budget}"
        )

    def _at_most(self, limit: int) -> int:
        """A limit of 0 stands for none."""
        return min(self.history_tokens, limit) if limit else self.history_tokens
