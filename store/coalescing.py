"""The coalescing machine of MCPL's RFC-006. It does no I/O: `subjects.py` loads and stores it.

A *subject* is the thing that a series of events is about, such as one chat message and its edits.
It has one slot for unread work. The slot holds either an *occupant*, which is a plain write, or a
batch of deferred notices, which their server *renders* into content just before a turn.

While a batch is being rendered it is *frozen*, and one newer batch may wait behind it. The subject
also remembers whether a model has read any version of it, which decides what a retraction has to
say.
"""

from typing import Any, Literal

import attrs

from tarry.messages.history import Channel
from tarry.messages.writes import Coalesced, CoalesceOutcome, Keyed, Notice

NOTICES_KEPT = 64


@attrs.frozen
class Occupant:
    """The unread write in a subject's slot. `id` is the write's, and `event_id` is the sender's."""

    id: str
    event_id: str
    rendered: bool = False


@attrs.frozen
class NoticeBatch:
    """The deferred notices of one subject that will be rendered together."""

    id: str  # The id of the newest notice's write, which holds the fallback content.
    notices: tuple[Notice, ...]
    dropped: int = 0  # How many older notices did not fit.
    context: dict[str, Any] | None = None


@attrs.frozen
class Subject:
    """What one address knows of one subject."""

    history: Literal["none", "some", "unknown"]  # Whether a model has read a version of it.
    occupant: Occupant | None = None
    pending: NoticeBatch | None = None  # This batch still takes new notices.
    rendering: NoticeBatch | None = None  # This batch is frozen.
    last_read: str | None = None  # The event id of the last version that a model has read.
    target: Channel | None = None
    since: float = 0.0  # When the subject's first event came.
    # The addresses that the first event was for, if a server sent it.
    recipients: tuple[str, ...] = ()
    # If this is false, the subject is over its source's cap, and is not stored.
    tracked: bool = True


@attrs.frozen
class Decision:
    """What a new write does to its subject, and what the write's sender is told."""

    subject: Subject
    answer: Coalesced
    displaced: tuple[str, ...]  # The ids of the unread writes to remove.
    keeps: Literal["content", "notice", "nothing"]  # What is kept of the new write.


def new_subject(keyed: Keyed, now: float) -> Subject:
    return Subject("none" if keyed.initial else "unknown", since=now, recipients=keyed.recipients)


def after_reading(subject: Subject) -> Subject:
    """The subject as it is once a model has read its occupant."""
    assert subject.occupant
    return attrs.evolve(subject, history="some", occupant=None, last_read=subject.occupant.event_id)


def decide(subject: Subject, write_id: str, keyed: Keyed) -> Decision:
    """Work out what a write replaces, and what is kept of it."""
    if keyed.notice and subject.tracked:
        return _add_notice(subject, write_id, keyed, keyed.notice)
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


def _add_notice(subject: Subject, write_id: str, keyed: Keyed, notice: Notice) -> Decision:
    open_batch = subject.pending
    notices = (*open_batch.notices, notice) if open_batch else (notice,)
    dropped = (open_batch.dropped if open_batch else 0) + len(notices[:-NOTICES_KEPT])
    batch = NoticeBatch(write_id, notices[-NOTICES_KEPT:], dropped, keyed.context)
    # An unread render stays: the server's next one will describe only what came after it.
    kept = subject.occupant if subject.occupant and subject.occupant.rendered else None
    displaced = open_batch or (None if kept else subject.occupant)
    return Decision(
        attrs.evolve(subject, pending=batch, occupant=kept),
        Coalesced("replaced", _event_id(displaced)) if displaced else Coalesced("first"),
        (displaced.id,) if displaced else (),
        "notice",
    )


def freeze(subject: Subject) -> Subject:
    return attrs.evolve(subject, rendering=subject.pending, pending=None)


def complete(subject: Subject, *, empty: bool) -> Subject:
    """The subject as it is once its frozen batch has been rendered, perhaps to nothing."""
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
