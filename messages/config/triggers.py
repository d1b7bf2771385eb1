"""The tables `[webhooks.NAME]` and `[schedules.NAME]`, and the checks of their keys."""

import base64
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import attrs

from tarry.messages.config.type_check import check_types
from tarry.messages.config.wake import WakePolicy
from tarry.messages.errors import ConfigError
from tarry.messages.limits import MIB, REQUEST_BYTES
from tarry.messages.zones import zone_named

_SHORTEST_INTERVAL_SECONDS = 0.1
_CRON_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@attrs.frozen(kw_only=True, field_transformer=check_types)
class WebhookConfig:
    """How one webhook's deliveries are authenticated, and turned into writes."""

    agent: str
    scheme: Literal["github", "bearer", "standard", "gitlab", "stripe"]
    secret: str = attrs.field(repr=False)
    filter: str | None = None  # `filter` is a Jinja expression. The next four are templates.
    address: str | None = None
    coalesce_key: str | None = None
    text: str | None = None
    delivery_id: str | None = None
    wake: WakePolicy = "always"
    urgent: bool | str = False  # A string is a Jinja expression.
    # An address that has read its deliveries runs only these tools without approval.
    trusted_tools: Sequence[str] | None = None
    reply_to: str | None = None  # It names a room, as `CHAT:ROOM_ID`.
    max_body_bytes: int = 25 * MIB  # This is the size of GitHub's largest delivery.

    def __attrs_post_init__(self) -> None:
        if not self.key:
            raise ConfigError("secret must not be empty")
        if isinstance(self.urgent, str) and not self.urgent.strip():
            raise ConfigError("urgent must be true, false or an expression, and is empty")
        if not 0 < self.max_body_bytes <= REQUEST_BYTES:
            raise ConfigError(f"max_body_bytes must be from 1 to {REQUEST_BYTES}")

    @property
    def may_be_urgent(self) -> bool:
        return self.urgent is not False

    @property
    def key(self) -> bytes:
        """The secret as the scheme uses it. White space around it, as from a file, is dropped."""
        secret = self.secret.strip()
        if self.scheme != "standard":
            return secret.encode(errors="surrogateescape")
        digits = secret.removeprefix("whsec_").rstrip("=")
        try:
            return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
        except ValueError:
            raise ConfigError("secret must be base64, with or without whsec_ before it") from None


@attrs.frozen(kw_only=True, field_transformer=check_types)
class ScheduleConfig:
    """A text that is sent to an address by a cron expression, or at a fixed interval."""

    agent: str
    text: str
    cron: str | None = None
    timezone: str | None = None  # Without one, the schedule follows its agent's.
    every_seconds: float | None = None
    reply_to: str | None = None  # It names a room, as `CHAT:ROOM_ID`.

    def __attrs_post_init__(self) -> None:
        if not self.text.strip():
            raise ConfigError("text must not be empty")
        if (self.cron is None) == (self.every_seconds is None):
            raise ConfigError("give either cron or every_seconds")
        if self.every_seconds is None:
            self.next_after(0.0)
        elif not _SHORTEST_INTERVAL_SECONDS <= self.every_seconds < math.inf:
            raise ConfigError(f"every_seconds must be at least {_SHORTEST_INTERVAL_SECONDS}")
        elif self.timezone not in (None, "UTC"):
            raise ConfigError("timezone goes with cron; every_seconds counts elapsed time")

    @property
    def rhythm(self) -> str:
        """The schedule's timing as text. The store keeps it, to notice when the timing changes."""
        return f"{self.cron} {self._zone}" if self.cron else f"every {self.every_seconds:.12g} s"

    @property
    def _zone(self) -> str:
        return "UTC" if self.timezone is None else self.timezone

    def for_agent_in(self, zone: str) -> "ScheduleConfig":
        """The schedule as it runs for an agent that has this time zone."""
        return attrs.evolve(self, timezone=zone) if self.cron and self.timezone is None else self

    def next_after(self, date: float, last_due: float | None = None) -> float:
        """The first run past `date`. An interval keeps in step with `last_due`."""
        if every := self.every_seconds:
            start = date if last_due is None else last_due
            due = start + every * ((date - start) // every + 1)
            return due if due > date else due + every  # Rounding may fall just short.
        return _next_of_cron(self.cron or "", self._zone, date)


def _next_of_cron(cron: str, timezone: str, date: float) -> float:
    from cronsim import CronSim, CronSimError

    start = datetime.fromtimestamp(date, zone_named(timezone))
    fields = _CRON_NAMES.get(cron.strip().lower(), cron)
    # With a sixth field, for seconds, cronsim would skip or repeat a run when the clocks change.
    if len(fields.split()) != 5:
        raise ConfigError(f"cron must have 5 fields (minute hour day month weekday), not {cron!r}")
    try:
        # In an hour that comes twice, the first match may be one that has passed.
        return next(due for run in CronSim(fields, start) if (due := run.timestamp()) > date)
    except CronSimError as error:
        raise ConfigError(f"cron {cron!r} is not valid: {str(error).lower()}") from None
    except StopIteration:
        raise ConfigError(f"cron {cron!r} matches no date") from None
