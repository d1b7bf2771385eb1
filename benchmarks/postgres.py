"""Tarry beside LangGraph and DBOS on one PostgreSQL server, which this starts on loopback.

With `--hosts`, it runs only the rows that set three hosts against one.
"""

import statistics
import sys

from benchmarks.cluster import microseconds_a_turn
from benchmarks.peers import rate
from benchmarks.report import Figure, show
from benchmarks.running import ROUNDS, compare
from tests.postgres import find_programs, running_server


def three_hosts(server, rounds):
    """Three hosts on one database against one host, with 64 agents on each.

    Processes that crowd a machine take more CPU time for the same work. Three hosts that share no
    database show how much of the difference that explains.
    """

    def run():
        new = server.new_database
        layouts = [[new()] * 3, [new()], [new(), new(), new()]]
        return [microseconds_a_turn(server, urls) for urls in layouts]

    together, one, apart = map(statistics.median, zip(*[run() for _ in range(rounds)], strict=True))
    work = "CPU a turn with 3 hosts, database included"
    yield Figure(work, together, "µs", one, "1 host", "at most 1.3×")
    yield Figure(work, together, "µs", apart, "3 hosts at once, each with its own database")


def measure_hosts():
    with running_server() as server:
        yield from three_hosts(server, rounds=1)


def measure():
    if not find_programs():
        return
    with running_server() as server:
        for work, workload, senders, operations, target in [
            ("Writes, 64 senders", "write", 64, 1_280, "3×"),
            ("Turns with a tool call, 64 agents", "turn", 64, 256, "3×"),
            ("Writes, 1 sender", "write", 1, 400, ""),
            ("Turns with a tool call, 1 agent", "turn", 1, 60, ""),
        ]:

            def run(subject, load=(workload, senders, operations)):
                return rate(*load, longer=4, postgres=server.new_database())(subject)

            yield compare(work, "/s", target, run, peers=["langgraph", "dbos"])
        yield from three_hosts(server, ROUNDS)


if __name__ == "__main__":
    show(__doc__.splitlines()[0], measure_hosts() if "--hosts" in sys.argv else measure())
