"""The messages of an address's agent actor."""

import attrs

from tarry.messages.turns import StepResult


@attrs.frozen
class RunTurn:
    """Run a turn that the store has opened, and then send `TurnEnded` to the store actor."""

    opened: StepResult


@attrs.frozen
class Sleep:
    """There will be no more turns, so let go of the context."""


AgentMessage = RunTurn | Sleep
