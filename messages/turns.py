"""What the store says of an address's turn and queue after a commit."""

from typing import Literal

import attrs

from tarry.messages.frozen import statically_frozen
from tarry.messages.history import Entry, View

# A call's kind says whether it may run again after a crash has cut it off.
#   atomic      It may, because all that it does is committed together with its result.
#   idempotent  It may, because a second run does not double its effect.
#   once        It may not, because it may have taken effect.
CallKind = Literal["atomic", "idempotent", "once"]


# done        The turn has begun, or the step is stored.
# resumed     A turn was open already, and this host has taken it over.
# idle        This host has no turn to run for the address.
# unrendered  Deferred notices must be rendered first. Have that done, and then ask again.
# fenced      The turn is no longer this host's, so the step was refused.
# cancelled   The turn has been cancelled, so the step was refused.
StepStatus = Literal["done", "resumed", "idle", "unrendered", "fenced", "cancelled"]


_DAY_SECONDS = 86_400
_LOOK_SECONDS = 600.0  # A turn that is set aside looks at the clock this often, in case it jumps.


@attrs.frozen
class SetAside:
    """Why an open turn has left its host's memory, and until when. That is at most a day away."""

    why: str
    until: float
    is_urgent: bool  # The turn was urgent already, so an urgent write would not free it.


@attrs.frozen
class Settings:
    """What one address has in the place of its agent's config, or on top of it."""

    context: str | None = None  # This text follows the agent's system prompt.
    model: str | None = None


@attrs.define
class Turn:
    """A turn that has begun and not ended."""

    owner: str  # The fencing token: only this run of this host may store its steps.
    after: int  # The turn answers the entries that follow this seq.
    steps: int = 0
    calls_started: bool = False
    cancelled: bool = False
    channel_key: str | None = None  # The `turn_key` of its writes, which names the reply's channel.
    running: dict[str, CallKind] = attrs.Factory(dict)  # The started calls that have no result.
    # How many crashes have cut off its calls since a round of calls last ended well.
    recoveries: int = 0
    was_stopped: bool = False  # It has been stopped in order, or waits, so no call is in flight.
    times_held: int = 0  # How often its calls were held back for a write that had just come.
    is_urgent: bool = False  # It has read an urgent write.
    must_read: bool = False  # The model has yet to read the write that held its calls back.
    set_aside: SetAside | None = None
    is_followed: bool = False  # Someone has asked for another turn after this one.
    # The address was last erased at this date. A context that was cached before then is stale.
    erased_at: float | None = None


@statically_frozen
class StepResult:
    """The state of an address after one of its turn's commits."""

    status: StepStatus
    head: int
    view: View
    turn: Turn | None = None
    entries: list[Entry] = attrs.Factory(list)  # What the commit added to the end of the history.
    origins: tuple[str, ...] = ()  # The address has read text from these outside sources.
    settings: Settings | None = None
    follows_crash: bool = False  # The turn that is resumed was not stopped in order.


@statically_frozen
class QueueState:
    """The work that an address has waiting."""

    queued: int
    queued_bytes: int
    since: float  # When the oldest queued write was accepted.
    due: float | None  # When the address is owed a turn.
    in_turn: bool
    elsewhere: bool  # Another host is running the open turn.
    cancelled: bool  # The open turn has been cancelled.
    blocked: bool  # Nothing can land before a turn has run.
    set_at: float  # What the clock said when `due` was last worked out.
    is_urgent: bool = False  # An urgent write is unread, or the open turn has read one.
    set_aside: SetAside | None = None  # This run of the host has set the open turn aside.
    is_paused: bool = False

    def wait_seconds(self, now: float) -> float | None:
        """How long until this host has work to do for the address, or None if it has none."""
        if self.elsewhere:
            return None
        aside = self.set_aside
        if aside and not self.cancelled and (aside.is_urgent or not self.is_urgent):
            seconds = aside.until - now
            if 0 < seconds <= _DAY_SECONDS:  # Any more means that the clock has been put back.
                return min(seconds, _LOOK_SECONDS)
        if (self.queued and not self.blocked) or self.in_turn or now < self.set_at:
            return 0.0  # If the clock has been put back, the next `BeginTurn` corrects the alarms.
        return None if self.due is None else max(0.0, self.due - now)
