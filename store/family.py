"""The addresses that an erasure takes together, and whether they are idle enough to expire."""

from collections.abc import Mapping

import attrs

from tarry.messages.writes import agent_of
from tarry.store import tasks
from tarry.store.address import find_address
from tarry.store.database import Database

# An address that no commit has touched since format 1 has only its entries to date it. A write
# that was replaced or retracted may be newer than the whole history.
_LAST_ACTIVE = """coalesce(touched_at, (SELECT max(at) FROM (
    SELECT (
        SELECT at + late FROM entries WHERE address = name AND seq > 0 ORDER BY seq DESC LIMIT 1
    ) AS at
    UNION ALL SELECT max(at) FROM entries WHERE address = name AND place > 1
) AS dates))"""
_WAITING_WORK = (
    "reminders WHERE address = ?",
    "approvals WHERE address = ? AND state IN ('pending', 'unstarted')",
    "outbox WHERE address = ?",
    "jobs WHERE address = ?",
    "tasks WHERE address = ? AND state = 'open'",
    "tasks WHERE child = ? AND state = 'open'",
    "erasures WHERE address = ?",
)
_PAGE = 2_000
_SHORT_LIVED_AT_ONCE = 25
SHORT_LIVED_SIGNAL = "short-lived"  # Such an address has been made.


@attrs.frozen
class Family:
    """An address with its forks and its tasks' addresses, and theirs in turn."""

    addresses: tuple[str, ...]  # The address itself comes first.
    forks: tuple[str, ...]


def family_of(db: Database, address: str) -> Family:
    members, forks = [address], list[str]()
    seen = {address}
    for member in members:  # The list grows as it is gone through.
        sql = "SELECT address FROM forks WHERE parent = ? ORDER BY address"
        its_forks = [fork for (fork,) in db.query(sql, (member,)) if fork not in seen]
        forks += its_forks
        for each in (*its_forks, *tasks.children(db, member)):
            if each not in seen:
                seen.add(each)
                members.append(each)
    return Family(tuple(members), tuple(forks))


def has_expired(db: Database, family: Family, cutoffs: Mapping[str, float]) -> bool:
    """Whether each member has no work waiting, and has been idle since its agent's cutoff.

    A task's address goes by the cutoff of the family's first address.
    """
    for name in family.addresses:
        cutoff = cutoffs.get(agent_of(name if name in family.forks else family.addresses[0]))
        address = find_address(db, name)
        if address is None:
            if name == family.addresses[0]:
                return False
            continue
        if cutoff is None or address.busy or address.pending.unrendered:
            return False
        [(active_at,)] = db.query(f"SELECT {_LAST_ACTIVE} FROM addresses WHERE name = ?", (name,))
        if address.pending.is_paused or (active_at or 0.0) >= cutoff:
            return False
        if any(db.query(f"SELECT 1 FROM {rows} LIMIT 1", (name,)) for rows in _WAITING_WORK):
            return False
    return True


def next_idle(
    db: Database, after: str, cutoffs: Mapping[str, float]
) -> tuple[list[str], str | None]:
    """The addresses of one page that have been idle for long, and the page's last name."""
    sql = f"SELECT name, {_LAST_ACTIVE} FROM addresses WHERE name > ? ORDER BY name LIMIT {_PAGE}"
    rows, latest = db.query(sql, (after,)), max(cutoffs.values())
    idle = [
        name
        for name, active_at in rows
        if (active_at or 0.0) < latest and (active_at or 0.0) < cutoffs.get(agent_of(name), 0.0)
    ]
    return idle, rows[-1][0] if rows else None


def is_short_lived(db: Database, address: str) -> bool:
    return bool(db.query("SELECT 1 FROM short_lived WHERE address = ?", (address,)))


def has_short_lived(db: Database) -> bool:
    return bool(db.query("SELECT 1 FROM short_lived LIMIT 1"))


def next_short_lived(db: Database, after: str, cutoff: float) -> tuple[list[Family], str | None]:
    """The expired families of one page of the short-lived addresses, and the page's last name.

    An address that somebody has forked stays for as long as the fork does.
    """
    sql = "SELECT address FROM short_lived WHERE address > ? AND at < ? ORDER BY address LIMIT ?"
    names = [name for (name,) in db.query(sql, (after, cutoff, _SHORT_LIVED_AT_ONCE))]
    families = ((family_of(db, name), {agent_of(name): cutoff}) for name in names)
    expired = [it for it, cutoffs in families if not it.forks and has_expired(db, it, cutoffs)]
    return expired, names[-1] if names else None
