"""The record of something that an operator did."""

import attrs


@attrs.frozen
class Action:
    """Who ran which command, where, and what came of it. It holds no text of any message."""

    id: str
    at: str  # This is when the command began, in ISO 8601.
    by: str  # This is the name of a token, a server or a person.
    command: str
    # This is "done", the new state of an approval, "interrupted", or the code of an error.
    outcome: str
    address: str | None = None
    target: str | None = None  # This is the command's `id`, such as that of an approval.
