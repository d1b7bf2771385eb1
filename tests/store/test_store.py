"""The store's behaviour, on SQLite and on PostgreSQL alike."""

import math
import random

import attrs
import pytest

from tarry import BootError, Message, Text
from tarry.messages import limits
from tarry.messages.codec import to_json
from tarry.messages.writes import AT_ONCE, Keyed, Notice, WakeTiming, Write
from tarry.store import reads, schema
from tarry.store.admission import Withdraw
from tarry.store.cancel import Cancel
from tarry.store.facts import SetFact, fact
from tarry.store.operation import Operation
from tarry.store.sqlite import SqliteBackend
from tarry.store.steps import BeginTurn, Step
from tarry.store.store import OutageError, Store, Survey
from tarry.store.subjects import Freeze, Materialize
from tarry.store.transaction import Batch


def write(text, address="a", wake=None, **options):
    body = to_json(Message("user", (Text(text),))).decode()
    return Write(address, options.pop("id", text), 0.0, body, 100, wake, **options)


def commit(store, *items, serving=True, now=0.0, cap=math.inf):
    writes = [item for item in items if isinstance(item, Write)]
    operations = [item for item in items if isinstance(item, Operation)]
    return store.commit(Batch(now, serving, cap, writes, operations))


def texts(store, address="a"):
    return [entry.text for entry in store.read(lambda db: reads.history(db, address))]


def end_turn(store, address="a", now=0.0):
    answer = Message("assistant", (Text("ok"),), ending="replied", reply_id="r")
    return commit(store, Step(address, "end", (answer,)), now=now)


def test_a_repeated_id_is_the_same_write_at_its_own_address_only(store):
    first = commit(store, write("x"), write("other text", id="x"), write("x", "b")).receipts
    again = commit(store, write("x")).receipts
    assert [receipt.duplicate for receipt in first + again] == [False, True, False, True]
    assert texts(store) == texts(store, "b") == ["x"]


def test_an_id_that_every_address_uses_is_still_checked(store):
    commit(store, *(write("1", f"a:{number}") for number in range(50)))
    receipts = commit(store, write("1", "a:49"), write("1", "a:50"), write("1", "a:50")).receipts
    assert [receipt.duplicate for receipt in receipts] == [True, False, True]


def test_any_text_comes_back_as_it_went_in(store):
    text = "a\0b \\u0000 %s ? '; DROP TABLE entries; -- 😀 \ufffd" + "x" * 20_000
    commit(store, write(text, id="it's?%", wake=AT_ONCE), BeginTurn("a", 1))
    assert texts(store) == [text]


def test_a_backlog_lands_in_bounded_batches_that_show_their_age(store):
    commit(store, *(write(str(number), wake=AT_ONCE) for number in range(5)), serving=False)
    committed = commit(store, BeginTurn("a", 250), now=90.0)
    [flushed] = committed.results
    assert [(entry.text, entry.late_seconds) for entry in flushed.entries] == [("0", 90), ("1", 90)]
    assert committed.queues["a"].queued == 3


def test_a_turn_takes_the_waking_writes_of_one_channel(store):
    lanes = ["x", "x", "x", None, "x"]
    commit(
        store,
        *(
            write(str(n), wake=AT_ONCE, channel_key=channel_key)
            for n, channel_key in enumerate(lanes)
        ),
    )
    commit(store, BeginTurn("a", 1_000), Step("a", "think", budget_bytes=1_000))
    assert texts(store) == ["0", "1", "2"]


def test_a_receipt_follows_its_write_to_the_reply(store):
    def state():
        receipt, _ = store.read(lambda db: reads.find_write(db, "a", "x"))
        return receipt.state, receipt.reply

    commit(store, write("x", wake=WakeTiming("slow", 5, 60)), serving=False)
    assert state() == ("queued", None)
    commit(store, BeginTurn("a", 1_000))
    assert state() == ("landed", None)
    commit(store, BeginTurn("a", 1_000), now=5.0)
    assert state() == ("read", None)
    assert end_turn(store).queues == {"a": None}
    assert state() == ("read", "ok")


