"""Keeping the host's ports from the children that its tools fork.

A child that outlived the host would keep the next one from listening, and would hold open the
connections that the host has closed.
"""

import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tarry.messages.config import HostConfig, split_listen
from tarry.store.forks import disown

_ports: list[int] = []  # These are the ports of every host that is open in this process.


@contextmanager
def ports_kept_from_children(config: HostConfig) -> Iterator[None]:
    """Within the block, a forked child has no socket on the ports that the config names."""
    named = [split_listen(each)[1] for each in (config.listen, config.hooks_listen) if each]
    ports = [port for port in named if port]  # With port 0, the next host picks another.
    _ports.extend(ports)
    try:
        yield
    finally:
        for port in ports:
            _ports.remove(port)


def _local_port(descriptor: int) -> int | None:
    with suppress(OSError):  # The descriptor through which they were listed is closed by now.
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            # Without this flag, a default timeout would make the parent's socket non-blocking too.
            view = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=descriptor)
            try:
                if view.family in (socket.AF_INET, socket.AF_INET6):
                    return int(view.getsockname()[1])
            finally:
                view.detach()
    return None


def _after_fork_in_child() -> None:
    if _ports:
        with suppress(OSError):
            descriptors = map(int, os.listdir("/dev/fd"))
            disown([each for each in descriptors if _local_port(each) in _ports])


os.register_at_fork(after_in_child=_after_fork_in_child)
