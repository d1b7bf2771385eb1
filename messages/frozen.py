"""`statically_frozen`, for values that never change and that are made for each write or step.

To mypy it is `attrs.frozen`, so the source cannot assign to a field. At run time it does without
that check, which makes a value four times as costly to build. Unless it has `eq=False`, such a
value cannot be hashed, and mypy does not know that. The classes that `tarry` exports stay
`attrs.frozen`, since no type checker has seen their users' code.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from attrs import frozen as statically_frozen
else:
    from attrs import define as statically_frozen

__all__ = ["statically_frozen"]
