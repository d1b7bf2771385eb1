"""A client for a running host, with the methods of `Host`.

`host` has the methods, and `blocking` offers them to plain code. `connection` makes requests and
decides which are tried again, `feeds` reads server-sent events, and `wire` has the JSON forms.
"""

from tarry.remote.blocking import BlockingHost, connect_sync
from tarry.remote.errors import HostUnreachableError, OutcomeUnknownError
from tarry.remote.host import RemoteHost, connect

__all__ = [
    "BlockingHost",
    "HostUnreachableError",
    "OutcomeUnknownError",
    "RemoteHost",
    "connect",
    "connect_sync",
]
