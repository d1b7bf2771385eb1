"""The Python API: opening a host, and all that can be asked of one.

`opening` has `open_host`. It builds the actors with `wiring`, and gives the `Host` of `host` to its
caller. `commands` offers that host's methods to HTTP, the WebSocket, the CLI and the console.
"""
