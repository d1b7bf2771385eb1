"""What stays of an erased address: a hash of its name, and one of each id that it had.

The hashes let a repeat be told from a new write. An address's row says in its column `erasure`
whether they need a look, so the writes of an address that was never erased pay nothing for them.
"""

import hashlib
from collections.abc import Collection, Iterable
from enum import IntEnum

from tarry.messages import json
from tarry.messages.writes import agent_of
from tarry.store.database import Database

SIGNAL = "erasing"  # A space and the address, or the id of one of its deliveries, follow it.
_HASHES_AT_ONCE = 256


class Erasure(IntEnum):
    """The values of `addresses.erasure`, which is NULL if the address has never been erased."""

    PAST = 1
    UNDER_WAY = 2  # Its old rows are being deleted.


def hash_of(*names: str) -> int:
    """The hash of an address, of an address and a write's id, or of a chat, a room and an id."""
    return int.from_bytes(hashlib.sha256(json.dumps(names)).digest()[:8], signed=True)


def stand_in_for(address: str) -> str:
    """What the record of actions calls an erased address."""
    return f"{agent_of(address)}:erased-{hash_of(address) % (1 << 64):016x}"


def _found(db: Database, table: str, hashes: Collection[int]) -> set[int]:
    listed, found = list(hashes), set[int]()
    for start in range(0, len(listed), _HASHES_AT_ONCE):
        some = listed[start : start + _HASHES_AT_ONCE]
        some += some[:1] * ((1 << (len(some) - 1).bit_length()) - len(some))  # Few statements do.
        sql = f"SELECT hash FROM {table} WHERE hash IN ({','.join('?' * len(some))})"
        found.update(each for (each,) in db.query(sql, some))
    return found


def erased_among(db: Database, addresses: Iterable[str]) -> list[str]:
    """Those of the addresses that have ever been erased."""
    by_hash = {hash_of(address): address for address in addresses}
    return [by_hash[each] for each in sorted(_found(db, "erased_addresses", by_hash))]


def erased_ids_among(db: Database, hashes: Collection[int]) -> set[int]:
    return _found(db, "erased_ids", hashes)


def is_erased_id(db: Database, address: str, write_id: str) -> bool:
    return bool(erased_ids_among(db, [hash_of(address, write_id)]))


def note_ids(db: Database, hashes: Iterable[int]) -> None:
    db.insert("erased_ids (hash)", [(each,) for each in sorted(hashes)], "ON CONFLICT DO NOTHING")


def owe_sweep(db: Database, address: str, sweep: str) -> None:
    db.query("UPDATE erased_addresses SET sweep = ? WHERE hash = ?", (sweep, hash_of(address)))


def is_gone(db: Database, address: str) -> bool:
    """Whether the address has been erased, or is being, and nothing has started it afresh."""
    if rows := db.query("SELECT erasure FROM addresses WHERE name = ?", (address,)):
        return bool(rows[0][0] == Erasure.UNDER_WAY)
    return bool(erased_among(db, [address]))


def is_waiting(db: Database, address: str, write_id: str) -> bool:
    """Whether the write is new, and waits for the end of its address's erasure."""
    return bool(db.query("SELECT 1 FROM arrivals WHERE hash = ?", (hash_of(address, write_id),)))


def date_of(db: Database, address: str) -> float:
    """When an address that has been erased was last erased."""
    [(at,)] = db.query("SELECT at FROM erased_addresses WHERE hash = ?", (hash_of(address),))
    return float(at)


def erased_since(db: Database, date: float) -> dict[int, float]:
    """The hashes of the addresses that were erased after a date, and when."""
    return dict(db.query("SELECT hash, at FROM erased_addresses WHERE at > ?", (date,)))
