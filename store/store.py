"""The store, which commits each batch as one transaction with one sync.

A commit can fail in such a way that nobody knows whether it was stored, as when the connection
drops. So each commit that has operations also stores a *mark*, which names that commit. To *settle*
the doubt, the host reads its mark back.
"""

from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager, suppress
from typing import TypeVar

import attrs

from tarry.messages.errors import BootError, StoreUnavailableError
from tarry.store import admission, leases
from tarry.store.database import Backend, Database, LockBusyError
from tarry.store.operation import Operation
from tarry.store.sqlite import SqliteDatabase
from tarry.store.sweep import Sweep
from tarry.store.transaction import Batch, Committed, Surveyed, Transaction

T = TypeVar("T")

# The waits of these attempts add up to a little less than the flush supervisor gives a commit.
_LOCK_ATTEMPTS = 15


class OutageError(StoreUnavailableError):
    """The database is at fault, and not what was sent to it. `cause_code` is its error code."""

    def __init__(self, store: str, code: str, detail: object) -> None:
        super().__init__(f"the store {store} is unavailable: {detail} ({code})")
        self.cause_code = code


class ContendedError(Exception):
    """Part of a batch has to wait for another host, so nothing was stored. The rest need not wait.

    That part is the writes to the addresses among `names`, and the operations at the indexes in
    `operations`. Whatever later needs one of `names` has to stay behind them.
    """

    def __init__(self, names: Set[str], operations: Set[int]) -> None:
        super().__init__("another session of the database holds the lock of its address")
        self.names = names
        self.operations = operations


def _who_must_wait(needs: list[set[str]], names: Set[str], stuck: int = -1) -> ContendedError:
    """Work out which operations have to wait, given that `names` cannot be locked.

    `needs` has each operation's locks. `stuck` is the index of an operation that has met a locked
    row. Operations that share a name wait together, so that they stay in order.
    """
    waiting: set[str] = set(names)
    operations: set[int] = set()
    while more := [
        index
        for index, needed in enumerate(needs)
        if index not in operations and (index == stuck or not waiting.isdisjoint(needed))
    ]:
        operations.update(more)
        waiting.update(*(needs[index] for index in more))
    return ContendedError(waiting, operations)


@attrs.frozen
class Survey(Operation[None]):
    """Have the commit report the queue of every address that has work waiting."""

    def apply(self, tx: Transaction) -> None:
        tx.survey()


@attrs.frozen
class SweepSome(Operation[None]):
    """Have the store do the next slice of a sweep, straight after this commit."""

    sweep: Sweep

    def apply(self, tx: Transaction) -> None:
        tx.sweep = self.sweep


