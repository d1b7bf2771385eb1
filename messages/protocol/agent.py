"""The messages of an address's agent actor."""

import attrs

from tarry.messages.frozen import statically_frozen
from tarry.messages.turns import StepResult


@statically_frozen
class RunTurn:
    """Run a turn that the store has opened, and then send `TurnEnded` to the store actor."""

    opened: StepResult


@attrs.frozen
class Sleep:
    """The address is going to sleep, so drop its context and end."""


AgentMessage = RunTurn | Sleep
