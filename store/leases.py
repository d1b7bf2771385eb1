"""Leases of the hosts that share a PostgreSQL store, on the server's clock alone.

A turn names its host's run as its owner, and every step checks that name under the address's
lock. The lease only says when another host may write its own name there.
"""

from typing import TYPE_CHECKING, Any

import attrs

from tarry.messages import json
from tarry.store.database import Database
from tarry.store.operation import Operation

if TYPE_CHECKING:
    from tarry.store.transaction import Transaction

LEASE_SECONDS = 5
_FORGET_SECONDS = 600
_NOW = "extract(epoch FROM clock_timestamp())"
# No host can renew while the server is down, so its start renews every lease.
_ALIVE = (
    f"greatest(expires, extract(epoch FROM pg_postmaster_start_time()) + {LEASE_SECONDS}) > {_NOW}"
)
_RENEW = (
    f"INSERT INTO hosts VALUES (?, {_NOW} + {LEASE_SECONDS}, ?, ?) "
    "ON CONFLICT (id) DO UPDATE SET expires = excluded.expires, "
)


def working_hosts(db: Database) -> set[str]:
    """The hosts whose leases are good, and which are not standing by."""
    return {host for (host,) in db.query(f"SELECT id FROM hosts WHERE working = 1 AND {_ALIVE}")}


def is_alive(db: Database, host: str) -> bool:
    """Whether a host's lease is good. The host may be working or standing by."""
    return bool(db.query(f"SELECT 1 FROM hosts WHERE id = ? AND {_ALIVE}", (host,)))


def renew(db: Database, host: str, *, serving: bool) -> None:
    """Renew a host's lease. Every commit of an operation does, so no host acts on a stale lease."""
    sql = _RENEW + "working = greatest(hosts.working, excluded.working)"
    db.query(sql, (host, int(serving), "{}"))


def extend(db: Database, host: str) -> None:
    """Renew a lease from outside a commit, unless the host has left or a commit is renewing it."""
    own = "SELECT id FROM hosts WHERE id = ? FOR UPDATE SKIP LOCKED"
    db.query(f"UPDATE hosts SET expires = {_NOW} + {LEASE_SECONDS} WHERE id IN ({own})", (host,))


@attrs.frozen
class Heartbeat(Operation[list[dict[str, Any]]]):
    """Renew the lease, learn what has changed in the waiting work, and list the hosts."""

    # The host runs no turn, so others may take over the turns that it has parked.
    standing_by: bool
    about: dict[str, Any]  # What `status` shows of this host.
    # An erasure deletes its address's row, which a survey of the changed rows would not notice.
    follows_erasure: bool = False

    def apply(self, tx: "Transaction") -> list[dict[str, Any]]:
        working = tx.serving or not self.standing_by
        sql = _RENEW + "working = excluded.working, body = excluded.body"
        tx.db.query(sql, (tx.host, int(working), json.dumps(self.about).decode()))
        tx.db.query(
            "DELETE FROM hosts WHERE id IN (SELECT id FROM hosts "
            f"WHERE expires < {_NOW} - {_FORGET_SECONDS} FOR UPDATE SKIP LOCKED)"
        )
        tx.survey(only_changes=not self.follows_erasure)
        rows = tx.db.query(
            f"SELECT id, expires > {_NOW}, body FROM hosts WHERE body <> ? ORDER BY id", ("{}",)
        )
        return [
            {"id": host, **json.loads(body), "alive": alive, "self": host == tx.host}
            for host, alive, body in rows
        ]


@attrs.frozen
class Leave(Operation[None]):
    """Give up this host's lease, so that the other hosts take over its work at once."""

    def apply(self, tx: "Transaction") -> None:
        tx.db.query("DELETE FROM hosts WHERE id = ?", (tx.host,))
        tx.signals.add("work")
