"""Tarry: a durable host process for always-on LLM agents.

Names load on first use, so that a command such as `tarry status` starts quickly.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tarry.api.exports import *  # noqa: F403
else:  # A type checker that saw `__getattr__` would accept any name, even a misspelt one.
    # Any other name in lower case may be a submodule, which must not load all the rest.
    _LOWER_CASE_NAMES = (
        "__all__",
        "background",
        "idempotent",
        "load_config",
        "on_asyncio",
        "open_host",
    )

    def __getattr__(name: str) -> object:
        if name[:1].isupper() or name in _LOWER_CASE_NAMES:
            with _import_module("tarry.api.collector").fewer_collections():
                exports = vars(_import_module("tarry.api.exports"))
            if name in exports:
                return globals().setdefault(name, exports[name])
        raise AttributeError(f"module 'tarry' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__getattr__("__all__")})
