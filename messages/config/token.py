"""The table `[tokens.NAME]`, and the checks of its keys."""

from collections.abc import Sequence

import attrs

from tarry.messages.access import Grant, Right, check_globs
from tarry.messages.config.type_check import check_types
from tarry.messages.errors import ConfigError

LEAST_SECRET_CHARS = 16


@attrs.frozen(kw_only=True, field_transformer=check_types)
class TokenConfig:
    """A secret with which a program or a person calls the host, and what it may do there."""

    secret: str = attrs.field(repr=False)
    may: Sequence[Right]
    agents: Sequence[str] = ("*",)  # These are globs on addresses.
    # An address that has read this token's writes runs only these tools without approval.
    trusted_tools: Sequence[str] | None = None

    def __attrs_post_init__(self) -> None:
        secret = self.secret
        if len(secret) < LEAST_SECRET_CHARS:
            raise ConfigError(
                f"secret is too short: it must have at least {LEAST_SECRET_CHARS} characters. "
                "`openssl rand -hex 24` makes one"
            )
        if not (secret.isascii() and secret.isprintable()) or secret != secret.strip():
            raise ConfigError(
                "secret must be one line of ASCII with no space at its ends, since it goes in a "
                "header"
            )
        check_globs(self.agents)

    def grant(self, name: str) -> Grant:
        return Grant.of(name, f"token:{name}", self.may, self.agents)
