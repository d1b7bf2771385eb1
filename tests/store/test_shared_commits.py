"""Operations that meet in one commit, and see rows that it has yet to insert."""

import math

import pytest

from tarry import Message, Text
from tarry.messages.history import Usage
from tarry.messages.writes import AT_ONCE, Write
from tarry.store.erasure import BeginErasure, DeleteSome, EndErasure
from tarry.store.family import family_of
from tarry.store.seeding import BeginShortLived, Seed
from tarry.store.spend import RecordCall, totals_of
from tarry.store.transaction import Batch


def commit(store, *operations, writes=()):
    return store.commit(Batch(1.0, True, math.inf, writes, operations)).results


def write(address):
    return Write.of(address, "key", 1.0, Message("user", (Text("Hi"),)), AT_ONCE)


def test_a_retry_is_a_repeat_though_another_fresh_address_has_its_id(store):
    begins = [BeginShortLived(it, Seed.of(it, []), write(it)) for it in ("a:~1", "b:~1", "a:~1")]
    assert [receipt.duplicate for receipt in commit(store, *begins)] == [False, False, True]


@pytest.mark.parametrize("shared_with", [DeleteSome, EndErasure])
def test_an_erasure_takes_a_call_that_is_recorded_in_its_own_commit(store, shared_with):
    call = RecordCall("a:1", 1.0, "model", "turn", "cancelled", Usage(5, 2), 0.5, True, 1)
    commit(store, writes=[write("a:1")])
    commit(store, BeginErasure(store.read(lambda db: family_of(db, "a:1"))))
    if shared_with is DeleteSome:
        commit(store, call, DeleteSome(["a:1"]))
    else:
        commit(store, DeleteSome(["a:1"]))
        commit(store, call, EndErasure({"a:1": 1.0}, [], "sweep"))
    sql = "SELECT address FROM model_calls UNION ALL SELECT address FROM address_spend"
    assert store.read(lambda db: db.query(sql)) == []
    assert store.read(lambda db: totals_of(db, 0))["a"].tokens == 7
