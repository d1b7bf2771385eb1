"""An address with a timer for each of many channels keeps a small row, and the same times."""

import random

import pytest

from tarry.messages.writes import Keyed, WakeTiming
from tarry.store import spare_alarms
from tarry.store.steps import BeginTurn, Step
from tests.store.test_store import commit, end_turn, write


def test_the_row_stays_small_however_many_channels_debounce(store):
    def debouncing(number):
        return write(str(number), wake=WakeTiming(f"({number})", 5, 60), channel_key=str(number))

    commit(store, debouncing(0), now=1.0)
    committed = commit(store, *map(debouncing, range(1, 5_000)), now=2.0)
    [(agenda,)] = store.read(lambda db: db.query("SELECT agenda FROM addresses"))
    assert len(agenda) < 500
    assert committed.queues["a"].due == 6.0


@pytest.mark.parametrize("seed", range(3))
def test_alarms_outside_the_row_act_as_those_inside_do(store, monkeypatch, seed):
    def play(address):
        rng, now, states, in_turn = random.Random(seed), 100.0, [], False
        for number in range(150):
            now += rng.choice([0, 0, 1, 1, 4, -2])
            group = rng.randrange(8)
            waits = (3, 9, 0) if group % 2 else (0, 0, 7)
            if rng.random() < 0.55:
                wake, keyed = WakeTiming(f"({group})", *waits), Keyed(str(rng.randrange(6)))
                item = write(str(number), address, wake, keyed=keyed, channel_key=str(group // 4))
            elif in_turn:
                item = rng.choice([Step(address, "think", budget_bytes=250), None])
            else:
                item = BeginTurn(address, 250)
            committed = commit(store, item, now=now) if item else end_turn(store, address, now)
            states.append(committed.queues.get(address))
            in_turn = bool(states[-1] and states[-1].in_turn)
        return states

    inside = play("a:inside")
    monkeypatch.setattr(spare_alarms, "MOST_IN_ROW", 0)
    assert play("a:outside") == inside
