"""Searching a history for a model, between the address's last reset and its read mark."""

import re

import attrs

from tarry.messages import documents, json
from tarry.messages.history import RECALL_TOOLS, Entry
from tarry.store import reads
from tarry.store.address import Address, clipped, find_address
from tarry.store.database import Database

# One scan covers at most this much, so that no read takes long.
_SCAN_ENTRIES = 2_500
_SCAN_BYTES = 8 << 20
_CANDIDATES = 100
_MOST_CALLS = 32  # A result's call is looked for among so many entries before it.
# A text file is stored in base64, so any entry with a document other than a PDF is a candidate.
_MAY_HAVE_TEXT_FILE = ('%"type":"document"%', f'"mediaType":"{documents.PDF}"', '%"mediaType":"%')


@attrs.frozen
class Scanned:
    """What one scan has found, and where the next one begins."""

    seqs: list[int]  # These entries may match. The newest comes first.
    before: int  # The next scan goes back from this seq. At 1, nothing is left.


def _pattern(word: str) -> str:
    """A LIKE pattern that finds the word as JSON spells it.

    The databases agree only on the case of ASCII letters, so any other letter becomes a wildcard.
    """
    escaped = re.sub(r"[!%_]", r"!\g<0>", json.dumps(word).decode()[1:-1])
    letters = (c.lower() if c.isascii() or c.lower() == c.upper() else "_" for c in escaped)
    return f"%{''.join(letters)}%"


def scan(db: Database, address: str, words: list[str], before: int) -> Scanned:
    """Look through the next stretch of entries, going back from `before`."""
    found = find_address(db, address) or Address(address)
    reach = clipped(found.stretches(), found.pending.view.reset, min(before - 1, found.read_mark))
    if not reach:
        return Scanned(seqs=[], before=1)
    address, before = reach[-1].owner, reach[-1].through + 1
    start = max(reach[-1].after + 1, before - _SCAN_ENTRIES)
    stretch = "FROM entries WHERE address = ? AND seq >= ? AND seq < ? ORDER BY seq DESC"
    count = reads.count_within(db, _SCAN_BYTES, stretch, (address, start, before), _SCAN_ENTRIES)
    start = max(start, before - count)
    rows = db.query(
        "SELECT seq FROM entries WHERE address = ? AND seq >= ? AND seq < ? AND ("
        + " AND ".join(["lower(body) LIKE ? ESCAPE '!'"] * len(words))
        + " OR body LIKE ? AND replace(body, ?, '') LIKE ?) ORDER BY seq DESC LIMIT ?",
        (address, start, before, *map(_pattern, words), *_MAY_HAVE_TEXT_FILE, _CANDIDATES),
    )
    seqs = [seq for (seq,) in rows]
    return Scanned(seqs, seqs[-1] if len(seqs) == _CANDIDATES else start)


def entry(db: Database, address: str, seq: int) -> Entry | None:
    """The entry at a seq, if it is within the model's reach."""
    found = find_address(db, address) or Address(address)
    view = found.pending.view
    if not view.reset < seq <= found.read_mark:
        return None
    page = reads.page_of(db, clipped(found.stretches(), seq - 1, seq), 1, newest=False)
    if not page or view.hides(page[0]):
        return None
    return None if view.may_quote_hidden(seq) and _quotes(db, found, page[0]) else page[0]


def _quotes(db: Database, address: Address, entry: Entry) -> bool:
    """Whether an entry is a summary, or the result of a tool that reads the history."""
    if entry.role != "tool":
        return entry.role == "summary"
    stretches = clipped(address.stretches(), 0, entry.seq - 1)
    earlier = reads.page_of(db, stretches, _MOST_CALLS, newest=True)
    calls = (call for each in earlier for call in each.message.calls)
    return next((it.name in RECALL_TOOLS for it in calls if it.id == entry.message.call_id), True)
