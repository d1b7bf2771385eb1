"""Bugs to plant in pages."""

from tarry.store import pages
from tests.simulator.features.pages import Pages
from tests.simulator.planted import caught_by


@caught_by("page", Pages)
def drop_the_page_of_a_replaced_write(patch):
    def hand_over(tx, address, old_id, new_id):
        tx.db.query("DELETE FROM pages WHERE carrier = ?", (pages.page_name(address, old_id),))

    patch(pages, "hand_over", hand_over)
