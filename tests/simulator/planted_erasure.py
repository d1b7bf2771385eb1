"""Bugs to plant in erasure and in `keep_days`."""

import attrs

from tarry.api import erase_commands
from tarry.store import erased, erasure, family, notes
from tarry.supervisor.retention import Retention
from tests.simulator.features.desk.erasure import Erasure
from tests.simulator.features.desk.keep_days import KeepDays
from tests.simulator.planted import caught_by


@caught_by("erasure", Erasure)
def keep_no_hashes_of_erased_ids(patch):
    patch(erased, "note_ids", lambda db, hashes: None)


@caught_by("erasure", Erasure)
def keep_the_notes_of_an_erased_address(patch):
    patch(notes, "erase", lambda db, address: None)


@caught_by("erased-work", Erasure)
def post_the_replies_of_an_erased_address(patch):
    delete_work = erasure._delete_work

    def all_but_the_outbox(tx, address):
        rows = tx.db.query("SELECT * FROM outbox WHERE address = ?", (address,))
        delete_work(tx, address)
        tx.db.insert("outbox", rows)

    patch(erasure, "_delete_work", all_but_the_outbox)


@caught_by("erasure-of-forks", Erasure)
def erase_forks_without_asking(patch):
    patch(erase_commands, "_check_forks", lambda *arguments, **options: None)


@caught_by("expiry", KeepDays)
def keep_an_address_for_half_as_long(patch):
    run = Retention.run

    def hastily(self):
        halved = {agent: days / 2 for agent, days in self._keep_days.items()}
        return run(attrs.evolve(self, keep_days=halved))

    patch(Retention, "run", hastily)


@caught_by("expiry-waits", KeepDays)
def expire_an_address_with_a_reminder(patch):
    patch(family, "_WAITING_WORK", [it for it in family._WAITING_WORK if "reminders" not in it])
