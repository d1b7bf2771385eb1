"""The messages of an address's store actor."""

import attrs

from tarry.messages.protocol import Answer
from tarry.messages.turns import StepResult


@attrs.frozen
class Wake:
    """Look at the address's queue, which has changed, or whose timer has run out."""

    # The answer to a `BeginTurn` that is in line already, to share a commit with its write.
    begun: Answer[StepResult] | None = None


@attrs.frozen
class TurnEnded:
    """The agent has finished a turn that it was given."""


@attrs.frozen
class Retire:
    """Go to sleep as soon as there is no work, since another address needs the place."""


StoreMessage = Wake | TurnEnded | Retire
