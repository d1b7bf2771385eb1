"""Telling who calls by the token in a request."""

from hashlib import blake2s

from tarry.messages.access import OWNER, Grant
from tarry.messages.config import Config
from tarry.messages.errors import ConfigError


def check_owner_token(config: Config, token: str) -> None:
    for name, each in config.tokens.items():
        if each.secret == token:
            raise ConfigError(
                f"tokens.{name}.secret is the host's own token, which has every right. Give it "
                "another secret, or start the host without that one in TARRY_TOKEN"
            )


class Tokens:
    """Finds a grant by the digest of its secret, so the time taken says nothing of any secret."""

    def __init__(self, config: Config, owner_token: str) -> None:
        grants = {owner_token: OWNER}
        grants |= {each.secret: each.grant(name) for name, each in config.tokens.items()}
        self._grants = {blake2s(secret.encode()).digest(): it for secret, it in grants.items()}

    def find(self, headers: dict[bytes, bytes]) -> Grant | None:
        """Where a request comes from counts for nothing: behind a proxy, all come from loopback."""
        given = headers.get(b"authorization", b"")
        if given[:7].lower() == b"bearer " and (grant := self._find(given[7:].strip())):
            return grant
        return self._find(headers.get(b"x-admin-token", b""))

    def _find(self, secret: bytes) -> Grant | None:
        return self._grants.get(blake2s(secret).digest()) if secret else None
