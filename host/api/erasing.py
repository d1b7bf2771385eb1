"""Putting together the services that erase addresses."""

from collections.abc import Mapping

import attrs

from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.alerts import Alerts
from tarry.actors.host_mode.gate import Gate
from tarry.actors.intake import Intake
from tarry.actors.platform import Platform
from tarry.actors.reader import Reader
from tarry.actors.service import Service
from tarry.actors.signals import Signals
from tarry.actors.writer import Writer
from tarry.supervisor.addresses import AddressSupervisor
from tarry.supervisor.eraser import Eraser
from tarry.supervisor.expiry import Expiry
from tarry.supervisor.flushes.state import FlushState
from tarry.supervisor.retention import Retention


@attrs.frozen
class Erasing:
    """A host's eraser, and the services that it needs running."""

    eraser: Eraser
    services: list[Service]


def make_erasing(
    platform: Platform,
    agents: Mapping[str, AgentDefinition],
    addresses: AddressSupervisor,
    *,
    gate: Gate,
    intake: Intake,
    writer: Writer,
    reader: Reader,
    disk: FlushState,
    signals: Signals,
    alerts: Alerts,
) -> Erasing:
    eraser = Eraser(
        platform=platform,
        writer=writer,
        reader=reader,
        disk=disk,
        signals=signals,
        alerts=alerts,
        addresses=addresses,
        breakers=[route.breaker for agent in agents.values() for route in agent.router.routes],
        new_id=intake.new_id,
    )
    expiry = Expiry(eraser=eraser, reader=reader, gate=gate, signals=signals, now=platform.now)
    services = [Service("erasures", eraser.run), Service("expiry", expiry.run)]
    keep_days = {name: days for name, it in agents.items() if (days := it.config.keep_days)}
    if keep_days:
        retention = Retention(
            keep_days=keep_days, eraser=eraser, reader=reader, gate=gate, now=platform.now
        )
        services.append(Service("retention", retention.run))
    return Erasing(eraser, services)
