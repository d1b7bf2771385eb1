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
# Not `X-Request-Id`, which a proxy sets anew for each attempt.
_ID_HEADERS = {
    "github": ("x-github-delivery",),
    "standard": ("webhook-id",),
    "bearer": ("idempotency-key", "webhook-id", "x-github-delivery", "x-delivery-id"),
}


class UnauthorizedError(TarryError):
    code = "unauthorized"


def _bytes(header: str) -> bytes:
    return header.encode("latin-1", "replace")  # As it was on the wire.


def _header(headers: Mapping[str, str], name: str) -> str:
    if not (value := headers.get(name.lower(), "").strip()):
        raise UnauthorizedError(f"The request has no {name} header.")
    return value


def check_headers(config: WebhookConfig, headers: Mapping[str, str], now: float) -> None:
    """All that can be checked before the body is read. The headers' names are in lower case."""
    if config.scheme == "github":
        _header(headers, "X-Hub-Signature-256")
    elif config.scheme == "bearer":
        kind, _, token = _header(headers, "Authorization").partition(" ")
        if kind.lower() != "bearer" or not hmac.compare_digest(_bytes(token.strip()), config.key):
            raise UnauthorizedError("The bearer token is not this webhook's secret.")
    else:
        _header(headers, "webhook-id")
        _header(headers, "webhook-signature")
        sent = _header(headers, "webhook-timestamp")
        if not re.fullmatch("[0-9]{1,12}", sent) or abs(now - int(sent)) > TOLERANCE_SECONDS:
            raise UnauthorizedError(
                "webhook-timestamp is not within 5 minutes of the host's clock."
            )


def check_signature(config: WebhookConfig, headers: Mapping[str, str], body: bytes) -> None:
    if config.scheme == "github":
        right = b"sha256=" + hmac.digest(config.key, body, "sha256").hex().encode()
        given = [_header(headers, "X-Hub-Signature-256").lower()]
    elif config.scheme == "standard":
        signed = [_bytes(_header(headers, name)) for name in ("webhook-id", "webhook-timestamp")]
        right = b"v1," + b64encode(hmac.digest(config.key, b".".join([*signed, body]), "sha256"))
        given = _header(headers, "webhook-signature").split()  # Several, while keys are rotated.
    else:
        return
    if not any(hmac.compare_digest(_bytes(signature), right) for signature in given):
        raise UnauthorizedError("The signature does not match the body and this webhook's secret.")


def without_secrets(config: WebhookConfig, headers: Mapping[str, str]) -> dict[str, str]:
    """The headers that may be stored. Senders and proxies add proofs under names of their own."""
    secret = config.secret.strip()
    return {
        clean(name): clean(value)
        for name, value in headers.items()
        if not _SECRET_HEADER.search(name) and f" {secret} " not in f" {value} "
    }


def delivery_id(config: WebhookConfig, headers: Mapping[str, str]) -> str | None:
    return next(filter(None, map(headers.get, _ID_HEADERS[config.scheme])), None)
