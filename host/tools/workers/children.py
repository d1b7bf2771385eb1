"""Finding and ending the processes that one call has started, and not those of other calls.

Two signs show that a process is a call's. What `subprocess` starts gets the call's id in its
environment, which its own children inherit even if they become daemons. What is started in any
other way, as by `os.system` or `multiprocessing`, is known to Linux as a child of the call's
thread.
"""

import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Container
from contextlib import suppress
from functools import wraps
from itertools import chain
from pathlib import Path
from typing import Any

import psutil

from tarry.tools.workers.prints import CALL_ID

CALL_VARIABLE = "TARRY_CALL_ID"
_TERM_SECONDS = 1.0  # A process has this long between SIGTERM and SIGKILL.
_TICK_SECONDS = 0.02  # Linux rounds down the time at which a process began, by less than this.
_ARGUMENTS_BEFORE_ENV = 10

# Each is a stopped call's id and its unmarked children, which wait for the next search.
_to_end: deque[tuple[str, list[psutil.Process]]] = deque()
_searching = threading.Lock()


def mark_subprocesses() -> None:
    """Wrap `Popen`, through which `subprocess`, trio and asyncio all start their processes."""
    start = subprocess.Popen.__init__

    @wraps(start)
    def start_marked(popen: Any, /, *arguments: Any, **options: Any) -> None:
        if (call_id := CALL_ID.get()) and len(arguments) <= _ARGUMENTS_BEFORE_ENV:
            given = options.get("env")
            options["env"] = {**(os.environ if given is None else given), CALL_VARIABLE: call_id}
        start(popen, *arguments, **options)

    subprocess.Popen.__init__ = start_marked  # type: ignore[assignment, method-assign]


def seconds_since_boot() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def of_thread(thread_id: int, since: float) -> list[psutil.Process]:
    """The children that a thread has started since a time that `seconds_since_boot` gave."""
    found = []
    with suppress(OSError):
        for pid in Path(f"/proc/self/task/{thread_id}/children").read_text().split():
            with suppress(psutil.Error):
                child = psutil.Process(int(pid))
                began = child.create_time() - psutil.boot_time()
                if began > since - _TICK_SECONDS and not _call_of(child):
                    found.append(child)
    return found


def end_all(call_id: str, unmarked: list[psutil.Process]) -> None:
    """Ask a call's processes to end, and then kill them, with any that they started meanwhile.

    A search reads all the machine's processes, and an abandon may stop hundreds of calls at once.
    So the thread that searches next takes all the calls that are waiting.
    """
    _to_end.append((call_id, unmarked))
    with _searching:
        calls = dict(_to_end.popleft() for _ in range(len(_to_end)))
        if not calls:
            return
        asked = _with_descendants([*chain(*calls.values()), *_marked(calls)])
    for process in asked:
        with suppress(psutil.Error):
            process.terminate()
    time.sleep(_TERM_SECONDS)
    for process in _with_descendants([*asked, *_marked(calls)]):
        with suppress(psutil.Error):
            process.kill()


def _marked(call_ids: Container[str | None]) -> list[psutil.Process]:
    keeper = psutil.Process(os.getppid())
    return [each for each in keeper.children(recursive=True) if _call_of(each) in call_ids]


def _call_of(process: psutil.Process) -> str | None:
    with suppress(psutil.Error):
        return process.environ().get(CALL_VARIABLE)
    return None


def _with_descendants(processes: list[psutil.Process]) -> set[psutil.Process]:
    found = set(processes)
    for process in processes:
        with suppress(psutil.Error):
            found.update(process.children(recursive=True))
    return found
