"""Tarry: a durable host process for always-on LLM agents.

Names load on first use, so that a command such as `tarry status` starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tarry.api.exports import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name[:1].isupper() or name in (
        "__all__",
        "idempotent",
        "load_config",
        "on_asyncio",
        "open_host",
    ):
        return getattr(import_module("tarry.api.exports"), name)
    raise AttributeError(f"module 'tarry' has no attribute {name!r}")
