"""What the store says of an address's turn and queue after a commit."""

from typing import Literal

import attrs

from tarry.messages.history import Entry, View

# What a crash in mid-call leaves. atomic: nothing, as all that the call does is committed with its
# result. idempotent: perhaps its effect, which a second run does not double. once: perhaps its
# effect, so it must not run again.
CallKind = Literal["atomic", "idempotent", "once"]


@attrs.define
class Turn:
    """A turn that has begun and not ended."""

    owner: str  # The fencing token: only this run of this host may store its steps.
    after: int  # It answers the entries past this seq.
    steps: int = 0
    calls_started: bool = False
    cancelled: bool = False
    channel_key: str | None = None  # Where its reply goes. None stands for no channel.
    running: dict[str, CallKind] = attrs.Factory(dict)  # The started calls that have no result.
    recoveries: int = 0  # Its crashes in mid-call, since a round last ended well.
    was_stopped: bool = False  # An orderly stop, and not a crash, has cut off its calls.
    times_held: int = 0  # How often its calls were held back for a write that had just come.
    must_read: bool = False  # It has not yet had the chance to read that write.


@attrs.frozen
class StepResult:
    """The state of an address after one of its turn's commits."""

    # idle: no turn is owed here. unrendered: render, then ask again. fenced: another host has
    # the turn. resumed: a turn was open already. cancelled: the turn is, so the step was refused.
    status: Literal["done", "resumed", "idle", "unrendered", "fenced", "cancelled"]
    head: int
    view: View
    turn: Turn | None = None
    entries: list[Entry] = attrs.Factory(list)  # What it added to the end of the history.


@attrs.frozen
class QueueState:
    """The work that an address has waiting."""

    queued: int
    queued_bytes: int
    since: float  # When the oldest queued write was accepted.
    due: float | None  # When it is owed a turn.
    in_turn: bool
    elsewhere: bool  # Another host is running that turn.
    cancelled: bool  # That turn is to end.
    blocked: bool  # Nothing can land before a turn has run.
    set_at: float  # What the clock said when `due` was last worked out.

    def wait_seconds(self, now: float) -> float | None:
        """How long until this host has something to do for it, or None if it has nothing."""
        if self.elsewhere:
            return None
        if (self.queued and not self.blocked) or self.in_turn or now < self.set_at:
            return 0.0  # After the clock has been put back, a flush corrects the alarms.
        return None if self.due is None else max(0.0, self.due - now)
