"""A worker's main thread: it imports the tools, and then hands each request to a call."""

import faulthandler
import mmap
import os
import socket
import threading
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from tarry.messages.errors import ConfigError
from tarry.store.forks import disown
from tarry.tools.functions import Function, inspect_function, load_function
from tarry.tools.workers import children, prints, protocol, threads
from tarry.tools.workers.calls import Calls
from tarry.tools.workers.protocol import Call, Load, Loaded, LoadedTool, Request, Stop

_READ_BYTES = 1 << 16


class HostConnection:
    """Owns the socket to the host. One thread reads from it, and any may send."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._unsent: deque[bytes] = deque()
        self._sending = threading.Lock()

    def requests(self) -> Iterator[Request]:
        reader = protocol.FrameReader(protocol.REQUESTS)
        while data := self._socket.recv(_READ_BYTES):
            yield from reader.feed(data)

    def send(self, answer: protocol.Answer) -> None:
        """If another thread is sending, leave the answer to it. Answers then share system calls."""
        unsent = self._unsent
        unsent.append(protocol.frame(answer))
        while unsent and self._sending.acquire(blocking=False):
            try:
                self._socket.sendall(b"".join([unsent.popleft() for _ in range(len(unsent))]))
            except OSError:  # The host has gone, or this is a fork that has returned from its tool.
                os._exit(0)
            finally:
                self._sending.release()


def serve(socket_descriptor: int, flags_descriptor: int) -> None:
    """Return when the host closes the socket."""
    faulthandler.enable(all_threads=False)  # After a crash, the log shows where it happened.
    host = HostConnection(socket_descriptor)
    os.register_at_fork(after_in_child=lambda: disown([socket_descriptor]))
    stop_flags = mmap.mmap(flags_descriptor, protocol.SLOTS)
    os.close(flags_descriptor)
    prints.mark_output()
    children.mark_subprocesses()
    threads.follow_thread_pools()
    functions: dict[str, Function] = {}
    calls = Calls(stop_flags, host.send)
    for request in host.requests():
        match request:
            case Call():
                calls.start(request, functions[request.reference])
            case Stop():
                calls.stop(request.slot)
            case Load():
                try:
                    functions = _load(request)
                    host.send(_describe(functions, finds_doubts=request.finds_doubts))
                except ConfigError as error:
                    host.send(Loaded(problem=str(error)))


def _load(request: Load) -> dict[str, Function]:
    if request.version != protocol.VERSION:
        raise ConfigError("Tarry has been upgraded under the running host. Run `tarry restart`")
    return {
        reference: inspect_function(load_function(reference, Path(request.folder)))
        for reference in request.references
    }


def _describe(functions: dict[str, Function], *, finds_doubts: bool) -> Loaded:
    return Loaded(
        {
            reference: LoadedTool(
                it.spec, it.idempotent, it.find_doubts() if finds_doubts else (), it.is_background
            )
            for reference, it in functions.items()
        }
    )
