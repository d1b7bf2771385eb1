"""Where the HTTP server listens."""

import socket

import attrs


@attrs.frozen
class Port:
    """A listening socket, which outlives the process when the host restarts in place."""

    listener: socket.socket
    connections: list[socket.socket] = attrs.Factory(list)  # These await their next request.

    @property
    def url(self) -> str:
        host, port = self.listener.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def close(self) -> None:
        for each in (self.listener, *self.connections):
            each.close()
