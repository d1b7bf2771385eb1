"""Giving a task, ending it, and cancelling all that an address has set in motion.

Whatever ends a task changes its state and writes to the delegator in one commit, so there is
exactly one such write. These operations lock addresses without loading them, since loading an
address that has been erased would store it again.
"""

from collections.abc import Iterator

import attrs

from tarry.messages.codec import to_json
from tarry.messages.history import Message, Text
from tarry.messages.offloading import TaskRecord, TaskState
from tarry.messages.work import Outgoing, Verdict
from tarry.messages.writes import AT_ONCE, WakeTiming, Write, agent_of
from tarry.store import approvals, jobs, outbox, tasks
from tarry.store.address import find_address
from tarry.store.admission import Accept
from tarry.store.cancel import Cancel, Cancelled
from tarry.store.database import Database
from tarry.store.operation import Operation
from tarry.store.outcomes import write_outcome
from tarry.store.outline import Walker
from tarry.store.reads import reply_of
from tarry.store.transaction import Transaction

_CANCELLED = "it was cancelled"


def _open_below(db: Database, address: str) -> Iterator[str]:
    for task in tasks.open_of(db, address):
        yield task.child
        yield from _open_below(db, task.child)


def _family(db: Database, address: str) -> list[str]:
    """The address, those above it, and the children of the open tasks below it."""
    above = [task.address for task in tasks.lineage(db, address)]
    return [address, *above, *_open_below(db, address)]


def _last_ending(tx: Transaction, child: str) -> Message | None:
    """The last entry that ends a turn, among those that are not undone, hidden or reset."""
    address = tx.address(child)
    walker = Walker(tx, address)
    last = next((entry for entry in walker.visible(address.head) if entry.closes_turn), None)
    return walker.entry(last.seq).message if last else None


def _set_state(tx: Transaction, task: TaskRecord, state: TaskState) -> None:
    tx.db.query("UPDATE tasks SET state = ? WHERE child = ?", (state, task.child))


def _tell(
    tx: Transaction, task: TaskRecord, text: str, origins: tuple[str, ...], wake: WakeTiming | None
) -> None:
    terms = task.terms
    write_outcome(
        tx,
        task.address,
        (Text(text),),
        source="task",
        name=task.child,
        channel=terms.channel,
        hops=terms.hops,
        origins=terms.origins + origins,
        wake=wake,
        traceparent=terms.traceparent,
    )


def _tell_failure(tx: Transaction, task: TaskRecord, why: str, wake: WakeTiming | None) -> None:
    _tell(tx, task, f"[Task {task.child} failed, as {why}]", (), wake)


def _stop(tx: Transaction, task: TaskRecord, why: str, wake: WakeTiming | None) -> list[str]:
    """Stop a task and all below it. Returns the addresses whose turns that has cancelled."""
    child = task.child
    if not tx.has_lock(child):  # Another host gave the task after this commit chose its locks.
        _set_state(tx, task, "stopping")
        tx.signals.add(tasks.SIGNAL)
        return []
    _set_state(tx, task, "stopped")
    Cancel(child, withdraws_approvals=True).apply(tx)
    for record in approvals.pending_for(tx.db, child, tx.now):
        verdict = Verdict("denied", reason="The task has been stopped.")
        approvals.Decide(child, record.approval.id, verdict).apply(tx)
    jobs.cancel_all(tx, child)
    below = _stop_tasks_of(tx, child)
    _tell_failure(tx, task, why, wake)
    return [child, *below]


def _stop_tasks_of(tx: Transaction, address: str) -> list[str]:
    given = tasks.open_of(tx.db, address)
    return [name for task in given for name in _stop(tx, task, _CANCELLED, wake=None)]


@attrs.frozen
class GiveTask(Operation[None]):
    """Store a task and its write. If other calls have taken the last places, it fails at once."""

    task: TaskRecord
    write: Write
    most_open: int

    def locks(self, db: Database) -> list[str]:
        return [self.task.root, self.task.address, self.task.child]

    def apply(self, tx: Transaction) -> None:
        task = self.task
        if tasks.count_open(tx.db, task.root) >= self.most_open:
            _tell_failure(tx, task, f"{self.most_open} tasks were open already", AT_ONCE)
            return
        tx.db.query(
            "INSERT INTO tasks (child, address, root, state, at, tokens, body) "
            "VALUES (?, ?, ?, 'open', ?, 0, ?)",
            (task.child, task.address, task.root, task.at, to_json(task.terms).decode()),
        )
        Accept(self.write).apply(tx)
        tx.signals.add(tasks.SIGNAL)


