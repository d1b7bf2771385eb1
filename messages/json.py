"""Plain JSON values to bytes and back. All JSON in Tarry goes through this module.

It imports nothing heavy, so that the command line starts quickly. `codec` adds Tarry's own types.
"""

from orjson import JSONDecodeError, JSONEncodeError, dumps, loads

__all__ = ["JSONDecodeError", "JSONEncodeError", "dumps", "loads", "to_text"]


def to_text(value: object) -> str:
    return dumps(value).decode()
