"""Bugs to plant in notes."""

from tarry.remembering.notebooks import Notebooks
from tests.simulator.features.notes import Notes
from tests.simulator.planted import caught_by


@caught_by("note", Notes)
def share_the_notes_of_every_address(patch):
    patch(Notebooks, "is_shared", lambda self, address: True)
