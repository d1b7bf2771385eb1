"""The tool by which one agent writes to another."""

import attrs

from tarry.actors.alerts import Alerts
from tarry.actors.intake import Intake
from tarry.actors.ports import Invocation, Tool, ToolOutput
from tarry.messages.config import Config
from tarry.messages.errors import ConfigError, TarryError
from tarry.messages.history import Message, Text
from tarry.messages.writes import agent_of
from tarry.store.admission import Accept
from tarry.tools.python import function_tool


def messaging_tools(host_config: Config, sender: str, intake: Intake, alerts: Alerts) -> list[Tool]:
    """Make `message_agent` for an agent, or no tool if its `may_message` is empty."""
    agents = host_config.agents
    config = agents[sender]
    peers = list(config.may_message or ())
    if unknown := [name for name in peers if name not in agents]:
        raise ConfigError(f"agents.{sender}.may_message names {unknown[0]!r}, which is no agent")
    listed = ", ".join(peers)

    async def message_agent(invocation: Invocation, agent: str, text: str) -> ToolOutput:
        if agent_of(agent) not in peers:
            return ToolOutput.error(f"It was not sent. You may message: {listed}.")
        if not text.strip():
            return ToolOutput.error("It was not sent, as the text is empty.")
        if invocation.hops >= config.max_hops:
            reason = f"It was not sent: agents have passed this on {invocation.hops} times"
            alerts.alert(
                "hop-limit",
                f"A message to {agent} was stopped at max_hops ({config.max_hops}).",
                agent=invocation.address,
            )
            return ToolOutput.error(f"{reason}, which is the limit. End your turn.")
        source = f"agent:{invocation.address}"
        message = Message(
            "user",
            (Text(text),),
            source=source,
            hops=invocation.hops + 1,
            origins=invocation.origins,
        )
        try:
            write = intake.write(agent, message, id=invocation.call.id)
        except TarryError as error:
            return ToolOutput.error(f"It was not sent: {error}")
        return ToolOutput.of(f"Sent to {agent}.", Accept(write))

    message_agent.__doc__ = (
        f"Send a message to another agent, or to its instance NAME:KEY. The agents: {listed}. "
        "They see only what you send with this tool, and any answer comes later as a message."
    )
    return [attrs.evolve(function_tool(message_agent), atomic=True)] if peers else []
