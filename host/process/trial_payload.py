"""Trying a saved payload on a webhook, with no host, no key and no secret."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, assert_never

import attrs

from tarry.actors.host_mode.gate import Gate
from tarry.actors.platform import Platform
from tarry.config.load import load_webhook, naming
from tarry.messages.codec import from_json
from tarry.messages.errors import TooLargeError
from tarry.messages.history import Message
from tarry.plugin import Intake
from tarry.posting import HttpPoster
from tarry.store.folder import Folder
from tarry.store.sqlite import SqliteBackend
from tarry.webhooks.bodies import GZIP_START, gunzip
from tarry.webhooks.routing import DeliveryRouter, Filtered, Routed, Unroutable


@attrs.frozen
class Trial:
    """What a host would do with a delivery."""

    outcome: Literal["delivered", "filtered", "unrouted"]
    failures: Mapping[str, str]  # Each template that failed has its error here.
    urgent: bool = False
    address: str | None = None
    delivery_id: str | None = None
    coalesce_key: str | None = None
    text: str | None = None


def try_payload(config_path: Path, name: str, headers: Mapping[str, str], data: bytes) -> Trial:
    """Route a payload, and store nothing. Raises `ConfigError` or `InvalidInputError`."""
    config = load_webhook(config_path, name)
    webhook, folder = config.webhooks[name], Folder(config.data_dir)
    platform = Platform(SqliteBackend(folder.store), folder, HttpPoster())  # None is opened.
    intake = Intake(config, platform, Gate(quiesced=False))
    with naming(config_path):
        intake.check_trigger("webhooks", name, webhook.agent)
        router = DeliveryRouter(intake, name, webhook)
    if len(data) > webhook.max_body_bytes:
        raise TooLargeError(f"the body is larger than the limit of {webhook.max_body_bytes} bytes")
    if data.startswith(GZIP_START):
        headers = {key: value for key, value in headers.items() if key != "content-encoding"}
        data = gunzip(data, webhook.max_body_bytes)
    match routed := router.route(headers, data):
        case Filtered():
            return Trial("filtered", {}, delivery_id=routed.delivery_id)
        case Unroutable():
            failures, urgent = {routed.key: routed.error}, webhook.may_be_urgent
            return Trial("unrouted", failures, urgent, delivery_id=routed.delivery_id)
        case Routed(write):
            return Trial(
                "delivered",
                routed.failures,
                urgent=write.is_urgent,
                address=write.address,
                delivery_id=routed.delivery_id,
                coalesce_key=routed.coalesce_key,
                text=from_json(write.body, Message).text,
            )
        case _:
            assert_never(routed)
