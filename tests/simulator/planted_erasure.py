"""Bugs to plant in erasure."""

from tarry.store import erased
from tests.simulator.features.erasure import Erasure
from tests.simulator.planted import caught_by


@caught_by("erasure", Erasure)
def keep_no_hashes_of_erased_ids(patch):
    patch(erased, "note_ids", lambda db, hashes: None)
