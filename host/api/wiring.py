"""Which actors a host has, and how they are joined. This is the place to start reading.

Each part is given what it uses when it is made, and nothing is added to it afterwards.
"""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TypeVar

import attrs
import trio

from tarry.actors.agent.actor import AgentActor
from tarry.actors.agent.inference import Inference
from tarry.actors.agent.router import ModelRouter
from tarry.actors.agent.spend import SpendLimits
from tarry.actors.agent.toolbox import Toolbox
from tarry.actors.agent.turn import TurnRunner
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.alerts import Alerts
from tarry.actors.announcer import Announcer
from tarry.actors.cluster import Cluster
from tarry.actors.coalescer import CoalescerActor, render
from tarry.actors.events import Events
from tarry.actors.host_mode.actor import HostModeActor
from tarry.actors.host_mode.canceller import Canceller
from tarry.actors.host_mode.control import ModeControl
from tarry.actors.host_mode.gate import Activity, Gate, LiveTurn
from tarry.actors.host_mode.record import RecordKeeper
from tarry.actors.intake import Intake
from tarry.actors.mailbox import Mailbox
from tarry.actors.outbox.actor import Outbox
from tarry.actors.pages.pager import Pager
from tarry.actors.pages.reasons import Reasons
from tarry.actors.pages.watchlist import Watchlist
from tarry.actors.platform import Platform
from tarry.actors.ports import ChannelSink, ChatSink
from tarry.actors.reader import Reader
from tarry.actors.service import Service
from tarry.actors.signals import Signals
from tarry.actors.store import StoreActor
from tarry.actors.writer import Writer
from tarry.api.agents import AgentBuilder
from tarry.api.erasing import make_erasing
from tarry.api.plugins import blaming, find_plugins, make_parts
from tarry.api.replies import Replies
from tarry.api.streams import Streams
from tarry.api.variants import Variants
from tarry.commands.table import CommandTable, checked
from tarry.messages.config import Config
from tarry.messages.errors import ConfigError
from tarry.messages.history import Reply
from tarry.messages.protocol.agent import AgentMessage
from tarry.messages.protocol.coalescer import CoalescerMessage
from tarry.messages.protocol.store import StoreMessage
from tarry.messages.secrets import Secrets, find_secrets
from tarry.messages.status import LineStatus, ModelStatus, ModeRecord
from tarry.messages.turns import StepResult
from tarry.messages.writes import agent_of
from tarry.models.model import HttpModel
from tarry.plugin import Plugin, PluginContext
from tarry.store.store import Store
from tarry.supervisor.addresses import AddressSupervisor
from tarry.supervisor.flushes.state import FlushState
from tarry.supervisor.flushes.supervisor import FlushSupervisor
from tarry.supervisor.services import ServiceSupervisor
from tarry.tools.workers.supervisor import WorkerSupervisor
from tarry.tracing.setup import set_up_tracing

T = TypeVar("T")


