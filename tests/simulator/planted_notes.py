"""Bugs to plant in notes."""

from tarry.remembering import note_commands
from tarry.remembering.notebooks import Notebooks
from tests.simulator.features.notes import Notes
from tests.simulator.planted import caught_by


@caught_by("note", Notes)
def share_the_notes_of_every_address(patch):
    patch(Notebooks, "is_shared", lambda self, address: True)


@caught_by("note", Notes)
def say_that_a_note_is_deleted_and_keep_it(patch):
    async def delete(self, address, name):
        return True

    patch(note_commands.Notes, "delete", delete)
