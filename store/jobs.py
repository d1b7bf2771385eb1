"""Jobs: the calls of background tools that have not ended.

A job's row is stored with the result of the call that asked for it. A host starts the job only
after a commit has named that host as its owner. Whatever ends a job deletes the row and writes the
outcome to the address in one commit, so there is exactly one such write. A host whose job has lost
its row stops the job, and drops its result. The lock on the address guards the row.
"""

from typing import Any

import attrs

from tarry.messages import results
from tarry.messages.access import Grant
from tarry.messages.codec import from_json, iso_time, to_json
from tarry.messages.history import Block, Text
from tarry.messages.offloading import Job, JobRecord
from tarry.messages.writes import AT_ONCE, WakeTiming
from tarry.store import leases
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.outcomes import write_outcome
from tarry.store.transaction import Transaction

SIGNAL = "jobs"
PER_ADDRESS = 20
PER_STORE = 10_000
MOST_RUNS = 3  # A job may be what ends its host, so even an idempotent one runs only so often.


def erase(db: Database, address: str) -> None:
    """Drop the address's jobs. The commit must raise `SIGNAL`, so that running ones are stopped."""
    db.query("DELETE FROM jobs WHERE address = ?", (address,))


def address_of(db: Database, id: str) -> str | None:
    rows = db.query("SELECT address FROM jobs WHERE id = ?", (id,))
    return rows[0][0] if rows else None


def listed(db: Database, grant: Grant) -> list[Job]:
    """The jobs that the grant covers, oldest first."""
    rows = db.query("SELECT address, at, owner, body FROM jobs ORDER BY at, id")
    return [
        _shown(from_json(body, JobRecord), at, owner)
        for address, at, owner, body in rows
        if grant.covers(address)
    ]


def _shown(job: JobRecord, at: float, owner: str | None) -> Job:
    arguments = job.call.arguments
    return Job(
        job.id, job.address, job.tool, arguments, "running" if owner else "waiting", iso_time(at)
    )


@attrs.frozen
class Standing:
    """Who has a job, if anybody has."""

    address: str
    owner: str | None
    is_elsewhere: bool  # The owner is another host, which is alive.


def survey(db: Database, host: str, *, shared: bool) -> dict[str, Standing]:
    """Every job by its id, oldest first."""
    rows = db.query("SELECT id, address, owner FROM jobs ORDER BY at, id")
    others = {owner for _, _, owner in rows} - {host, None} if shared else set()
    alive = {owner for owner in others if leases.is_alive(db, owner)}
    return {id: Standing(address, owner, owner in alive) for id, address, owner in rows}


def why_no_room(db: Database, address: str) -> str | None:
    """Why the address may not have another job now, if it may not."""
    if db.query("SELECT count(*) FROM jobs WHERE address = ?", (address,))[0][0] >= PER_ADDRESS:
        return f"{PER_ADDRESS} of your jobs have yet to end"
    if db.query("SELECT count(*) FROM jobs")[0][0] >= PER_STORE:
        return f"{PER_STORE:,} jobs have yet to end"
    return None


def _find(db: Database, id: str) -> tuple[JobRecord, str | None] | None:
    """A job and its owner."""
    rows = db.query("SELECT body, owner FROM jobs WHERE id = ?", (id,))
    return (from_json(rows[0][0], JobRecord), rows[0][1]) if rows else None


@attrs.frozen
class Outcome:
    """How a job has ended. `verdict` completes a sentence that starts with the job's name."""

    verdict: str
    content: tuple[Block, ...] = ()
    origins: tuple[str, ...] = ()

    @classmethod
    def unknown(cls, why: str) -> "Outcome":
        return cls("was cut off", (Text(f"Outcome unknown: {why}. {results.CHECK}"),))

    @classmethod
    def not_run(cls, why: str) -> "Outcome":
        return cls(f"did not run, as {why}")


def _end(tx: Transaction, job: JobRecord, outcome: Outcome, wake: WakeTiming | None) -> None:
    tx.db.query("DELETE FROM jobs WHERE id = ?", (job.id,))
    tx.signals.add(SIGNAL)
    heading = Text(f"[Job {job.id}, your call of {job.tool}, {outcome.verdict}]")
    # Providers reject a user's text that is blank.
    content = [it for it in outcome.content if not isinstance(it, Text) or it.text.strip()]
    write_outcome(
        tx,
        job.address,
        (heading, *content),
        source="job",
        name=job.id,
        channel=job.channel,
        hops=job.hops + 1,  # The outcome is a hop, so that a chain of jobs comes to an end.
        origins=job.origins + outcome.origins,
        traceparent=job.traceparent,
        wake=wake,
    )


