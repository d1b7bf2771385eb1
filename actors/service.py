"""What the supervisor needs to know of a host-wide actor."""

from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import trio

from tarry.actors.mailbox import Mailbox


@attrs.define
class StopRequest:
    """How the supervisor asks a service to finish its work, before it cancels the service."""

    least_seconds: float  # The service gets this long, however late the stop is running.
    asked: trio.Event = attrs.Factory(trio.Event)  # Each start of the service has a new one.


@attrs.frozen
class Service:
    """A task that runs for as long as the host does. After a crash, `run` is called again."""

    name: str
    run: Callable[[], Awaitable[object]]
    mailbox: Mailbox[Any] | None = None  # Its depth shows in the status.
    essential: bool = False  # If it keeps crashing, the host stops.
    stop: StopRequest | None = None  # Without one, a stop cancels it at once.
