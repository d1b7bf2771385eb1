"""Searching a history for a model, between the address's last reset and its read mark."""

import re

import attrs

from tarry.messages import documents, json
from tarry.messages.history import Entry
from tarry.store import reads
from tarry.store.address import Address, clipped, find_address
from tarry.store.database import Database

# One scan covers at most this much, so that no read takes long.
_SCAN_ENTRIES = 2_500
_SCAN_BYTES = 8 << 20
_CANDIDATES = 100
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
    return next((it for it in page if not view.hides(it) and not view.may_quote_hidden(it)), None)
