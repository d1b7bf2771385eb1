"""The simulator on a real PostgreSQL server, where a seed costs about four times as much."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tarry.store import leases
from tests.simulator import features
from tests.simulator.planted_notes import share_the_notes_of_every_address
from tests.simulator.stores.postgres_server import postgres_stores
from tests.simulator.world import simulate

GROUPS = 3  # The features are dealt out among this many tests.
MOST_SEEDS = 60  # Each search ends as soon as it has found what it looks for.


@pytest.fixture(scope="session")
def postgres():
    with postgres_stores() as open_store:
        yield open_store


def events_of_a_sound_run(postgres, seed, focus):
    world = simulate(seed, open_store=postgres, focus=focus)
    names = " ".join(kind.__name__ for kind in focus)
    replay = f"python -m tests.simulator {seed} --postgres --trace --focus {names}"
    assert not world.broken, f"Replay it with: {replay}"
    return world.seen


@pytest.mark.parametrize("group", range(GROUPS))
def test_the_promises_hold_while_each_feature_meets_most_of_its_events(postgres, group):
    """To meet the rarest events too takes hundreds of seeds, which only SQLite has the time for."""
    seen, wanted = Counter(), features.ALL[group::GROUPS]
    for seed in range(group * MOST_SEEDS, (group + 1) * MOST_SEEDS):
        seen += events_of_a_sound_run(postgres, seed, wanted)
        wanted = [kind for kind in wanted if not has_met_most(kind.events, seen)]
        if not wanted:
            break
    assert wanted == []


def has_met_most(events, seen):
    return not events or sum(event in seen for event in events) > len(events) / 2


def test_the_promises_hold_through_the_faults_of_a_server(postgres):
    wanted = {"server crash", "store fail", "store lie", "store limbo", "freeze", "takeover"}
    for seed in range(MOST_SEEDS):
        seen = events_of_a_sound_run(postgres, seed, [features.TwoHosts, features.DiskFaults])
        wanted -= set(+seen)
        if not wanted:
            break
    assert wanted == set()


def test_a_seed_with_every_feature_replays_the_same_run(postgres):
    first, second = (simulate(7, features.ALL, postgres) for _ in range(2))
    assert not first.broken
    assert first.trace == second.trace != []


@pytest.mark.usefixtures("postgres")  # It skips the test where PostgreSQL is not installed.
def test_the_command_prints_the_same_trace_on_any_server():
    def trace(hash_seed, *seeds):
        command = [sys.executable, "-m", "tests.simulator", *seeds, "--postgres", "--trace"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        root = Path(__file__).parents[2]
        return subprocess.check_output(command, env=environment, cwd=root, text=True)

    alone, _, verdict = trace("1", "1").rpartition("0 of 1 seeds failed")
    assert alone and verdict
    assert alone in trace("2", "0", "2"), "The run before it has changed its course"


def keep_a_dead_hosts_lease(patch):
    patch(leases, "_ALIVE", "true")


def take_a_rejection_for_an_outage(patch):
    patch("tarry.store.postgres._CONTENT_FAULTS", ())


@pytest.mark.parametrize(
    ("plant", "checks", "focus"),
    [
        (keep_a_dead_hosts_lease, {"wake"}, features.HostCrashes),
        (take_a_rejection_for_an_outage, {"bounded", "wake"}, features.Rejections),
        (share_the_notes_of_every_address, {"note"}, features.Notes),
    ],
)
def test_it_catches_a_planted_bug(postgres, plant, checks, focus):
    def is_caught(seed):
        return any(check in checks for check, _ in simulate(seed, (), postgres, [focus]).broken)

    with pytest.MonkeyPatch.context() as patches:
        plant(patches.setattr)
        seed = next(filter(is_caught, range(MOST_SEEDS)), None)
    assert seed is not None
    assert not is_caught(seed), "The check fails without the bug too"
