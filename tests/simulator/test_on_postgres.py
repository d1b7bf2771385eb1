"""The simulator on a real PostgreSQL server, where a seed costs about four times as much."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tarry.store import leases
from tests.simulator import features
from tests.simulator.features.desk.erasure import Erasure
from tests.simulator.planted import acknowledge_before_the_commit
from tests.simulator.planted_erasure import keep_no_hashes_of_erased_ids
from tests.simulator.stores.postgres_server import postgres_stores
from tests.simulator.world import World, run_world, simulate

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


def test_the_command_replays_a_run_in_another_process_and_on_another_server(postgres):
    world = run_world(World(0, (), postgres, [features.TwoHosts]), 0, with_logs=True)
    command = [sys.executable, "-m", "tests.simulator", "0", "--postgres", "--trace"]
    printed = subprocess.check_output(
        [*command, "--focus", "TwoHosts"],
        env=os.environ | {"PYTHONHASHSEED": "random"},
        cwd=Path(__file__).parents[2],
        text=True,
    )
    expected = "".join(f"{time:9.3f}  {text}\n" for time, text in world.trace)
    assert printed.partition("0 of 1 seeds failed")[0] == expected


def keep_a_dead_hosts_lease(patch):
    patch(leases, "_ALIVE", "true")


@pytest.mark.parametrize(
    ("plant", "checks", "focus"),
    [
        (keep_a_dead_hosts_lease, {"wake"}, features.HostCrashes),
        (acknowledge_before_the_commit, {"durable"}, features.DiskFaults),
        (keep_no_hashes_of_erased_ids, {"erasure"}, Erasure),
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
