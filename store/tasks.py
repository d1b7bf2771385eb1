"""Tasks that one address has delegated to another: their rows, and the questions asked of them.

A task's row stays after its end, so that erasing the delegator finds the child. The lock on a
task's root guards its row. `task_steps.py` has the operations that give and end tasks.
"""

import re
from hashlib import blake2b

from tarry.messages.access import Grant
from tarry.messages.codec import from_json, iso_time
from tarry.messages.offloading import Task, TaskRecord, TaskTerms
from tarry.store.database import Database

SIGNAL = "tasks"
LISTED = 10_000

_MARK = ":task-"
_CHILD = re.compile(rf"[^:]+{_MARK}[0-9a-f]{{20}}")
# A child has not answered while it has a turn ahead of it, or waits for something that brings one.
_CHILD_IS_DONE = """
NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.address = tasks.child)
AND NOT EXISTS (
    SELECT 1 FROM approvals
    WHERE approvals.address = tasks.child AND approvals.state IN ('pending', 'unstarted')
)
AND NOT EXISTS (
    SELECT 1 FROM tasks AS below
    WHERE below.address = tasks.child AND below.state IN ('open', 'stopping', 'erased')
)
"""


def child_name(agent: str, unique: str) -> str:
    return f"{agent}{_MARK}{blake2b(unique.encode(), digest_size=10).hexdigest()}"


def may_be_child(address: str) -> bool:
    """Tells from the name alone, so that the turns of other addresses need no query."""
    return _MARK in address and _CHILD.fullmatch(address) is not None


def _select(db: Database, where: str, *values: object) -> list[TaskRecord]:
    sql = f"SELECT child, address, root, state, at, tokens, body FROM tasks WHERE {where}"
    return [
        TaskRecord(child, address, root, state, at, tokens, from_json(body, TaskTerms))
        for child, address, root, state, at, tokens, body in db.query(sql, values)
    ]


def find(db: Database, child: str) -> TaskRecord | None:
    return next(iter(_select(db, "child = ?", child)), None) if may_be_child(child) else None


def lineage(db: Database, child: str) -> list[TaskRecord]:
    """The address's own task, and then each task above that. It is empty for any other address."""
    found = []
    while task := find(db, child):
        found.append(task)
        child = task.address
    return found


def open_of(db: Database, address: str) -> list[TaskRecord]:
    """The tasks that the address has given, and that are open."""
    return _select(db, "address = ? AND state = 'open' ORDER BY at, child", address)


def count_open(db: Database, root: str) -> int:
    sql = "SELECT count(*) FROM tasks WHERE state = 'open' AND root = ?"
    count: int = db.query(sql, (root,))[0][0]
    return count


def waits_for_nothing(db: Database, child: str) -> bool:
    """Whether the child has no job, approval or task of its own that has yet to end."""
    return bool(db.query(f"SELECT 1 FROM tasks WHERE child = ? AND {_CHILD_IS_DONE}", (child,)))


def to_report(db: Database, limit: int) -> tuple[list[str], bool]:
    """The children whose delegators can now be told the outcome, and whether any task is open."""
    is_idle = "EXISTS (SELECT 1 FROM addresses WHERE name = tasks.child AND busy = 0)"
    sql = (
        "SELECT child FROM tasks WHERE state IN ('open', 'stopping', 'erased') "
        f"AND (state != 'open' OR ({is_idle} AND {_CHILD_IS_DONE})) ORDER BY at, child LIMIT ?"
    )
    due = [child for (child,) in db.query(sql, (limit,))]
    return due, bool(db.query("SELECT 1 FROM tasks WHERE state = 'open' LIMIT 1"))


def listed(db: Database, grant: Grant) -> list[Task]:
    """The open tasks whose delegators the grant covers, oldest first."""
    return [
        Task(task.address, task.child, task.tokens, task.terms.most_tokens, iso_time(task.at))
        for task in _select(db, "state = 'open' ORDER BY at, child")
        if grant.covers(task.address)
    ][:LISTED]


def children(db: Database, address: str) -> list[str]:
    """The addresses that this one has given tasks to, whether or not those have ended."""
    sql = "SELECT child FROM tasks WHERE address = ? AND state != 'erased' ORDER BY child"
    return [child for (child,) in db.query(sql, (address,))]


def erase(db: Database, address: str) -> None:
    """Forget the tasks that the address has given, and the one that it was given.

    The commit must raise `SIGNAL`, so that a delegator that still waits is told of the failure.
    """
    db.query("DELETE FROM tasks WHERE address = ?", (address,))
    db.query("DELETE FROM task_spend WHERE address = ?", (address,))
    db.query("DELETE FROM tasks WHERE child = ? AND state IN ('ended', 'stopped')", (address,))
    db.query("UPDATE tasks SET state = 'erased' WHERE child = ?", (address,))
