"""Requests of the Events API, which carry events as JSON and button presses as a form."""

import hmac
import re
from collections.abc import Mapping
from urllib.parse import parse_qs

from tarry.messages import limits
from tarry.messages.errors import InvalidInputError, TarryError
from tarry.messages.text import parse_json
from tarry.plugin import ReadBody

_TOLERANCE_SECONDS = 5 * 60
_BODY_BYTES = 4 * limits.MIB


class NotFromSlackError(TarryError):
    """The request does not prove that its sender knows the signing secret."""

    code = "unauthorized"


async def read_payload(
    headers: Mapping[str, str], read_body: ReadBody, secret: str, now: float
) -> object:
    """Give a signed request's JSON, or its text if that is not JSON."""
    sent, signature = headers.get("x-slack-request-timestamp"), headers.get("x-slack-signature")
    if not (sent and signature):
        raise NotFromSlackError(
            "The request needs X-Slack-Signature and X-Slack-Request-Timestamp."
        )
    if not re.fullmatch("[0-9]{1,12}", sent) or abs(now - int(sent)) > _TOLERANCE_SECONDS:
        raise NotFromSlackError("The timestamp is not within 5 minutes of the host's clock.")
    body = await read_body(_BODY_BYTES)
    digest = hmac.digest(secret.encode(), f"v0:{sent}:".encode() + body, "sha256")
    if not hmac.compare_digest(signature.encode(errors="replace"), f"v0={digest.hex()}".encode()):
        raise NotFromSlackError("The signature does not match the body and signing_secret.")
    text = body.decode(errors="replace")
    if headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        # A form with no payload is a slash command, or Slack's test of the certificate.
        text = parse_qs(text).get("payload", ["{}"])[0]
    try:
        return parse_json(text)
    except InvalidInputError:
        return text
