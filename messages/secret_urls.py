"""Keeps the URLs that the host calls out of the log, since a URL may have a secret in it.

The libraries log each request's URL, into whatever log the program around the host keeps. Their
lines about that program's own requests are left alone.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOGGERS_THAT_QUOTE_URLS = ("httpx2", "mcp.client.streamable_http")
_is_hiding = ContextVar("is_hiding", default=False)


def _may_be_logged(record: logging.LogRecord) -> bool:
    return record.levelno > logging.INFO or not _is_hiding.get()


@contextmanager
def urls_unlogged() -> Iterator[None]:
    """Drop the libraries' routine lines within this block, and in the tasks that it starts."""
    for name in _LOGGERS_THAT_QUOTE_URLS:
        logging.getLogger(name).addFilter(_may_be_logged)  # A logger keeps only one copy of it.
    token = _is_hiding.set(True)
    try:
        yield
    finally:
        _is_hiding.reset(token)
