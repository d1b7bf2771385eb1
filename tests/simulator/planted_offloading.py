"""Bugs to plant in jobs and delegated tasks."""

from types import SimpleNamespace

from tarry.offloading import delegation
from tarry.store import jobs, spend, task_steps, tasks
from tests.simulator.features.crashes import HostCrashes
from tests.simulator.features.desk.delegation import Delegation
from tests.simulator.features.desk.errands import Errands
from tests.simulator.features.offloading import Jobs, Tasks
from tests.simulator.planted import caught_by


@caught_by("job", Jobs, HostCrashes)
def run_a_lost_job_again(patch):
    def recover(self, tx):
        tx.db.query("UPDATE jobs SET owner = NULL WHERE id = ?", (self.id,))
        tx.signals.add(jobs.SIGNAL)

    patch(jobs.RecoverJob, "apply", recover)


@caught_by("job", Jobs, HostCrashes)
def forget_a_lost_job(patch):
    patch(jobs.RecoverJob, "apply", lambda self, tx: jobs.erase(tx.db, self.address))


@caught_by("task", Tasks)
def take_a_waiting_childs_reply_for_its_answer(patch):
    patch(tasks, "_CHILD_IS_DONE", "1 = 1")


@caught_by("task-approval", Errands)
def take_an_answer_while_an_approval_waits(patch):
    patch(tasks, "_CHILD_IS_DONE", tasks._CHILD_IS_DONE.replace("'pending', ", ""))


@caught_by("task-limits", Delegation)
def let_every_task_delegate(patch):
    async def always_room(self, address):
        return address, 10

    patch(delegation.Delegation, "_find_room", always_room)


@caught_by("task-spend", Delegation)
def count_no_call_against_a_task(patch):
    patch(spend, "tasks", SimpleNamespace(find=tasks.find, lineage=lambda db, child: []))


@caught_by("task-cancel", Delegation)
def leave_tasks_running_at_a_cancel(patch):
    patch(task_steps, "_stop_tasks_of", lambda tx, address: [])
