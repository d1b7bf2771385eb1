"""Bugs to plant in the way that the mark of an untrusted source follows its text."""

import attrs

from tarry.approvals.trust import Trust
from tarry.offloading.delegation import Delegation
from tarry.offloading.jobs import Jobs
from tarry.store import branching, notes
from tests.simulator.features.desk.strangers import Strangers
from tests.simulator.planted import caught_by


@caught_by("mark", Strangers)
def fork_without_the_mark(patch):
    as_it_was = branching._as_it_was
    patch(branching, "_as_it_was", lambda *it: attrs.evolve(as_it_was(*it), origins={}))


@caught_by("mark", Strangers)
def find_notes_without_their_marks(patch):
    search = notes.search
    patch(notes, "search", lambda *it: [attrs.evolve(note, origins=()) for note in search(*it)])


@caught_by("mark", Strangers)
def start_a_job_without_the_mark(patch):
    add = Jobs._add
    patch(Jobs, "_add", lambda self, tool, call: add(self, tool, attrs.evolve(call, origins=())))


@caught_by("mark", Strangers)
def delegate_without_the_mark(patch):
    give = Delegation._give
    patch(
        Delegation, "_give", lambda self, call, *it: give(self, attrs.evolve(call, origins=()), *it)
    )


@caught_by("marked-note", Strangers)
def let_a_marked_address_write_shared_notes(patch):
    patch(Trust, "limited", lambda self, origins: [])
