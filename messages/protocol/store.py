"""The messages of an address's store actor."""

import attrs

from tarry.messages.protocol import Answer
from tarry.messages.turns import StepResult


@attrs.frozen
class Wake:
    """Look at the address's queue, because it has changed or because an alarm is due."""

    # If a `BeginTurn` has been sent already, to share a commit with the write that causes it, its
    # result comes here.
    begun: Answer[StepResult] | None = None


@attrs.frozen
class TurnEnded:
    """The agent has finished a turn that it was given."""


@attrs.frozen
class Retire:
    """Go to sleep as soon as there is no work. The address is idle, or another needs its place."""


StoreMessage = Wake | TurnEnded | Retire
