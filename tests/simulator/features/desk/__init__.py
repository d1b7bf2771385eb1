"""A help desk, whose conversations people manage, copy and erase.

The other features count on every reply and reminder, which an undo or an erasure withdraws. So they
do not see the entries of the desk's agents, though the desk's work meets all their faults.

`base.py` has the agent, its model and its customers. Each other module adds one part.
"""

from tests.simulator.feature import Feature
from tests.simulator.features.desk.base import Desk
from tests.simulator.features.desk.chat_commands import ChatCommands
from tests.simulator.features.desk.delegation import Delegation
from tests.simulator.features.desk.erasure import Erasure
from tests.simulator.features.desk.errands import Errands
from tests.simulator.features.desk.forks import Forks
from tests.simulator.features.desk.handover import Handover
from tests.simulator.features.desk.keep_days import KeepDays
from tests.simulator.features.desk.listing import Listing
from tests.simulator.features.desk.managing import Managing
from tests.simulator.features.desk.prompts import Prompts
from tests.simulator.features.desk.recall import Recall
from tests.simulator.features.desk.settings import Settings
from tests.simulator.features.desk.skills import Skills
from tests.simulator.features.desk.strangers import Strangers
from tests.simulator.features.desk.transfer import Transfer

_PARTS = (
    *(Errands, Delegation, Managing, Recall, Forks, Handover, Settings, Transfer),
    *(Listing, Prompts, Skills, Strangers, Erasure, KeepDays, ChatCommands),
)


class BusyDesk(Feature):
    """Brings the parts together, since most of what can go wrong lies between two of them."""

    chance = 0.2
    needs = _PARTS


ALL = (Desk, *_PARTS, BusyDesk)
