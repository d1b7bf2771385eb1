"""The demo's agents. Their tools make their answers up, and touch nothing."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import trio

from tarry.actors.ports import ToolSpec
from tarry.messages.config import AgentConfig, Config
from tarry.messages.history import Message
from tarry.models.offline import OfflineConversation, OfflineModel

_WORD_SECONDS = 0.05
_ANSWER_SECONDS = 1.5


class _PacedConversation(OfflineConversation):
    """An offline conversation that streams its answers one word at a time."""

    async def complete(
        self, system: str, tools: Sequence[ToolSpec], on_text: Callable[[str], None]
    ) -> Message:
        answer = await super().complete(system, tools, lambda text: None)
        await trio.sleep(3 * _WORD_SECONDS)
        words = re.findall(r"\s*\S+", answer.text)
        for word in words:
            on_text(word)
            await trio.sleep(min(_WORD_SECONDS, _ANSWER_SECONDS / len(words)))
        return answer


class PacedModel(OfflineModel):
    """The offline model, a word at a time, so that there is something to watch."""

    def start(self) -> _PacedConversation:
        return _PacedConversation()


async def disk_usage(host: str) -> str:
    """What fills a host's disk."""
    await trio.sleep(1.2)
    return f"{host}: 61 GB of old WAL in /var/lib/pg"


async def error_rate(service: str) -> str:
    """A service's share of failed requests."""
    await trio.sleep(1.0)
    return f"{service}: 4.2% errors since release 212"


async def rollback(service: str) -> str:
    """Go back to a service's last release."""
    await trio.sleep(1.0)
    return f"{service} is back on release 211"


async def find_order(number: int) -> str:
    """Where an order is."""
    await trio.sleep(0.9)
    return f"Order {number} left the depot today"


async def run_tests(pull: int) -> str:
    """Run the tests of a pull request."""
    await trio.sleep(1.8)
    return f"#{pull}: all tests pass"


def demo_config(folder: Path) -> Config:
    def agent(*tools: Callable[..., object], approve: Sequence[str] = ()) -> AgentConfig:
        return AgentConfig(
            model=PacedModel(), tools=tools, approve=approve, context_tokens=12_000, idle_seconds=40
        )

    agents = {
        "oncall": agent(disk_usage, error_rate, rollback, approve=["rollback"]),
        "support": agent(find_order),
        "review": agent(run_tests),
    }
    return Config(folder=folder, agents=agents)
