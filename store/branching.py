"""Forks. A fork copies no entry: it reads the start of its history from its parent's rows."""

from itertools import dropwhile

import attrs

from tarry.messages.codec import from_json
from tarry.messages.conversations import Fork
from tarry.messages.errors import ConflictError
from tarry.messages.history import Masks, View
from tarry.store.address import Address, PendingWork, clipped
from tarry.store.operation import Operation
from tarry.store.outline import Walker
from tarry.store.transaction import Transaction

MOST_ANCESTORS = 100
_COPY_RESETS = (
    "INSERT INTO resets SELECT ?, through, body FROM resets WHERE address = ? AND through <= ?"
)
_BEFORE_RESET = "SELECT body FROM resets WHERE address = ? AND through > ? ORDER BY through LIMIT 1"


@attrs.frozen
class StartFork(Operation[Fork | ConflictError]):
    """Start the address `to` from the history of `parent`. If that is refused, gives why."""

    parent: str
    to: str
    at: int | None  # None stands for the end of the history.
    posts: bool

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.parent, self.to)

    def apply(self, tx: Transaction) -> Fork | ConflictError:
        parent, fork = tx.address(self.parent), tx.address(self.to)
        if fork.is_in_use or fork is parent:
            return ConflictError(f"{self.to} is in use. A fork needs an address with no history.")
        if self.at is not None and self.at > parent.head:
            return ConflictError(f"The history of {self.parent} ends at {parent.head}.")
        walker = Walker(tx, parent)
        at = _end_of_whole_round(walker, parent.head if self.at is None else self.at)
        stretches = clipped(parent.stretches(), 0, at)
        if not stretches:
            return ConflictError(f"{self.parent} has no history up to there.")
        if len(stretches) > MOST_ANCESTORS:
            return ConflictError(f"{self.parent} is a fork of {MOST_ANCESTORS} others already.")
        then = _as_it_was(tx, parent, at)
        fork.head = fork.read_mark = fork.gaps = at  # None of those entries has a row of its own.
        fork.pending = attrs.evolve(
            fork.pending,
            view=_view_through(walker, then.view, at),
            origins={name: min(seq, at) for name, seq in then.origins.items()},
            settings=fork.pending.settings or parent.pending.settings,
            is_muted=not self.posts,
            shared=tuple((stretch.owner, stretch.through) for stretch in stretches),
        )
        tx.db.query("INSERT INTO forks VALUES (?, ?)", (self.to, self.parent))
        tx.db.query("DELETE FROM resets WHERE address = ?", (self.to,))
        tx.db.query(_COPY_RESETS, (self.to, self.parent, at))
        return Fork(self.to, self.parent, at)


def _end_of_whole_round(walker: Walker, at: int) -> int:
    """The point moves back before any calls that do not have all their results by then."""
    earlier = walker.walk(0, at, backwards=True)
    last = next(dropwhile(lambda entry: entry.role == "tool", earlier), None)
    if not last or last.role != "assistant":
        return at
    results = walker.count(last.seq + 1, at)
    return at if len(walker.entry(last.seq).message.calls) == results else last.seq - 1


def _as_it_was(tx: Transaction, parent: Address, at: int) -> PendingWork:
    """A reset has put away the view and the origins of what came before it."""
    rows = tx.db.query(_BEFORE_RESET, (parent.name, at)) if at < parent.pending.view.reset else []
    return from_json(rows[0][0], PendingWork) if rows else parent.pending


def _view_through(walker: Walker, view: View, at: int) -> View:
    """The view without its marks past `at`, since the fork's own entries will have those seqs."""

    def kept(seqs: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(seq for seq in seqs if seq <= at)

    if view.summary > at:
        view = walker.with_earlier_summary(view, at)
    return attrs.evolve(
        view,
        hidden=tuple(
            attrs.evolve(each, last=min(each.last, at), head=min(each.head, at))
            for each in view.hidden
            if each.first <= at
        ),
        masks=tuple(Masks(it.model, kept(it.masked), kept(it.imageless)) for it in view.masks),
        masked=kept(view.masked),
        imageless=kept(view.imageless),
        thinking_floor=at,
        reasoning_floor=min(view.reasoning_floor, at),
    )