@attrs.frozen
class ReportTask(Operation[None]):
    """Tell the delegator the outcome of a task, if it has one and has not been told."""

    child: str

    def locks(self, db: Database) -> list[str]:
        return _family(db, self.child)

    def apply(self, tx: Transaction) -> None:
        task = tasks.find(tx.db, self.child)
        if task is None:
            return
        if task.state == "erased":
            tx.db.query("DELETE FROM tasks WHERE child = ?", (task.child,))
            _tell_failure(tx, task, "its address was erased", AT_ONCE)
        elif task.state == "stopping":
            _stop(tx, task, _CANCELLED, wake=None)
        elif task.state == "open" and self._is_done(tx):
            _set_state(tx, task, "ended")
            self._tell_ending(tx, task)

    def _is_done(self, tx: Transaction) -> bool:
        return not tx.address(self.child).busy and tasks.waits_for_nothing(tx.db, self.child)

    def _tell_ending(self, tx: Transaction, task: TaskRecord) -> None:
        last = _last_ending(tx, task.child)
        if last and last.ending in ("replied", "cut_off") and last.role == "assistant":
            text = f"[Task {task.child} answered]\n{reply_of(task.child, last, ()).text}"
        elif last and last.role == "notice":
            text = f"[Task {task.child} failed] {last.text}"
        else:
            text = f"[Task {task.child} failed, as it ended without an answer]"
        _tell(tx, task, text, tuple(tx.address(task.child).pending.origins), AT_ONCE)


@attrs.frozen
class StopTask(Operation[None]):
    """Stop a task that has reached a limit, and wake its delegator."""

    child: str
    why: str

    def locks(self, db: Database) -> list[str]:
        return _family(db, self.child)

    def apply(self, tx: Transaction) -> None:
        if (task := tasks.find(tx.db, self.child)) and task.state == "open":
            _stop(tx, task, self.why, AT_ONCE)


@attrs.frozen
class CancelledWork:
    """What a `CancelWork` did at its address, and beyond it."""

    own: Cancelled
    had_jobs: bool = False
    children: tuple[str, ...] = ()  # The tasks of these addresses have been stopped.


@attrs.frozen
class CancelWork(Operation[CancelledWork]):
    """Apply a cancel. One that a person asked for also reaches the address's jobs and tasks."""

    cancel: Cancel

    @property
    def addresses(self) -> tuple[str, ...]:
        return self.cancel.addresses

    def locks(self, db: Database) -> list[str]:
        return [*self.cancel.locks(db), *_family(db, self.cancel.address)]

    def apply(self, tx: Transaction) -> CancelledWork:
        cancel, address = self.cancel, self.cancel.address
        own = cancel.apply(tx)
        is_outdated = cancel.turn_after is not None and not own.had_turn
        if is_outdated or not cancel.withdraws_approvals:
            return CancelledWork(own)
        had_jobs = jobs.cancel_all(tx, address)
        if (task := tasks.find(tx.db, address)) and task.state == "open":
            children = _stop(tx, task, _CANCELLED, AT_ONCE)
        else:
            children = _stop_tasks_of(tx, address)
        return CancelledWork(own, had_jobs, tuple(children))


@attrs.frozen
class PostFromChild(Operation[None]):
    """Post for an address that may be a task's child.

    A child's replies go nowhere. Its requests for approval go to the channel that asked its root,
    or else to the root's `reply_url`, or else to its own. If the root is a fork that posts nothing,
    they go nowhere.
    """

    item: Outgoing
    is_reply: bool
    agents_with_urls: frozenset[str]

    def locks(self, db: Database) -> list[str]:
        post = self._route(db)
        return [*post.addresses, *post.locks(db)] if post else []

    def apply(self, tx: Transaction) -> None:
        if post := self._route(tx.db):
            post.apply(tx)

    def _route(self, db: Database) -> outbox.Post | None:
        item = self.item
        choices = [item]
        if lineage := tasks.lineage(db, item.agent):
            first = lineage[-1]
            root = find_address(db, first.address)
            if root and root.pending.is_muted:
                return None
            at_root = attrs.evolve(item, agent=first.address, channel=first.terms.channel)
            choices = [] if self.is_reply else [at_root, item]
        posts = (
            outbox.Post(each)
            for each in choices
            if each.channel or agent_of(each.agent) in self.agents_with_urls
        )
        return next(posts, None)
