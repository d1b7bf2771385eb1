"""How a sender proves that it knows the secret, and where it puts a delivery's id."""

import hmac
import re
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, assert_never

from tarry.messages.config.triggers import WebhookConfig
from tarry.messages.errors import TarryError
from tarry.messages.text import clean

TOLERANCE_SECONDS = 5 * 60
_COMMON_PROOFS = ("authorization", "x-hub-signature", "x-hub-signature-256", "webhook-signature")
# Templates do not see these headers.
PROOF_HEADERS = {
    "github": _COMMON_PROOFS,
    "standard": (*_COMMON_PROOFS, "svix-signature"),
    "bearer": _COMMON_PROOFS,
    "gitlab": (*_COMMON_PROOFS, "x-gitlab-token"),
    "stripe": (*_COMMON_PROOFS, "stripe-signature"),
}
_SECRET_HEADER = re.compile("authorization|cookie|signature|token|secret|password|api-?key")
# `X-Request-Id` is left out, because a proxy sets it anew for each attempt.
_ID_HEADERS = {
    "github": ("x-github-delivery",),
    "standard": ("webhook-id", "svix-id"),
    "bearer": ("idempotency-key", "webhook-id", "x-github-delivery", "x-delivery-id"),
    # `X-Gitlab-Event-UUID` is left out, because an event shares it with those that it sets off.
    "gitlab": ("idempotency-key", "webhook-id"),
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


def _standard_headers(headers: Mapping[str, str]) -> tuple[str, str, str]:
    """Give the id, timestamp and signatures, under Svix's names or those of Standard Webhooks.

    The id picks the names for all three, so the id that marks a repeat is the one that is signed.
    """
    prefix = "svix" if not headers.get("webhook-id") and "svix-id" in headers else "webhook"
    return (
        _required_header(headers, f"{prefix}-id"),
        _required_header(headers, f"{prefix}-timestamp"),
        _required_header(headers, f"{prefix}-signature"),
    )


def _stripe_header(headers: Mapping[str, str]) -> tuple[str, list[str]]:
    """Give the timestamp and the signatures in a header such as `t=1492774577,v1=5257…`."""
    fields: dict[str, list[str]] = {}
    for field in _required_header(headers, "Stripe-Signature").split(","):
        name, _, value = field.strip().partition("=")
        fields.setdefault(name, []).append(value)
    if "t" not in fields or "v1" not in fields:
        raise UnauthorizedError("Stripe-Signature must have a timestamp (t) and a signature (v1).")
    return fields["t"][0], fields["v1"]


def _check_age(sent: str, now: float) -> None:
    if not re.fullmatch("[0-9]{1,12}", sent) or abs(now - int(sent)) > TOLERANCE_SECONDS:
        raise UnauthorizedError("The timestamp is not within 5 minutes of the host's clock.")


def check_headers(config: WebhookConfig, headers: Mapping[str, str], now: float) -> None:
    """Check all that can be checked without the body. The headers' names are in lower case."""
    match config.scheme:
        case "github":
            _required_header(headers, "X-Hub-Signature-256")
        case "bearer":
            kind, _, token = _required_header(headers, "Authorization").partition(" ")
            if kind.lower() != "bearer" or not _is_secret(config, token.strip()):
                raise UnauthorizedError("The bearer token is not this webhook's secret.")
        case "gitlab":
            if not _is_secret(config, _required_header(headers, "X-Gitlab-Token")):
                raise UnauthorizedError("X-Gitlab-Token is not this webhook's secret.")
        case "standard":
            _, sent, _ = _standard_headers(headers)
            _check_age(sent, now)
        case "stripe":
            sent, _ = _stripe_header(headers)
            _check_age(sent, now)
        case _:
            assert_never(config.scheme)


def _is_secret(config: WebhookConfig, token: str) -> bool:
    return hmac.compare_digest(_bytes(token), config.key)


def is_signed(config: WebhookConfig, headers: Mapping[str, str], body: bytes) -> bool:
    """Say whether `body` is what the sender signed. A scheme with a token takes any body.

    A sender that is rotating its keys gives a signature for each, and one match is enough.
    """

    def sign(*parts: bytes) -> bytes:
        return hmac.digest(config.key, b".".join(parts), "sha256")

    match config.scheme:
        case "bearer" | "gitlab":
            return True
        case "github":
            expected = b"sha256=" + sign(body).hex().encode()
            given = [_required_header(headers, "X-Hub-Signature-256").lower()]
        case "standard":
            id, sent, signatures = _standard_headers(headers)
            expected = b"v1," + b64encode(sign(_bytes(id), _bytes(sent), body))
            given = signatures.split()
        case "stripe":
            sent, given = _stripe_header(headers)
            expected = sign(_bytes(sent), body).hex().encode()
        case _:
            assert_never(config.scheme)
    return any(hmac.compare_digest(_bytes(signature), expected) for signature in given)


def check_signature(config: WebhookConfig, headers: Mapping[str, str], body: bytes) -> None:
    if not is_signed(config, headers, body):
        raise UnauthorizedError("The signature does not match the body and this webhook's secret.")


def without_secrets(config: WebhookConfig, headers: Mapping[str, str]) -> dict[str, str]:
    """Keep the headers that may be stored. A sender or a proxy may put a secret in any header."""
    secret = config.secret.strip()
    return {
        clean(name): clean(value)
        for name, value in headers.items()
        if not _SECRET_HEADER.search(name) and f" {secret} " not in f" {value} "
    }


def _text_field(body: Any, name: str) -> str:
    value = body.get(name) if isinstance(body, dict) else None
    return value if isinstance(value, str) else ""


def delivery_id(config: WebhookConfig, headers: Mapping[str, str], body: Any) -> str | None:
    if config.scheme == "stripe":
        return _text_field(body, "id") or None
    return next(filter(None, map(headers.get, _ID_HEADERS[config.scheme])), None)


def event_name(config: WebhookConfig, headers: Mapping[str, str], body: Any) -> str:
    if config.scheme == "stripe":
        return _text_field(body, "type")
    return headers.get("x-gitlab-event" if config.scheme == "gitlab" else "x-github-event", "")