def test_a_keyed_write_replaces_only_what_is_unread(store):
    def keyed(text):
        return write(text, wake=AT_ONCE, keyed=Keyed("k", initial=True))

    receipts = commit(store, keyed("1"), keyed("2"), BeginTurn("a", 1_000)).receipts
    receipts += commit(store, keyed("3"), keyed("1")).receipts
    outcomes = [receipt.coalesce.outcome for receipt in receipts]
    assert outcomes == ["first", "replaced", "appended", "first"]
    assert texts(store) == ["2"]


def test_a_deferred_write_is_rendered_before_its_turn(store):
    commit(store, write("fallback", wake=AT_ONCE, keyed=Keyed("k", notice=Notice("e", "t"))))
    assert commit(store, BeginTurn("a", 1_000)).results[0].status == "unrendered"
    [[frozen]] = commit(store, Freeze("a")).results
    commit(store, Materialize("k", frozen.batch.id, (Text("rendered"),)), BeginTurn("a", 1_000))
    assert texts(store) == ["rendered"]


def test_a_host_that_lost_a_turn_can_store_no_step_of_it(store, backend):
    commit(store, write("x", wake=AT_ONCE), BeginTurn("a", 1_000))
    second = Store(backend, "second")
    if backend.shared:
        assert commit(second, BeginTurn("a", 1_000)).queues["a"].elsewhere
        commit(second, Sql("UPDATE hosts SET working = 0"))
    assert commit(second, BeginTurn("a", 1_000)).results[0].status == "resumed"
    second.close()
    assert end_turn(store).results[0].status == "fenced"
    assert texts(store) == ["x"]


def test_a_step_of_an_earlier_turn_is_refused_in_the_same_hosts_next(store):
    commit(store, write("x", wake=AT_ONCE), BeginTurn("a", 1_000))
    end_turn(store)
    commit(store, write("y", wake=AT_ONCE), BeginTurn("a", 1_000))
    late = Message("tool", (Text("late"),), call_id="1")
    assert commit(store, Step("a", messages=(late,), turn_after=0)).results[0].status == "fenced"
    assert texts(store) == ["x", "ok", "y"]


@attrs.frozen
class Sql(Operation):
    statement: str

    def apply(self, tx):
        return tx.db.query(self.statement)


def test_a_batch_is_stored_whole_or_not_at_all(store):
    with pytest.raises(Exception, match=r"(?i)null") as rejection:
        commit(store, write("x"), SetFact("f", "1"), Sql("INSERT INTO facts VALUES ('g', NULL)"))
    assert not isinstance(rejection.value, OutageError)
    assert (texts(store), store.read(lambda db: fact(db, "f"))) == ([], None)


@pytest.mark.parametrize("stored", [True, False])
def test_settling_finds_out_what_a_failed_commit_did(store, monkeypatch, stored):
    commit(store, SetFact("earlier", "1"))
    database = type(store.backend.connect(write=False))
    real_commit = database.commit

    def fail(db):
        if stored:
            real_commit(db)
        raise ConnectionResetError

    with monkeypatch.context() as patch, pytest.raises(OutageError):
        patch.setattr(database, "commit", fail)
        commit(store, write("x", wake=AT_ONCE), BeginTurn("a", 1_000))
    for _ in range(2):  # The answer stands if settling itself has to be repeated.
        found, present = store.settle(Batch(0.0, False, math.inf, (), [Survey()]))
        assert (found is not None, "a" in present.queues) == (stored, stored)


def test_a_newer_format_is_refused(store):
    commit(store, Sql(f"UPDATE format SET version = {len(schema.MIGRATIONS) + 1}"))
    with pytest.raises(BootError, match="newer Tarry"):
        store.backend.connect(write=True)


def test_a_read_outlives_an_idle_connection_that_the_server_has_ended(postgres_url):
    from tarry.store.postgres import PostgresBackend

    store = Store(PostgresBackend(postgres_url), "first")
    commit(store, write("x"))
    [(pid,)] = store.read(lambda db: db.query("SELECT pg_backend_pid()"))
    commit(store, Sql(f"SELECT pg_terminate_backend({pid}, 1000)"))
    assert texts(store) == ["x"]
    store.close()


