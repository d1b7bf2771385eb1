"""The steps from which a test writes what a fake is to answer."""

import json

import attrs


@attrs.frozen
class Call:
    """The model calls a tool."""

    name: str
    arguments: object = "{}"  # Text is sent as it is.
    id: str = "provider_id"

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@attrs.frozen
class Think:
    """The model reasons."""

    text: str
    seconds: float = 0.0  # For so long the block is open, and only pings come. It may be infinite.


@attrs.frozen
class Say:
    """An answer, and how its stream goes."""

    parts: list
    cut_off: bool = False  # It ends at the output limit.
    breaks: str | None = None  # Before its end: "reset", "close", "error", "stall" or "chatter".
    seconds: float = 0.0  # Between events.
    input_tokens: int | None = None
    stop: str | None = None  # Any stop reason, such as "refusal" or "content_filter".


@attrs.frozen
class Refuse:
    """An HTTP error, whose body has the shape that the server gives its errors."""

    status: int
    message: str = "Something went wrong."
    headers: dict = attrs.Factory(dict)
    code: str | None = None
    param: str | None = None


@attrs.frozen
class Events:
    """A stream of exactly these events."""

    events: list
