"""Runs seeds of the simulator, and prints those that fail a check or raise."""

import argparse
import sys
import traceback
from collections import Counter
from contextlib import nullcontext

from tests.postgres import find_programs
from tests.simulator import features
from tests.simulator.stores.postgres_server import postgres_stores
from tests.simulator.stores.sqlite import SqliteStore
from tests.simulator.world import World, run_world

parser = argparse.ArgumentParser("python -m tests.simulator", description=__doc__)
parser.add_argument("first", type=int, help="the first seed")
parser.add_argument("count", type=int, nargs="?", default=1, help="how many seeds to run")
parser.add_argument("--trace", action="store_true", help="print all that happens, with the log")
parser.add_argument("--postgres", action="store_true", help="run on a real PostgreSQL server")
parser.add_argument(
    "--focus",
    nargs="+",
    default=(),
    choices=[kind.__name__ for kind in features.ALL],
    metavar="FEATURE",
    help="give every seed these features, such as TwoHosts, and use them more often",
)
options = parser.parse_args()
if options.postgres and not find_programs():
    parser.error("--postgres needs PostgreSQL and psycopg to be installed")
focus = [kind for kind in features.ALL if kind.__name__ in options.focus]

seen, failed = Counter(), 0
with postgres_stores() if options.postgres else nullcontext(SqliteStore) as open_store:
    for seed in range(options.first, options.first + options.count):
        world, raised = World(seed, (), open_store, focus), []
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
