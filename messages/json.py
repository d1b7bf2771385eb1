"""Plain JSON values to bytes or text, and back. All JSON in Tarry goes through this module.

`dumps` and `loads` are orjson's. They are fast and strict, and `dumps` gives compact UTF-8 bytes.
Use them for what is stored and for values that `text.clean_json` has cleaned.

`lenient_dumps` and `lenient_loads` are the standard library's. They also take lone surrogates,
NaN and integers past 64 bits, so use them for what a peer sent. `lenient_dumps` gives text with
a space after each comma and colon, so use it for what people read, too. Its text is ASCII unless
it is given `ensure_ascii=False`, and it takes `indent`.

Importing orjson would slow `tarry status` by a tenth, so orjson loads when it is first used.
For that to work, write `from tarry.messages import json`. `codec` adds Tarry's own types.
"""

from json import detect_encoding
from json import dumps as lenient_dumps
from json import loads as lenient_loads
from typing import TYPE_CHECKING

__all__ = [
    "JSONDecodeError",
    "detect_encoding",
    "dumps",
    "lenient_dumps",
    "lenient_loads",
    "loads",
    "to_sorted_text",
    "to_text",
]

if TYPE_CHECKING:
    from orjson import JSONDecodeError, dumps, loads
else:

    def __getattr__(name: str) -> object:
        """Bind one of orjson's names in this module, so that later uses reach it directly."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import orjson

        return globals().setdefault(name, getattr(orjson, name))


def to_text(value: object) -> str:
    """`dumps` as text. A hot path saves this call by writing `dumps(value).decode()`."""
    import orjson

    return orjson.dumps(value).decode()


def to_sorted_text(value: object) -> str:
    """`to_text` with sorted keys, so that equal values give equal text."""
    import orjson

    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
