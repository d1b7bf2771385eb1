"""A host inside an asyncio program."""

from tarry.aio.opening import open_host

__all__ = ["open_host"]
