"""The simulator finds nothing in the real code, and finds each bug that is planted in it."""

import os
import subprocess
import sys
from collections import Counter
from importlib import import_module
from itertools import combinations
from pathlib import Path

import pytest

from tests.simulator import features
from tests.simulator.planted import PLANTS
from tests.simulator.world import simulate

for path in sorted(Path(__file__).parent.glob("planted_*.py")):  # Each adds to `PLANTS`.
    import_module(f"tests.simulator.{path.stem}")

SEEDS = 300
SEEDS_PER_PLANT = 300  # The search ends at the first seed that catches the bug.


@pytest.mark.timeout(400)
def test_the_promises_hold_in_seeds_that_meet_every_event_and_every_pair_of_features():
    seen, pairs = Counter(), set()
    for seed in range(SEEDS):
        world = simulate(seed)
        assert not world.broken, f"Replay it with: python -m tests.simulator {seed} --trace"
        seen += world.seen
        pairs.update(combinations(world.features, 2))
    assert [event for kind in features.ALL for event in kind.events if not seen[event]] == []
    assert pairs == set(combinations(features.ALL, 2))


def test_a_seed_with_every_feature_replays_the_same_run():
    first, second = simulate(7, features.ALL), simulate(7, features.ALL)
    assert first.trace == second.trace != []


def test_the_command_prints_the_same_trace_in_any_process():
    def trace(hash_seed):
        command = [sys.executable, "-m", "tests.simulator", "0", "8", "--trace"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        root = Path(__file__).parents[2]
        return subprocess.check_output(command, env=environment, cwd=root, text=True)

    first = trace("1")
    assert first == trace("2")
    assert "0 of 8 seeds failed" in first


@pytest.mark.parametrize("plant", PLANTS, ids=lambda plant: plant.apply.__name__)
def test_it_catches_a_planted_bug(plant):
    def is_caught(seed):
        return any(check in plant.checks for check, _ in simulate(seed, plant.features).broken)

    with pytest.MonkeyPatch.context() as patches:
        plant.apply(patches.setattr)
        seed = next(filter(is_caught, range(SEEDS_PER_PLANT)), None)
    assert seed is not None
    assert not is_caught(seed), "The check fails without the bug too"


def test_every_check_has_a_planted_bug():
    checks = {check for kind in features.ALL for check in kind.checks}
    assert checks == {plant.checks[0] for plant in PLANTS}