class Wiring:
    """All the parts of one host. Only `Host` and the code that opens one are given it.

    Making one touches neither the store nor the network. It raises `ConfigError`.
    """

    def __init__(
        self, config: Config, platform: Platform, record: ModeRecord, plugins: Mapping[str, Plugin]
    ) -> None:
        self.config, self.platform = config, platform
        now, shared = platform.now, platform.backend.shared
        gate = self.gate = Gate(quiesced=record.quiesced)
        events = self.events = Events()
        sinks: dict[str, ChannelSink | ChatSink] = {}  # The plugins' sinks are added below.
        self._announcer = Announcer(platform.poster, sinks)
        alerts = self.alerts = Alerts(platform, events, config.host.alert_webhook, self._announcer)
        signals = self._signals = Signals(now, shared=shared)
        self.watchlist = Watchlist(now)

        # These parts write to disk, and read from it.
        self.store = Store(platform.backend, platform.run_id)
        # `disk` is what the flush supervisor knows. Most parts see it only as a `DiskView`.
        disk = self.disk = FlushState(
            config.host,
            platform,
            self.store,
            gate,
            alerts,
            on_work=lambda address: self.addresses.wake(address),
            on_signal=signals.notify,
            watchlist=self.watchlist,
        )
        writer = self.writer = Writer(disk.mailbox, disk)
        reader = self.reader = Reader(self.store, platform.start_job)
        self.replies = Replies(disk, reader, events, signals)
        self.streams = Streams(gate, reader, self.replies)

        secrets = self.secrets = Secrets(find_secrets(config, os.environ))
        self._tracing = set_up_tracing(os.environ, reader, secrets)
        tracer = self.tracer = self._tracing.tracer
        self.intake = Intake(config, platform, gate, tracer)

        # These parts read and change the host's mode.
        self._keeper = RecordKeeper(platform, record)
        self.mode = ModeControl(Mailbox(), gate, disk, self._keeper)
        self.canceller = Canceller(platform, gate, writer, disk, events)

        # Plugins come before the agents, since their parts go into the agents.
        toolboxes: dict[str, Toolbox] = {}
        self.table = CommandTable()  # `Host` fills it, as its own commands need the host.
        self.outbox = Outbox(config, sinks, platform, writer, reader, signals, alerts, tracer)
        self.plugins = {
            name: make_parts(plugin, self._context(name, toolboxes))
            for name, plugin in find_plugins(config, plugins, self.watchlist).items()
        }
        parts = list(self.plugins.values())
        sinks.update(_by_name("a sink", [item for each in parts for item in each.sinks.items()]))
        self.spend_limits = SpendLimits(config, alerts, now, shared=shared)
        workers = self.workers = WorkerSupervisor(config, platform, secrets, alerts)
        builder = self._builder = AgentBuilder(
            config,
            platform,
            parts,
            self.spend_limits,
            self.intake,
            reader,
            alerts,
            workers,
            secrets,
        )
        self.agents = {
            name: attrs.evolve(builder.build(name), tracer=tracer) for name in config.agents
        }
        self.variants = Variants(self.agents, builder, alerts)
        toolboxes.update({name: agent.toolbox for name, agent in self.agents.items()})
        self._turn_listeners = [listener for each in parts for listener in each.turn_listeners]
        self._renderers = {name: it for each in parts for name, it in each.renderers.items()}
        self.commands = checked({name: each.commands for name, each in self.plugins.items()})
        self.hooks = _by_name("a hook", [item for each in parts for item in each.routes.items()])
        if not workers.pools:  # Otherwise `load_tools` does it.
            self._validate()

        # The supervisors come last, since they run all the rest.
        self.coalescer: Mailbox[CoalescerMessage] = Mailbox()
        self.cluster = Cluster(platform, gate, writer, disk, signals, self.replies.look_again)
        self.addresses: AddressSupervisor = AddressSupervisor(
            self.agents, self._run_address, gate, writer, disk, alerts, now
        )
        self.flushes = FlushSupervisor(
            disk, gate, self.addresses.expect_write, store_only=not config.host.recovery_file
        )
        self.erasing = make_erasing(
            platform,
            self.agents,
            self.addresses,
            gate=gate,
            intake=self.intake,
            writer=writer,
            reader=reader,
            disk=disk,
            signals=signals,
            alerts=alerts,
        )
        services = _by_name("a service", [(each.name, each) for each in self._services()])
        self.services = ServiceSupervisor(services, gate, writer, alerts, config.host.stop_seconds)

    async def load_tools(self) -> None:
        """Wait for the workers to list their tools, and check them. Raises `ConfigError`."""
        if self.workers.pools:
            await self.workers.wait_loaded()
            self._validate()

    def _validate(self) -> None:
        """Refuse a config that cannot work, now that the agents' tools are known."""
        for name, agent in self.agents.items():
            if clash := agent.toolbox.find_clash():
                raise ConfigError(f"agents.{name}.tools{clash}")
            # A server may drop a tool at any time, and that must not keep the host from starting.
            if not agent.config.servers and all(it.has_listed for it in agent.toolbox.servers):
                for text, is_glob in agent.toolbox.find_unmatched():
                    if not is_glob:
                        raise ConfigError(f"agents.{name}.{text}")
        for name, parts in self.plugins.items():
            if parts.validate:
                with blaming(name):
                    parts.validate()

    def verdicts(self) -> dict[str, str]:
        """For each agent that cannot run, the reason."""
        verdicts = {name: agent.budget.verdict() for name, agent in self.agents.items()}
        return {name: verdict for name, verdict in verdicts.items() if verdict}

    def model_statistics(self) -> list[ModelStatus]:
        return [
            ModelStatus(
                agent=router.agent,
                model=model.name,
                server=model.profile.server,
                api=model.api(model.profile.current),
                learnt=model.profile.describe(),
            )
            for router in self.routers()
            for model in [route.model for route in router.routes]
            if isinstance(model, HttpModel)
        ]

    def line_statistics(self) -> list[LineStatus]:
        """The lines that have calls running or waiting."""
        of_agents = dict.fromkeys(line for agent in self.agents.values() for line in agent.lines)
        of_agents |= dict.fromkeys(line for router in self.routers() for line in router.lines)
        lines = [line.statistics() for line in of_agents]
        lines += self.addresses.line_statistics()
        lines += [self.replies.statistics(), self.reader.statistics(), self.outbox.statistics()]
        return [line for line in lines if line.running or line.waiting]

    def routers(self) -> list[ModelRouter]:
        """The agents' routers, and those of the models that addresses have chosen."""
        return [*[agent.router for agent in self.agents.values()], *self.variants.routers.values()]

    def _context(self, name: str, toolboxes: Mapping[str, Toolbox]) -> PluginContext:
        return PluginContext(
            name=name,
            options=self.config.plugins.get(name, {}),
            config=self.config,
            now=self.platform.now,
            run_id=self.platform.run_id,
            shared=self.platform.backend.shared,
            start_job=self.platform.start_job,
            intake=self.intake,
            writer=self.writer,
            reader=self.reader,
            signals=self._signals,
            alerts=self.alerts,
            events=self.events,
            mode=self.mode,
            outbox=self.outbox,
            secrets=self.secrets,
            toolboxes=toolboxes,
            commands=self.table,
            turns=self.gate.turns,
        )

    def _services(self) -> list[Service]:
        """They stop in the reverse of this order: the outbox before the lease and the servers."""
        cluster = Service("cluster", self.cluster.run, essential=True)
        workers = Service("workers", self.workers.run, stop=self.workers.stop)
        return [
            *self._tracing.services,
            Service("alerts", self.alerts.run),
            Service("flushes", self.flushes.run, self.disk.mailbox, essential=True),
            Service("cancels", self.canceller.run, essential=True),
            Service("host-mode", self._run_host_mode, self.mode.mailbox, essential=True),
            Service("pages", self._run_pager),
            Service("replies", self.replies.run),
            *self.erasing.services,
            Service("coalescer", self._run_coalescer, self.coalescer),
            Service("spend", partial(self.spend_limits.follow, self.reader)),
            Service("providers", self._run_providers),
            *([Service("system-files", self._watch_files)] if self._builder.system_files else []),
            Service("profiles", self._read_profiles),
            *([workers] if self.workers.pools else []),
            *[service for parts in self.plugins.values() for service in parts.services],
            *([cluster] if self.platform.backend.shared else []),
            Service("outbox", self.outbox.run, stop=self.outbox.stop),
            Service("addresses", self.addresses.run, essential=True),
        ]

    # Each of these makes its actors afresh, at the first start and after a crash.

    async def _run_host_mode(self) -> None:
        await HostModeActor(
            gate=self.gate,
            keeper=self._keeper,
            mode=self.mode.current,
            writer=self.writer,
            disk=self.disk,
            canceller=self.canceller,
            events=self.events,
            verdicts=self.verdicts,
            now=self.platform.now,
        ).run(self.mode.mailbox)

    async def _run_pager(self) -> None:
        await Pager(
            config=self.config,
            platform=self.platform,
            watchlist=self.watchlist,
            reasons=Reasons(self.agents, self.gate, self.disk, self.platform.now),
            secrets=self.secrets,
            writer=self.writer,
            reader=self.reader,
            disk=self.disk,
            signals=self._signals,
            alerts=self.alerts,
            announcer=self._announcer,
        ).run()

    async def _run_providers(self) -> None:
        """An address's settings may bring another provider at any time."""
        started = 0
        async with trio.open_nursery() as nursery:
            while True:
                for provider in list(self._builder.providers.values())[started:]:
                    nursery.start_soon(provider.run)
                    started += 1
                await self._builder.provider_added.listen().wait()

    async def _watch_files(self) -> None:
        async with trio.open_nursery() as nursery:
            for files in self._builder.system_files:
                nursery.start_soon(files.alert_on_lasting_problems)

    async def _read_profiles(self) -> None:
        for agent in self.agents.values():
            if any(isinstance(route.model, HttpModel) for route in agent.router.routes):
                await agent.router.read_profiles(self.reader)

    async def _run_coalescer(self) -> None:
        await CoalescerActor(self.writer, self._renderers).run(self.coalescer)

    async def _run_address(
        self, address: str, store_inbox: Mailbox[StoreMessage], activity: Activity
    ) -> None:
        agent = self.agents[agent_of(address)]
        agent_inbox: Mailbox[AgentMessage] = Mailbox()
        inference = Inference(agent, address, self.alerts, self.events)
        store_actor = StoreActor(
            address,
            agent_inbox,
            activity,
            budget=agent.budget,
            idle_timeouts=self.addresses.idle_timeouts[agent.name],
            writer=self.writer,
            disk=self.disk,
            gate=self.gate,
            render=partial(render, self.coalescer),
            now=self.platform.now,
        )
        agent_actor = AgentActor(
            address,
            store_inbox,
            activity,
            new_runner=partial(self._new_runner, inference),
            gate=self.gate,
            disk=self.disk,
            announce=self._announce,
            listeners=self._turn_listeners,
            tracer=self.tracer,
        )
        async with trio.open_nursery() as nursery:
            nursery.start_soon(agent_actor.run, agent_inbox)
            await store_actor.run(store_inbox)

    def _announce(self, reply: Reply) -> None:
        self.replies.announce(reply)
        self.watchlist.note_reply(reply)

    async def _new_runner(
        self, inference: Inference, live: LiveTurn, opened: StepResult
    ) -> TurnRunner:
        if opened.settings != inference.agent.settings:
            inference.switch_to(await self.variants.for_turn(live.address, opened.settings))
        agent = inference.agent
        log = TurnLog(
            live,
            opened,
            agent.budget.landing_bytes,
            writer=self.writer,
            reader=self.reader,
            render=partial(render, self.coalescer),
            shared=self.platform.backend.shared,
        )
        return TurnRunner(
            agent,
            inference,
            log,
            alerts=self.alerts,
            new_id=self.intake.new_id,
            post_reply=self.outbox.post_reply,
        )


def _by_name(what: str, items: Iterable[tuple[str, T]]) -> dict[str, T]:
    by_name: dict[str, T] = {}
    for name, item in items:
        if name in by_name:
            raise ConfigError(f"two plugins or servers have {what} named {name!r}")
        by_name[name] = item
    return by_name
