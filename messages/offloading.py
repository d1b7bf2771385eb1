"""Jobs and delegated tasks, as they are stored and as they are listed."""

from typing import Any, Literal

import attrs

from tarry.messages.history import Channel, ToolCall

# open      The delegator waits for the answer.
# ended     The delegator has been told how the child's work ended.
# stopping  It has been cancelled, and the delegator has yet to be told.
# stopped   It has been cancelled or has reached a limit. The child calls no model again.
# erased    The child has been erased, and the delegator has yet to be told.
TaskState = Literal["open", "ended", "stopping", "stopped", "erased"]


@attrs.frozen
class JobRecord:
    """A call of a background tool, with all that is needed to run it and to send its result."""

    id: str
    address: str
    tool: str
    call: ToolCall
    channel: Channel | None
    hops: int
    origins: tuple[str, ...]
    approved: bool
    may_repeat: bool  # It may run again if a crash leaves its outcome unknown.
    lost_runs: int = 0  # So many of its runs have ended with their host.
    traceparent: str | None = None  # The result's write continues this W3C trace context.


@attrs.frozen
class Job:
    """A job that has not ended."""

    id: str
    agent: str
    tool: str
    arguments: dict[str, Any]
    state: Literal["waiting", "running"]
    created_at: str  # ISO 8601.


@attrs.frozen
class TaskTerms:
    """Where a task's answer goes, and the limits that held when it was given."""

    channel: Channel | None
    hops: int
    origins: tuple[str, ...]
    most_tokens: int
    traceparent: str | None = None  # The answer's write continues this W3C trace context.


@attrs.frozen
class TaskRecord:
    """A task that `address` has given to `child`. `root` is the address above that is no task."""

    child: str
    address: str
    root: str
    state: TaskState
    at: float
    tokens: int  # The child and the tasks below it have used so many.
    terms: TaskTerms


@attrs.frozen
class Task:
    """A task that has not been answered. `agent` gave it, and `child` works on it."""

    agent: str
    child: str
    tokens: int
    max_tokens: int
    created_at: str  # ISO 8601.