class Store:
    """The owner of one host's connections to the database.

    One thread at a time may commit or settle. Any number of threads may read.
    """

    def __init__(self, backend: Backend, host: str) -> None:
        self.backend = backend
        self.host = host
        self.waiting = False  # The commit thread waits for a lock or a sync, and needs no CPU.
        self._writer: Database | None = None
        self._readers: list[Database] = []
        self._commits = 0
        self._known: Surveyed | None = None
        # The mark and the results of the last commit, in case its outcome has to be settled.
        self._last_commit: tuple[str, Committed] | None = None

    def commit(self, batch: Batch, reserved: Set[str] = frozenset()) -> Committed:
        """Apply a batch and sync it. `reserved` are names that earlier requests still wait for.

        After `OutageError` it may have been stored all the same, and only `settle` can tell.
        Any other error but `ContendedError` is the fault of something in the batch, and nothing
        was stored.
        """
        self._last_commit = None
        self._commits += 1
        # A write can be found again by its id, so only operations need a mark.
        mark = f"{self.host}/{self._commits}" if batch.operations else None

        def work(db: Database) -> Committed:
            committed = self._apply(db, batch, reserved)
            if mark:
                self._set_mark(db, mark)
                self._last_commit = mark, committed
            return committed

        committed = self._write(work)
        self._known = committed.known
        if committed.sweep:
            self._sweep_some(committed.sweep)
        return committed

    def settle(self, batch: Batch) -> tuple[Committed | None, Committed]:
        """Find out whether the last commit was stored, and commit `batch`.

        This commit's sync makes the answer final. Returns the last commit's results, or None if
        its operations were not stored, and then the results of `batch`.
        """

        def work(db: Database) -> tuple[str, Committed]:
            # This waits for a commit that is still on its way through the server.
            sql = "INSERT INTO marks VALUES (?, '-') ON CONFLICT (host) DO UPDATE SET host = ?"
            db.query(sql, (self._mark_key, self._mark_key))
            rows = db.query("SELECT mark FROM marks WHERE host = ?", (self._mark_key,))
            mark = rows[0][0].partition(" ")[0]
            self._commits += 1
            # A commit that changes nothing is not synced, so the mark has to change.
            self._set_mark(db, f"{mark} settled {self.host}/{self._commits}")
            return mark, self._apply(db, batch, reserved=frozenset())

        mark, committed = self._write(work)
        self._known = committed.known
        last_mark, last_results = self._last_commit or (None, None)
        return (last_results if last_mark == mark else None), committed

    def read(self, query: Callable[[Database], T]) -> T:
        """Run a query in a snapshot of its own. Raises `OutageError`."""
        # An idle connection may have died with its server, which says nothing of the store now.
        with suppress(OutageError):
            if idle := self._take_reader():
                return self._read(query, idle)
        return self._read(query, db=None)

    def close(self) -> None:
        while reader := self._take_reader():
            self._discard(reader)
        self._discard(self._writer)
        self._writer = None

    @property
    def _mark_key(self) -> str:
        return self.host if self.backend.shared else ""

    def _sweep_some(self, sweep: Sweep) -> None:
        """The batch has been stored by now, so a failure here is the sweep's alone."""
        if not isinstance(self._writer, SqliteDatabase):
            sweep.is_done = True
            return
        try:
            self._writer.sweep_some(sweep)
        except Exception as error:
            sweep.failure = error
            self.close()

    def _take_reader(self) -> Database | None:
        with suppress(IndexError):
            return self._readers.pop()
        return None

    def _read(self, query: Callable[[Database], T], db: Database | None) -> T:
        try:
            db = db or self.backend.connect(write=False)
            db.begin(write=False)
            result = query(db)
            db.rollback()
        except Exception as error:
            self._discard(db)
            self._raise_outage(error)
            raise
        self._readers.append(db)
        return result

    def _set_mark(self, db: Database, mark: str) -> None:
        sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (host) DO UPDATE SET mark = ?"
        db.query(sql, (self._mark_key, mark, mark))

    def _apply(self, db: Database, batch: Batch, reserved: Set[str]) -> Committed:
        """Take the batch's locks, admit its writes, and then apply its operations."""
        tx = Transaction(db, batch, self.host, self._known, shared=self.backend.shared)
        addresses = {write.address for write in batch.writes}
        needs = []
        for operation in batch.operations:
            own = operation.addresses
            addresses.update(own)
            needs.append({*own, *operation.locks(db)})
        names = addresses.union(*needs)
        if not names.isdisjoint(reserved):
            raise _who_must_wait(needs, reserved)
        try:
            tx.lock(names)
        except LockBusyError as busy:
            if busy.names:
                raise _who_must_wait(needs, busy.names | reserved) from None
            raise
        if addresses:
            tx.load(sorted(addresses))
        if batch.writes:
            admission.look_up_ids(tx, {write.id for write in batch.writes}, addresses)
            admission.admit_batch(tx)
        if tx.shared and batch.operations:
            leases.renew(db, self.host, serving=batch.serving)
        results = []
        try:
            for operation in batch.operations:
                results.append(operation.apply(tx))
        except LockBusyError:
            raise _who_must_wait(needs, reserved, stuck=len(results)) from None
        if tx.over_cap and batch.operations:
            admission.readmit(tx)
        committed = tx.finish(results)
        db.signal(self.host, tx.signals)
        return committed

    def _write(self, work: Callable[[Database], T]) -> T:
        """Run a transaction.

        Try it again if a busy lock stops all of it, and not just one request.
        """
        for _ in range(_LOCK_ATTEMPTS):
            try:
                with self._writing() as db:
                    return work(db)
            except LockBusyError as error:
                busy = error
        raise OutageError(self.backend.name, "LockNotAvailable", busy) from busy

    @contextmanager
    def _writing(self) -> Iterator[Database]:
        self.waiting = True
        try:
            db = self._writer = self._writer or self.backend.connect(write=True)
            db.begin(write=True)
            self.waiting = False
            yield db
            self.waiting = True
            db.commit()
        except Exception as error:
            if self.backend.outage(error) or isinstance(error, BootError) or not self._roll_back():
                # The readers close too, since they may share files that have to be opened anew.
                self.close()
            self._raise_outage(error)
            raise

    def _roll_back(self) -> bool:
        """Roll back, and return whether the connection can still be used."""
        with suppress(Exception):
            if self._writer:
                self._writer.rollback()
                return True
        return False

    def _raise_outage(self, error: Exception) -> None:
        if code := self.backend.outage(error):
            raise OutageError(self.backend.name, code, " ".join(str(error).split())) from error

    @staticmethod
    def _discard(db: Database | None) -> None:
        if db:
            # The connection may be broken already, and is not used again.
            with suppress(Exception):
                db.close()