def test_a_write_that_a_replacement_passed_at_the_cap_is_not_acknowledged_after_it(store):
    commit(store, write("start", wake=AT_ONCE), BeginTurn("a", 1_000))
    commit(store, write("old", keyed=Keyed("k")))
    batch = write("first"), write("new", keyed=Keyed("k")), Step("a", "think", budget_bytes=1_000)
    assert [bool(receipt) for receipt in commit(store, *batch, cap=150).receipts] == [False, True]
    assert texts(store) == ["start", "new"]


def wide(count):
    """Characters of four bytes each, which no compression shortens."""
    rng = random.Random(count)
    return "".join(chr(rng.randrange(0x20000, 0x2A6D0)) for _ in range(count))


def test_names_at_their_limits_are_stored_and_found(store):
    first, second = (f"a:{wide(limits.ADDRESS_CHARS - 3)}{last}" for last in "12")
    write_id = wide(limits.ID_CHARS)
    keyed = Keyed(f'["server","channel","{write_id}","{wide(64)}"]', initial=True, most_subjects=9)
    both = [write("old", to, id=write_id, keyed=keyed) for to in (first, second)]
    receipts = commit(store, *both).receipts + commit(store, *both).receipts
    assert [receipt.duplicate for receipt in receipts] == [False, False, True, True]
    commit(store, write("new", first, AT_ONCE, keyed=keyed), BeginTurn(first, 1_000))
    answer = Message("assistant", (Text("ok"),), ending="replied", reply_id="r")
    commit(store, Step(first, "end", (answer,)))  # This signals the address to other hosts.
    assert (texts(store, first), texts(store, second)) == (["new", "ok"], ["old"])
    assert store.read(lambda db: reads.find_write(db, first, write_id))[0].state == "replaced"


def test_names_at_their_limits_are_copied_to_postgres(tmp_path, postgres_url):
    from tarry.store.copy import copy_store
    from tarry.store.postgres import PostgresBackend

    source, target = SqliteBackend(tmp_path / "store.db"), PostgresBackend(postgres_url)
    longest = write("x", wide(limits.ADDRESS_CHARS), id=wide(limits.ID_CHARS))
    for backend in (source, target):
        store = Store(backend, "first")
        assert commit(store, longest).receipts[0].duplicate == backend.shared
        store.close()
        if backend is source:
            copy_store(source, target, lambda *_: None)


@pytest.mark.parametrize(
    "table", ["entries WHERE id = ? AND address = ?", "subjects WHERE name = ? AND address = ?"]
)
def test_a_lookup_on_postgres_uses_the_hash_in_its_index(postgres_url, table):
    from tarry.store.postgres import PostgresBackend

    db = PostgresBackend(postgres_url).connect(write=True)
    plan = [line for (line,) in db.query(f"EXPLAIN SELECT * FROM {table}", ("1", "a"))]
    db.close()
    assert any("Index Cond" in line and "hashtextextended" in line for line in plan)


def test_an_operation_that_omits_a_lock_is_refused(store):
    class Forgetful(Operation):
        def apply(self, tx):
            tx.address("a").head += 1

    with pytest.raises(RuntimeError, match="without declaring"):
        commit(store, Forgetful())


def test_a_commit_takes_all_its_locks_at_once(store, monkeypatch):
    deferred = Keyed("k", notice=Notice("e", "t"))
    commit(store, *(write("x", to, AT_ONCE, keyed=deferred) for to in ("a", "b")))
    database, taken = type(store._writer), []
    lock = database.lock
    monkeypatch.setattr(database, "lock", lambda db, names: taken.append(names) or lock(db, names))
    [[frozen]] = commit(store, Freeze("a")).results
    commit(store, Materialize("k", frozen.batch.id, (Text("rendered"),)))
    commit(store, Cancel("c", withdraws_approvals=True), Withdraw("d", "x"))
    assert taken == [{"a", "b"}, {"a", "b"}, {"c", "d"}]
