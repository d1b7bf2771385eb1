"""How a sender proves that it knows the secret, and where it puts a delivery's id."""

import hmac
import re
from base64 import b64encode
from collections.abc import Mapping

from tarry.messages.config.triggers import WebhookConfig
from tarry.messages.errors import TarryError
from tarry.messages.text import clean

TOLERANCE_SECONDS = 5 * 60
PROOF_HEADERS = ("authorization", "x-hub-signature", "x-hub-signature-256", "webhook-signature")
_SECRET_HEADER = re.compile("authorization|cookie|signature|token|secret|password|api-?key")
# `X-Request-Id` is left out, because a proxy sets it anew for each attempt.
_ID_HEADERS = {
    "github": ("x-github-delivery",),
    "standard": ("webhook-id",),
    "bearer": ("idempotency-key", "webhook-id", "x-github-delivery", "x-delivery-id"),
}


class UnauthorizedError(TarryError):
    """The request does not prove that its sender knows the secret."""

    code = "unauthorized"


def _bytes(header: str) -> bytes:
    """Give back the bytes that the sender put in a header."""
    return header.encode("latin-1", "replace")


def _required_header(headers: Mapping[str, str], name: str) -> str:
    if not (value := headers.get(name.lower(), "").strip()):
        raise UnauthorizedError(f"The request has no {name} header.")
    return value


def check_headers(config: WebhookConfig, headers: Mapping[str, str], now: float) -> None:
    """Check all that can be checked without the body. The headers' names are in lower case."""
    if config.scheme == "github":
        _required_header(headers, "X-Hub-Signature-256")
    elif config.scheme == "bearer":
        kind, _, token = _required_header(headers, "Authorization").partition(" ")
        if kind.lower() != "bearer" or not hmac.compare_digest(_bytes(token.strip()), config.key):
            raise UnauthorizedError("The bearer token is not this webhook's secret.")
    else:
        _required_header(headers, "webhook-id")
        _required_header(headers, "webhook-signature")
        sent = _required_header(headers, "webhook-timestamp")
        if not re.fullmatch("[0-9]{1,12}", sent) or abs(now - int(sent)) > TOLERANCE_SECONDS:
            raise UnauthorizedError(
                "webhook-timestamp is not within 5 minutes of the host's clock."
            )


def check_signature(config: WebhookConfig, headers: Mapping[str, str], body: bytes) -> None:
    if config.scheme == "github":
        expected = b"sha256=" + hmac.digest(config.key, body, "sha256").hex().encode()
        given = [_required_header(headers, "X-Hub-Signature-256").lower()]
    elif config.scheme == "standard":
        signed = [
            _bytes(_required_header(headers, name)) for name in ("webhook-id", "webhook-timestamp")
        ]
        expected = b"v1," + b64encode(hmac.digest(config.key, b".".join([*signed, body]), "sha256"))
        # A sender that is rotating its keys gives a signature for each.
        given = _required_header(headers, "webhook-signature").split()
    else:
        return
    if not any(hmac.compare_digest(_bytes(signature), expected) for signature in given):
        raise UnauthorizedError("The signature does not match the body and this webhook's secret.")


def without_secrets(config: WebhookConfig, headers: Mapping[str, str]) -> dict[str, str]:
    """Keep the headers that may be stored. A sender or a proxy may put a secret in any header."""
    secret = config.secret.strip()
    return {
        clean(name): clean(value)
        for name, value in headers.items()
        if not _SECRET_HEADER.search(name) and f" {secret} " not in f" {value} "
    }


def delivery_id(config: WebhookConfig, headers: Mapping[str, str]) -> str | None:
    return next(filter(None, map(headers.get, _ID_HEADERS[config.scheme])), None)
