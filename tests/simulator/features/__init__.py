"""The features that a seed may have. Each comes after those that it needs."""

from tests.simulator.features import desk
from tests.simulator.features.approvals import Approvals
from tests.simulator.features.cancels import Cancels
from tests.simulator.features.channels import Channels
from tests.simulator.features.chats import Chats
from tests.simulator.features.clock import ClockJumps
from tests.simulator.features.cluster import TwoHosts
from tests.simulator.features.compaction import Compaction
from tests.simulator.features.crashes import ActorCrashes, HostCrashes
from tests.simulator.features.disk import DiskFaults
from tests.simulator.features.messaging import Messaging
from tests.simulator.features.notes import Notes
from tests.simulator.features.odd_answers import OddAnswers
from tests.simulator.features.offloading import Jobs, Tasks
from tests.simulator.features.outbox import Outbox
from tests.simulator.features.pages import Pages
from tests.simulator.features.quiesce import Quiesce
from tests.simulator.features.rejections import Rejections
from tests.simulator.features.reminders import Reminders
from tests.simulator.features.renders import Renders
from tests.simulator.features.schedules import Schedules
from tests.simulator.features.second_thoughts import SecondThoughts
from tests.simulator.features.soundness import Soundness
from tests.simulator.features.streams import Streams
from tests.simulator.features.trust import Trust
from tests.simulator.features.turns import Turns
from tests.simulator.features.typed_asks import TypedAsks
from tests.simulator.features.wake_rules import WakeRules
from tests.simulator.features.workers import Workers
from tests.simulator.features.writes import Writes

ALL = (
    TwoHosts,  # It comes first, so that the others find both machines.
    Writes,
    Turns,
    SecondThoughts,
    Soundness,
    DiskFaults,
    HostCrashes,
    ActorCrashes,
    Quiesce,
    WakeRules,
    Outbox,
    Channels,
    Renders,
    Messaging,
    Reminders,
    Schedules,
    Approvals,
    Trust,
    Cancels,
    Compaction,
    Rejections,
    Workers,
    OddAnswers,
    ClockJumps,
    Pages,
    Chats,
    Jobs,
    Tasks,
    Notes,
    Streams,
    TypedAsks,
    *desk.ALL,  # They come last, so that no other feature configures their agents.
)
