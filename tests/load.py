"""Senders that keep real hosts busy, and the check that nothing they were promised is amiss."""

import http.client
import itertools
import json
import threading
import time
from collections import Counter, defaultdict

from tests.processes import wait_until

AGENT = '[agents.a]\nmodel = "offline"\ntools = ["marking:mark"]\ncontext_tokens = 10_000_000\n'
_TOOL = """
import psutil
import trio

HOST = psutil.Process().parent().ppid()  # A worker's parent is its keeper.

async def mark(token: str, seconds: float = 0.005) -> str:
    with open({path!r}, "a") as marks:
        marks.write(f"{{token}} {{HOST}}\\n")
    await trio.sleep(seconds)
    return token
"""


def install_tool(folder, marks):
    """The tool `mark` adds a line to the file `marks` each time that it starts."""
    folder.mkdir(parents=True, exist_ok=True)
    marks.touch()
    (folder / "marking.py").write_text(_TOOL.format(path=str(marks)))


def mark_command(token, seconds=0.005):
    return f"/tool mark {json.dumps({'token': token, 'seconds': seconds})}"


def marked(marks):
    return Counter(line.split()[0] for line in marks.read_text().splitlines())


class Load:
    """One sender for each host given. It sends each write until that is acknowledged."""

    def __init__(self, hosts, addresses=("a", "a:1", "a:2"), pause=0.0, most=200_000):
        self.acknowledged = defaultdict(list)  # (address, sender) to ids, in order.
        self.statuses = Counter()
        self._addresses = addresses
        self._pause = pause
        self._most = most
        self._stopping = False
        self._threads = [
            threading.Thread(target=self._send, args=(number, host), daemon=True)
            for number, host in enumerate(hosts)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *error):
        self._stopping = True
        for thread in self._threads:
            thread.join(60)

    def wait_for(self, count, status=202):
        goal = self.statuses[status] + count
        wait_until(lambda: self.statuses[status] >= goal)

    def _send(self, sender, host):
        for number, address in zip(range(self._most), itertools.cycle(self._addresses)):
            write_id = f"{sender}-{number}"
            text = mark_command(write_id) if number % 5 == 0 else write_id
            while not self._stopping:
                try:
                    status = host.send(address, text, id=write_id).status
                except (OSError, http.client.HTTPException, ValueError):
                    status = None
                self.statuses[status] += 1
                time.sleep(self._pause if status == 202 else 0.02)
                if status == 202:
                    self.acknowledged[address, sender].append(write_id)
                    break

    def check(self, host, marks):
        """Once all work has finished: every write landed once and in order, no tool ran twice."""
        assert set(self.statuses) <= {202, 503, None}
        for (address, _), ids in self.acknowledged.items():
            wait_until(lambda a=address, last=ids[-1]: "ending" in host.receipt(a, last), 60)
        for address in self._addresses:
            landed = [entry["writeId"] for entry in host.history(address) if "writeId" in entry]
            assert len(landed) == len(set(landed))
            for (its_address, sender), ids in self.acknowledged.items():
                if its_address == address:
                    own = [each for each in landed if each.startswith(f"{sender}-")]
                    assert own[: len(ids)] == ids
        assert max(marked(marks).values()) == 1
        audit = host.tarry("audit")
        assert audit.returncode == 0, audit.stdout
