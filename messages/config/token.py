"""The table `[tokens.NAME]`, and the checks of its keys."""

from collections.abc import Sequence

import attrs

from tarry.messages.access import Right
from tarry.messages.config.type_check import check_types


@attrs.frozen(kw_only=True, field_transformer=check_types)
class TokenConfig:
    """A secret with which a program or a person calls the host, and what it may do there."""

    secret: str = attrs.field(repr=False)
    may: Sequence[Right]
    agents: Sequence[str] = ("*",)  # These are globs on addresses.
    # An address that has read this token's writes runs only these tools without approval.
    trusted_tools: Sequence[str] | None = None
