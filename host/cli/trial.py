"""`tarry try`, which shows what a webhook would make of a saved payload."""

import codecs
import re
import sys
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

from tarry.cli import FAILED, Add
from tarry.messages.errors import InvalidInputError
from tarry.printing import say, say_json

_OUTCOMES = {
    "delivered": "The delivery would reach its agent.",
    "filtered": "The filter would leave the delivery out.",
    "unrouted": "The delivery would be kept as unrouted, and no agent would see it.",
}


def add_commands(add: Add) -> None:
    command = add("try", try_payload)
    command.add_argument("webhook", metavar="WEBHOOK", help="the NAME of [webhooks.NAME]")
    command.add_argument("file", metavar="FILE", help="the delivery's body, or - for stdin")
    command.add_argument(
        "-H",
        "--header",
        action="append",
        default=[],
        type=_header,
        metavar="'NAME: VALUE'",
        help="a header of the delivery; give one -H for each",
    )


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon or not re.fullmatch(r"[\w.-]+", name.strip()):
        raise ArgumentTypeError("a header is written as 'NAME: VALUE'")
    return name.strip().lower(), value.strip()


def _read_payload(file: str) -> bytes:
    data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data
    try:  # PowerShell saves what a sender gave as UTF-8 in this form.
        return data.decode("utf-16").encode()
    except UnicodeDecodeError:
        raise InvalidInputError("the body is not UTF-8 text") from None


def try_payload(args: Namespace) -> int:
    """Show a webhook's filter, address and text for a saved payload. It needs no host or secret."""
    from tarry.messages.codec import to_plain
    from tarry.process import trial_payload

    data = _read_payload(args.file)
    found = trial_payload.try_payload(args.config, args.webhook, dict(args.header), data)
    if args.json:
        say_json(to_plain(found))
    else:
        say(_OUTCOMES[found.outcome])
        for key, error in found.failures.items():
            say(f"tarry: webhooks.{args.webhook}.{key} failed with {error}", to_stderr=True)
        fields = {
            "address": found.address,
            "urgent": found.outcome != "filtered" and ("yes" if found.urgent else "no"),
            "delivery id": found.delivery_id,
            "coalesce key": found.coalesce_key,
            "text": found.text,
        }
        for label, value in fields.items():
            if value:
                say(f"{label}: {value}")
    return FAILED if found.failures else 0
