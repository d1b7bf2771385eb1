"""A worker as a real process: starting it, its socket, its output, and its end."""

import logging
import mmap
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from subprocess import PIPE, STDOUT

import trio

from tarry.actors.mailbox import Signal
from tarry.actors.ports import WorkerProcess
from tarry.store.forks import close_private, private_pipe
from tarry.tools.workers import protocol
from tarry.tools.workers.keeper import SIGNAL_STATUS
from tarry.tools.workers.output import OutputLog

logger = logging.getLogger("tarry.tools")

# The first argument is the module's name, which is there only to be seen in `ps`. The worker finds
# Tarry and the tools on the same path as the host would.
_START = (
    "import sys; _, _, socket, flags, *sys.path = sys.argv; del sys.argv[1:]; "
    "from tarry.tools.workers.keeper import main; main(int(socket), int(flags))"
)
_READ_BYTES = 1 << 16
_EXIT_SECONDS = 1.0  # A worker with no calls has this long to run its exit handlers.
_KILL_SECONDS = 2.0  # Its keeper has this long to end the worker's descendants.


class _Process:
    """Owns the host's end of a worker's socket, and the bytes that wait to go into it."""

    def __init__(self, keeper: trio.Process, connection: socket.socket, flags: mmap.mmap) -> None:
        self.stop_flags = flags
        self._keeper = keeper
        self._socket = connection
        self._unsent = bytearray()
        self._has_unsent = Signal()

    def send(self, data: bytes, *, at_once: bool) -> None:
        self._unsent += data
        if at_once:
            self._send_what_fits()
        if self._unsent:
            self._has_unsent.notify()

    async def receive(self) -> bytes:
        await trio.lowlevel.wait_readable(self._socket)
        try:
            return self._socket.recv(_READ_BYTES)
        except ConnectionError:
            return b""

    async def finish(self) -> str:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        with trio.move_on_after(_EXIT_SECONDS):
            status = await self._keeper.wait()
            number = -status if status < 0 else status - SIGNAL_STATUS
            if number in signal.valid_signals() and number < signal.SIGRTMIN:
                return f"was ended by {signal.Signals(number).name}"
            return f"exited with status {status}"
        return "closed its connection to the host"

    async def keep_sending(self) -> None:
        """Send what has gathered while the loop ran its other tasks, in one system call."""
        while True:
            await self._has_unsent.wait()
            while not self._send_what_fits():
                await trio.lowlevel.wait_writable(self._socket)

    async def watch_exit(self) -> None:
        """End `receive`, even if a fork that was made in C has kept the worker's socket open."""
        await self._keeper.wait()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)

    def _send_what_fits(self) -> bool:
        """Returns whether all has been sent."""
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # The worker has died, and `receive` will tell.
            self._unsent.clear()
        return not self._unsent


@asynccontextmanager
async def open_worker(module: str, mask: Callable[[str], str]) -> AsyncIterator[WorkerProcess]:
    """Run a worker for the length of the block. Raises `OSError` if it cannot be started."""
    with ExitStack() as ours:
        with ExitStack() as theirs:
            connection, their_socket = socket.socketpair()
            ours.enter_context(connection).setblocking(False)
            theirs.enter_context(their_socket)
            their_flags = os.memfd_create("tarry-stop-flags")
            theirs.callback(os.close, their_flags)
            os.ftruncate(their_flags, protocol.SLOTS)
            flags = mmap.mmap(their_flags, protocol.SLOTS)
            their_lifeline, lifeline = private_pipe()
            theirs.callback(os.close, their_lifeline)
            cut_lifeline = ours.enter_context(ExitStack())
            cut_lifeline.callback(close_private, lifeline)
            passed = their_socket.fileno(), their_flags
            keeper = await trio.lowlevel.open_process(
                [sys.executable, "-c", _START, module, *map(str, (*passed, *sys.path))],
                stdin=their_lifeline,
                stdout=PIPE,
                stderr=STDOUT,
                pass_fds=passed,
                start_new_session=True,  # Ctrl-C at the host's terminal is for the host alone.
            )
        assert keeper.stdout
        process, output = _Process(keeper, connection, flags), OutputLog(module, mask)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(process.keep_sending)
                nursery.start_soon(process.watch_exit)
                nursery.start_soon(output.copy_from, keeper.stdout)
                yield process
                nursery.cancel_scope.cancel()
        finally:
            cut_lifeline.close()
            with trio.move_on_after(_KILL_SECONDS, shield=True):
                await output.copy_from(keeper.stdout)
                await keeper.wait()
            output.close()
            with suppress(ProcessLookupError, PermissionError):  # The keeper may have been killed.
                os.killpg(keeper.pid, signal.SIGKILL)
            with trio.move_on_after(_KILL_SECONDS, shield=True):
                await keeper.stdout.aclose()
                await keeper.wait()
