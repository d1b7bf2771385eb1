"""The small process between a host and each worker, which sees to it that nothing is left behind.

A worker cannot be trusted to end itself, since a tool may hold its GIL. So the host starts a
keeper, which forks the worker and runs no tool. The keeper's standard input is a pipe from the
host. However the host ends, that pipe closes, and the keeper kills the worker. However the worker
ends, the keeper kills every process that is descended from it.
"""

import ctypes
import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_NICENESS = 5
_OOM_SCORE = 500
SIGNAL_STATUS = 128  # The keeper exits with this plus the number of a signal that ended its worker.


def main(socket_descriptor: int, flags_descriptor: int) -> None:
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Orphans come to the keeper, and so stay within its reach.
    if worker := os.fork():
        os.close(socket_descriptor)
        _keep(worker)
    prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    # When the machine is short of CPU or memory, the kernel is to favour the host.
    with suppress(OSError):
        os.nice(_NICENESS)
        Path("/proc/self/oom_score_adj").write_text(str(_OOM_SCORE))

    from tarry.tools.workers.main import serve

    serve(socket_descriptor, flags_descriptor)


def _keep(worker: int) -> NoReturn:
    def kill_worker(*_: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(worker, signal.SIGKILL)

    def wait_for_host_to_leave() -> None:
        os.read(sys.stdin.fileno(), 1)
        kill_worker()

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, kill_worker)
    threading.Thread(target=wait_for_host_to_leave, daemon=True).start()
    import psutil

    ended = 0
    while ended != worker:
        ended, status = os.wait()
    with suppress(ChildProcessError):  # It is raised once no child is left.
        while True:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    process.kill()
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    code = os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else SIGNAL_STATUS - code)