def _cancel(tx: Transaction, id: str, wake: WakeTiming | None) -> bool:
    if found := _find(tx.db, id):
        job, owner = found
        describe = Outcome.unknown if owner or job.lost_runs else Outcome.not_run
        _end(tx, job, describe("it was cancelled"), wake)
    return found is not None


def cancel_all(tx: Transaction, address: str) -> bool:
    """Cancel the address's jobs, and wake nobody. Returns whether it had any."""
    rows = tx.db.query("SELECT id FROM jobs WHERE address = ? ORDER BY at, id", (address,))
    for (id,) in rows:
        _cancel(tx, id, wake=None)
    return bool(rows)


@attrs.frozen
class AddJob(Operation[None]):
    """Store a job. If calls beside its own have taken the last places, it ends at once."""

    job: JobRecord

    @property
    def addresses(self) -> tuple[str, ...]:
        return (self.job.address,)

    def apply(self, tx: Transaction) -> None:
        job = self.job
        if why := why_no_room(tx.db, job.address):
            _end(tx, job, Outcome.not_run(why), AT_ONCE)
            return
        sql = "INSERT INTO jobs (id, address, at, body) VALUES (?, ?, ?, ?)"
        tx.db.query(sql, (job.id, job.address, tx.now, to_json(job).decode()))
        tx.signals.add(SIGNAL)


@attrs.frozen
class _OnJob:
    """The fields and the lock of an operation on one job.

    The address is locked and not loaded, since loading an address that is erased would store it.
    """

    address: str
    id: str

    def locks(self, db: Database) -> list[str]:
        return [self.address]


@attrs.frozen
class ClaimJob(_OnJob, Operation[JobRecord | None]):
    """Become the owner of a job that waits. Gives None if this host may not start it."""

    def apply(self, tx: Transaction) -> JobRecord | None:
        found = _find(tx.db, self.id)
        if found is None or found[1] or not tx.serving:
            return None
        tx.db.query("UPDATE jobs SET owner = ? WHERE id = ?", (tx.host, self.id))
        return found[0]


@attrs.frozen
class ReleaseJob(_OnJob, Operation[None]):
    """Give back a job that this host has claimed and not started."""

    def apply(self, tx: Transaction) -> None:
        tx.db.query("UPDATE jobs SET owner = NULL WHERE id = ? AND owner = ?", (self.id, tx.host))
        tx.signals.add(SIGNAL)


@attrs.frozen
class EndJob(_OnJob, Operation[None]):
    """Store the outcome of a job, unless it has ended already or is no longer this host's."""

    outcome: Outcome
    effects: tuple[Operation[Any], ...] = ()

    def locks(self, db: Database) -> list[str]:
        others = [name for each in self.effects for name in (*each.addresses, *each.locks(db))]
        return [self.address, *others]

    def apply(self, tx: Transaction) -> None:
        found = _find(tx.db, self.id)
        if found and found[1] == tx.host:
            _end(tx, found[0], self.outcome, AT_ONCE)
            for effect in self.effects:
                effect.apply(tx)


@attrs.frozen
class RecoverJob(_OnJob, Operation[None]):
    """Deal with a job that `owner` no longer runs: let it run again, or say that it is lost."""

    owner: str

    def apply(self, tx: Transaction) -> None:
        found = _find(tx.db, self.id)
        if found is None or found[1] != self.owner:
            return
        if tx.shared and self.owner != tx.host and leases.is_alive(tx.db, self.owner):
            return
        job = attrs.evolve(found[0], lost_runs=found[0].lost_runs + 1)
        if job.may_repeat and job.lost_runs < MOST_RUNS:
            sql = "UPDATE jobs SET owner = NULL, body = ? WHERE id = ?"
            tx.db.query(sql, (to_json(job).decode(), job.id))
            tx.signals.add(SIGNAL)
        else:
            _end(tx, job, Outcome.unknown("the host stopped while it ran"), AT_ONCE)


@attrs.frozen
class CancelJob(_OnJob, Operation[bool]):
    """Cancel one job, and wake its address. Gives False if the job has ended already."""

    def apply(self, tx: Transaction) -> bool:
        return _cancel(tx, self.id, AT_ONCE)
