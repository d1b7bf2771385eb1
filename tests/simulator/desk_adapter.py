"""The help desk's reach into the internals of Tarry. Like `adapter`, it follows when they move."""

from contextlib import contextmanager
from contextvars import ContextVar
from unittest import mock

from tarry.actors.agent.inference import Inference
from tarry.mcp import wires
from tarry.models import choose
from tarry.store import erased, listing, schema, tasks
from tarry.store.address import find_address

ASKING = ContextVar("asking")  # The address whose model is being asked.


@contextmanager
def naming_who_asks():
    """A request does not name its address, and those of a fork and its parent can be the same."""
    answer = Inference.answer

    async def named(self, log):
        ASKING.set(log.live.address)
        return await answer(self, log)

    with mock.patch.object(Inference, "answer", named):
        yield


def offline_model_replaced_by(model):
    return mock.patch.dict(choose.MAKERS, offline=lambda *arguments: model)


def server_reached_by(url, connect):
    """`connect()` stands in for each connection to this URL. Others are made as before."""
    open_wire = wires.open_wire

    def by_url(config, *arguments):
        return connect() if config.url == url else open_wire(config, *arguments)

    return mock.patch.object(wires, "open_wire", by_url)


def listing_through_faults():
    """The list tells SQLite by the class of its connection, which the faults' wrapper hides."""
    names = listing._names

    def unwrapped(db, *arguments):
        return names(getattr(db, "real", db), *arguments)

    return mock.patch.object(listing, "_names", unwrapped)


def dump(database, addresses):
    """All that the store has, as text. Of the entries, it has only those of these addresses."""
    query = database.real.query
    tables = [query(f"SELECT * FROM {it}") for it in schema.table_names() if it != "entries"]
    entries = [query("SELECT * FROM entries WHERE address = ?", (it,)) for it in addresses]
    return repr([tables, entries])


def has_unfinished_erasure(database):
    return bool(database.real.query("SELECT 1 FROM erasures"))


def erased_at(database, address):
    """The date of the address's latest erasure, or None."""
    sql = "SELECT at FROM erased_addresses WHERE hash = ?"
    return next((at for (at,) in database.real.query(sql, (erased.hash_of(address),))), None)


def has_rows(database, table, address):
    return bool(database.real.query(f"SELECT 1 FROM {table} WHERE address = ? LIMIT 1", (address,)))


def is_in_turn(database, address):
    found = find_address(database.real, address)
    return bool(found and found.pending.turn)


def open_tasks(database, address):
    """How many tasks are open below a first delegator, at all levels."""
    return tasks.count_open(database.real, address)
