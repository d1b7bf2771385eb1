"""Runs seeds of the simulator, and prints those that fail a check or raise."""

import argparse
import sys
import traceback
from collections import Counter

from tests.simulator.world import World, run_world

parser = argparse.ArgumentParser("python -m tests.simulator", description=__doc__)
parser.add_argument("first", type=int, help="the first seed")
parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds to run")
parser.add_argument("--trace", action="store_true", help="print all that happens, with the log")
options = parser.parse_args()

seen, failed = Counter(), 0
for seed in range(options.first, options.first + options.count):
    world, raised = World(seed), []
    try:
        run_world(world, seed, with_logs=options.trace)
    except Exception:
        raised = [f"it raised\n{traceback.format_exc()}"]
    for time, text in world.trace if options.trace else ():
        print(f"{time:9.3f}  {text}")
    seen += world.seen
    if complaints := [f"[{name}] {complaint}" for name, complaint in world.broken] + raised:
        failed += 1
        print(f"seed {seed}: {'; '.join(complaints)}", flush=True)
print(f"{failed} of {options.count} seeds failed. They met: {dict(sorted(seen.items()))}")
sys.exit(bool(failed))
