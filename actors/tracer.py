"""What the actors ask of tracing. A host that does not trace has no `Tracer` at all."""

from typing import Protocol

from tarry.messages.history import Message


class Tracer(Protocol):
    """Records the host's work as spans. `host/tracing/` has the one for OpenTelemetry."""

    def stamp(self, message: Message) -> Message:
        """The message, with the `traceparent` of the code that is sending it, if that has one."""
