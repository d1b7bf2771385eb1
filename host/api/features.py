"""Webhooks in, replies out, schedules and approvals, and how they join the host."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from tarry.actors.agent.kit import Kit
from tarry.actors.core import Core, Service
from tarry.actors.servers.fleet import Fleet
from tarry.messages.errors import ConfigError, InvalidInputError

if TYPE_CHECKING:
    from tarry.actors.approvals.actor import Approvals
    from tarry.actors.approvals.guard import Guard
    from tarry.actors.outbox.actor import Outbox
    from tarry.actors.timers.schedules import Schedule
    from tarry.actors.webhooks.route import Webhook

_NAME_CHARS = 64


def _check_triggers(core: Core) -> None:
    """Their names become part of write ids, and their `agent` may be a whole address."""
    for table in ("webhooks", "schedules"):
        for name, trigger in getattr(core.config, table).items():
            if not re.fullmatch(rf"[\w. -]{{1,{_NAME_CHARS}}}", name):
                rule = f"up to {_NAME_CHARS} letters, digits, spaces, dots, hyphens and underscores"
                raise ConfigError(f"{table}: the name {name!r} must be made of {rule}")
            try:
                core.intake.agent(trigger.agent)
            except InvalidInputError as error:
                raise ConfigError(f"{table}.{name}.agent: {error}") from None


class Features:
    """`host.features`. One that the config does not use has no actor and is not even imported."""

    def __init__(self, core: Core, kits: Mapping[str, Kit], fleet: Fleet) -> None:
        _check_triggers(core)
        self._core, self._kits, self._fleet = core, kits, fleet
        self.services: list[Service] = []
        self.webhooks: dict[str, Webhook] = {}
        self.schedules: dict[str, Schedule] = {}
        self._guards: list[Guard] = []
        agents = core.config.agents.values()
        # Even a host with nowhere to post stores the reply to a channel, for a host that has.
        core.on_reply.append(self.outbox.on_reply)
        if core.config.servers or any(agent.reply_url for agent in agents):
            self.services.append(Service("outbox", self.outbox.run))
        if any(agent.approve for agent in agents):
            self._guards = list(self.approvals.guards.values())
            for name, guard in self.approvals.guards.items():
                kits[name].middleware.append(guard.apply)
            self.services.append(Service("approvals", self.approvals.run))
        if any(agent.reminders for agent in agents):
            self._add_reminders()
        if core.config.schedules:
            self._add_schedules()
        if core.config.webhooks:
            self._add_webhooks()

    @cached_property
    def outbox(self) -> "Outbox":
        from tarry.actors.outbox.actor import Outbox

        return Outbox(self._core, self._fleet.publish)

    @cached_property
    def approvals(self) -> "Approvals":
        from tarry.actors.approvals.actor import Approvals

        return Approvals(self._core, self._kits, self.outbox, self._fleet.has_listed)

    def check(self, *, servers_probed: bool = True) -> None:
        """Raises `ConfigError` for an `approve` entry that matches no tool.

        Until servers are probed, an agent that has some is given the benefit of the doubt.
        """
        for guard in self._guards:
            if (servers_probed or guard.knows_all_tools) and (problem := guard.problem()):
                raise ConfigError(problem)

    def _add_reminders(self) -> None:
        from tarry.actors.timers.reminders import Reminders

        reminders = Reminders(self._core)
        for kit in self._kits.values():
            if kit.config.reminders:
                kit.toolbox.set("reminders", reminders.tools())
        self.services.append(Service("reminders", reminders.run))

    def _add_schedules(self) -> None:
        from tarry.actors.timers.schedules import Schedule

        for name, config in self._core.config.schedules.items():
            self.schedules[name] = Schedule(self._core, name, config)
            self.services.append(Service(f"schedule:{name}", self.schedules[name].run))

    def _add_webhooks(self) -> None:
        from tarry.actors.webhooks.route import Webhook

        for name, config in self._core.config.webhooks.items():
            self.webhooks[name] = Webhook(self._core, name, config)
