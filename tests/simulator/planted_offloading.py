"""Bugs to plant in jobs and delegated tasks."""

from tarry.store import jobs, tasks
from tests.simulator.features.crashes import HostCrashes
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
