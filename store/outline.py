"""Walking a history inside a commit, without loading whole entries."""

import re
from collections.abc import Iterator

import attrs

from tarry.messages.history import Entry, Hidden, View
from tarry.store import reads
from tarry.store.address import Address, clipped
from tarry.store.transaction import Transaction

IS_SAID = """(closes_turn = 1 AND body LIKE '%"replyId":"said%')"""  # This is a condition on a row.
_PAGE = 64
_SUMMARY_SEARCH = 20_000  # An earlier summary is looked for among so many entries.
_START = "substr(body, 1, 300)"
_IN_STRETCH = "FROM entries WHERE address = ? AND seq > ? AND seq <= ?"
_FLOOR = re.compile(r"\[Entries up to (\d+)")


@attrs.frozen
class Outline:
    """The little that it takes to find turns and rounds in a history."""

    seq: int
    is_write: bool
    wakes: bool
    closes_turn: bool
    is_said: bool  # A person gave this reply in the agent's place.
    start: str  # The entry's JSON begins like this.

    @property
    def role(self) -> str:
        return self.start.split('"')[3]


@attrs.frozen
class Walker:
    """Reads one address's history as its transaction sees it. That follows a fork's parents."""

    _tx: Transaction
    _address: Address

    def walk(self, after: int, through: int, *, backwards: bool) -> Iterator[Outline]:
        """The entries in `(after, through]`."""
        order = "DESC" if backwards else "ASC"
        columns = f"seq, id IS NOT NULL, wake IS NOT NULL, closes_turn = 1, {IS_SAID}, {_START}"
        sql = f"SELECT {columns} {_IN_STRETCH} ORDER BY seq {order} LIMIT {_PAGE}"
        stretches = clipped(self._address.stretches(), after, through)
        for owner, after, through in reversed(stretches) if backwards else stretches:
            while rows := self._tx.entries(sql, (owner, after, through)):
                yield from (Outline(*row) for row in rows)
                after, through = (after, rows[-1][0] - 1) if backwards else (rows[-1][0], through)

    def visible(self, through: int) -> Iterator[Outline]:
        """The entries that the model may see, from `through` backwards, without summaries."""
        view = self._address.pending.view
        while through > view.reset:
            entries, through = self.walk(view.reset, through, backwards=True), view.reset
            for entry in entries:
                covering = (
                    it for it in view.hidden if it.covers(entry.seq, is_write=entry.is_write)
                )
                mark = next(covering, None)
                if mark and not mark.is_undo:  # The stretch may be long, so it is skipped whole.
                    through = mark.first - 1
                    break
                if not mark and entry.role != "summary":
                    yield entry

    def entry(self, seq: int) -> Entry:
        """Load an entry that a walk has found."""
        stretches = clipped(self._address.stretches(), seq - 1, seq)
        return reads.page_of(self._tx.db, stretches, 1, newest=False)[0]

    def last_visible(self) -> Entry | None:
        last = next(self.visible(self._address.head), None)
        return self.entry(last.seq) if last else None

    def count(self, first: int, last: int) -> int:
        stretches = clipped(self._address.stretches(), first - 1, last)
        return sum(self._tx.entries(f"SELECT count(*) {_IN_STRETCH}", it)[0][0] for it in stretches)

    def with_earlier_summary(self, view: View, through: int) -> View:
        """The view with the latest summary up to `through` that quotes nothing hidden, or none."""
        sql = f"SELECT seq, {_START} {_IN_STRETCH} AND body LIKE ? ORDER BY seq DESC"
        after = max(view.reset, through - _SUMMARY_SEARCH)
        for stretch in reversed(clipped(self._address.stretches(), after, through)):
            for seq, start in self._tx.entries(sql, (*stretch, '{"role":"summary"%')):
                found = _FLOOR.search(start)
                if found and not covers_hidden(seq, int(found[1]), view.hidden):
                    return attrs.evolve(view, summary=seq, floor=int(found[1]))
        return attrs.evolve(view, summary=0, floor=view.reset)


def covers_hidden(summary: int, floor: int, hidden: tuple[Hidden, ...]) -> bool:
    """Whether the summary at a seq is hidden, or was made from entries that are hidden now."""
    is_stale = any(each.first <= floor and summary <= each.head for each in hidden)
    return is_stale or any(
        each.first <= summary <= each.last for each in hidden if not each.is_undo
    )
