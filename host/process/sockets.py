"""Where the listening sockets come from: the config, systemd, or the process before this one."""

import errno
import os
import socket
from contextlib import suppress

from tarry.http.port import Port
from tarry.messages.config import Config, split_listen
from tarry.messages.errors import BootError, ConfigError
from tarry.store.folder import Folder

_WAITING_CONNECTIONS = 4_096  # The kernel keeps this many new connections waiting during a restart.
_FIRST_SYSTEMD_DESCRIPTOR = 3


def adopt(descriptor: int) -> socket.socket:
    """Take an inherited socket, and keep it from the servers that this process starts."""
    os.set_inheritable(descriptor, False)
    return socket.socket(fileno=descriptor)


def open_ports(config: Config, inherited: dict[str, Port]) -> dict[str, Port]:
    """The ports by their config keys, `listen` and perhaps `hooks_listen`."""
    ports = inherited or _from_systemd()
    for key in ("listen", "hooks_listen"):
        if key not in ports and (address := getattr(config.host, key)):
            ports[key] = Port(_bind(config, key, address))
    return ports


def _from_systemd() -> dict[str, Port]:
    """The first socket of the unit stands for `listen`, and a second for `hooks_listen`."""
    pid, count = os.environ.pop("LISTEN_PID", ""), os.environ.pop("LISTEN_FDS", "")
    os.environ.pop("LISTEN_FDNAMES", None)
    if pid != str(os.getpid()) or not count.isdecimal():
        return {}
    sockets = [adopt(_FIRST_SYSTEMD_DESCRIPTOR + n) for n in range(int(count))]
    if len(sockets) > 2 or any(s.family not in (socket.AF_INET, socket.AF_INET6) for s in sockets):
        raise ConfigError("The socket unit must have one TCP port, and at most one more for hooks.")
    return dict(zip(("listen", "hooks_listen"), map(Port, sockets), strict=False))


def _bind(config: Config, key: str, address: str) -> socket.socket:
    host, port = split_listen(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_WAITING_CONNECTIONS)
    except (OSError, TypeError) as error:  # A name that cannot be encoded raises TypeError.
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        if getattr(error, "errno", None) == errno.EADDRINUSE and config.data_dir.is_dir():
            # If a host on this folder has the port, this raises an error that names that host.
            with Folder(config.data_dir).locked():
                pass
        raise BootError(f"Cannot listen on {address}: {cause}. Change host.{key}.") from None


def notify_systemd(address: str | None, state: str) -> None:
    """Tell systemd, if it is listening at `address`, how the service stands."""
    if address:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client, suppress(OSError):
            client.setblocking(False)
            client.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)
