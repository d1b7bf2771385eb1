"""The coalescing machine of MCPL's RFC-006. Pure: `subjects.py` loads, applies and stores it.

A subject has one slot for unread work: a plain occupant, or a batch of deferred notices. While a
batch is being rendered it is frozen, and one newer batch may wait behind it. The subject also
remembers whether a model has read any version of it, which decides what a retraction has to say.
"""

from typing import Any, Literal

import attrs

from tarry.messages.history import Channel
from tarry.messages.writes import Coalesced, CoalesceOutcome, Keyed, Notice

NOTICES_KEPT = 64


@attrs.frozen
class Occupant:
    id: str
    event_id: str
    rendered: bool = False


@attrs.frozen
class NoticeBatch:
    id: str  # The write of its newest notice, which holds the fallback.
    notices: tuple[Notice, ...]
    dropped: int = 0
    context: dict[str, Any] | None = None


@attrs.frozen
class Subject:
    history: Literal["none", "some", "unknown"]
    occupant: Occupant | None = None
    pending: NoticeBatch | None = None
    rendering: NoticeBatch | None = None
    last_read: str | None = None
    target: Channel | None = None
    since: float = 0.0  # When its first event came,
    recipients: tuple[str, ...] = ()  # and whom that was for, if it was a server's.
    tracked: bool = True  # False if there is no room for it, so that nothing of it is stored.


@attrs.frozen
class Decision:
    subject: Subject
    answer: Coalesced
    displaced: tuple[str, ...]  # The ids of the unread writes to remove.
    keeps: Literal["content", "notice", "nothing"]  # What is kept of the new write.


def untracked(keyed: Keyed, now: float) -> Subject:
    return Subject("none" if keyed.initial else "unknown", since=now, recipients=keyed.recipients)


def after_reading(subject: Subject) -> Subject:
    """Its occupant turns out to have been read."""
    assert subject.occupant
    return attrs.evolve(subject, history="some", occupant=None, last_read=subject.occupant.event_id)


def decide(subject: Subject, write_id: str, keyed: Keyed) -> Decision:
    if keyed.notice and subject.tracked:
        return _defer(subject, write_id, keyed, keyed.notice)
    unread = [work for work in (subject.pending, subject.rendering, subject.occupant) if work]
    displaced = tuple(work.id for work in unread)
    prior = _event_id(unread[0]) if unread else subject.last_read
    known_unseen = subject.history == "none"
    outcome: CoalesceOutcome
    if keyed.retract:
        occupant = None
        outcome = "retracted" if known_unseen else "consumed" if keyed.empty else "noted"
    else:
        occupant = Occupant(write_id, keyed.event_id or write_id)
        outcome = "replaced" if unread else "first" if known_unseen else "appended"
    return Decision(
        attrs.evolve(subject, occupant=occupant, pending=None, rendering=None),
        Coalesced(outcome, prior),
        displaced,
        "content" if occupant or outcome == "noted" else "nothing",
    )


def _defer(subject: Subject, write_id: str, keyed: Keyed, notice: Notice) -> Decision:
    joined = subject.pending
    notices = (*joined.notices, notice) if joined else (notice,)
    dropped = (joined.dropped if joined else 0) + len(notices[:-NOTICES_KEPT])
    batch = NoticeBatch(write_id, notices[-NOTICES_KEPT:], dropped, keyed.context)
    # An unread render stays: the server's next one will describe only what came after it.
    kept = subject.occupant if subject.occupant and subject.occupant.rendered else None
    displaced = joined or (None if kept else subject.occupant)
    return Decision(
        attrs.evolve(subject, pending=batch, occupant=kept),
        Coalesced("replaced", _event_id(displaced)) if displaced else Coalesced("first"),
        (displaced.id,) if displaced else (),
        "notice",
    )


def freeze(subject: Subject) -> Subject:
    return attrs.evolve(subject, rendering=subject.pending, pending=None)


def complete(subject: Subject, *, empty: bool) -> Subject:
    """Its frozen batch has become content, or nothing."""
    assert subject.rendering
    if empty:
        return attrs.evolve(subject, rendering=None)
    occupant = Occupant(subject.rendering.id, _event_id(subject.rendering), rendered=True)
    # An earlier render that is still unread stays, since this one builds on it. No slot tracks
    # it any more, so nobody will know whether it was read.
    history = "unknown" if subject.occupant and subject.history == "none" else subject.history
    return attrs.evolve(subject, rendering=None, occupant=occupant, history=history)


def _event_id(work: Occupant | NoticeBatch) -> str:
    return work.event_id if isinstance(work, Occupant) else work.notices[-1].event_id
