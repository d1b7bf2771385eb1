"""Which actors a host has, and how they are joined."""

from tarry.actors.agent.roster import Roster
from tarry.actors.cluster import Cluster
from tarry.actors.core import Core, Service
from tarry.actors.hostmode.canceller import Canceller
from tarry.actors.hostmode.controller import Controller
from tarry.actors.platform import Platform
from tarry.actors.replies import Replies
from tarry.actors.servers.fleet import Fleet
from tarry.api.features import Features
from tarry.messages.config import Config
from tarry.messages.mode import ModeRecord
from tarry.supervisor.addresses import Addresses
from tarry.supervisor.tree import Tree


class Wiring:
    """Building it touches neither the store nor the network. It raises `ConfigError`."""

    def __init__(self, config: Config, platform: Platform, record: ModeRecord) -> None:
        core = self.core = Core(config, platform, quiesced=record.quiesced)
        self.roster = Roster(core)
        self.kits = self.roster.kits
        self.replies = Replies(core)
        self.addresses = Addresses(core, self.kits, self.replies)
        self.canceller = Canceller(platform, core.gate, core.journal, core.events)
        self.controller = Controller(
            platform, record, core.gate, core.journal, core.events, self.canceller, self.verdicts
        )
        self.fleet = Fleet(core, self.kits, self.controller)
        self.features = Features(core, self.kits, self.fleet)
        self.cluster = Cluster(core, self.replies)
        # They stop in the reverse of this order.
        services = [
            Service("alerts", core.alerts.run, core.alerts.inbox),
            Service("journal", core.journal.run, core.journal.mailbox.inbox, essential=True),
            Service("cancels", self.canceller.run, essential=True),
            Service("host-mode", self.controller.run, self.controller.inbox, essential=True),
            Service("coalescer", core.coalescer.run, core.coalescer.inbox),
            *self.roster.services,
            *self.fleet.services,
        ]
        if platform.backend.shared:  # It keeps the lease until the outbox has ended its last post.
            services.append(Service("cluster", self.cluster.run, essential=True))
        services += self.features.services
        for kit in self.kits.values():
            kit.load_tools()
            kit.toolbox.servers = [self.fleet.servers[name] for name in kit.config.servers]
        self.features.check(servers_probed=False)
        services.append(Service("addresses", self.addresses.run, essential=True))
        self.tree = Tree(core, services)

    def verdicts(self) -> dict[str, str]:
        return {name: verdict for name, kit in self.kits.items() if (verdict := kit.verdict())}
