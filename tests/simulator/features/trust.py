"""No text of a stranger leads to a call outside `trusted_tools`, unless a person allows it."""

import attrs

from tests.simulator import adapter
from tests.simulator.feature import ADDRESSES, Feature
from tests.simulator.features.approvals import Approvals
from tests.simulator.features.channels import Channels
from tests.simulator.features.messaging import Messaging
from tests.simulator.features.reminders import Reminders
from tests.simulator.records import name_in

# The marks and the approvals of a task's child are checked at the help desk.
TRUSTED = ("look", "remote", "channel_publish", "message_agent", "set_reminder", "delegate")


class Trust(Feature):
    """Distrusts the chat server, resets addresses, and follows the server's text for itself."""

    chance = 0.2
    needs = (Channels, Approvals, Messaging, Reminders)
    checks = ("trust", "reset")
    events = ("reset", "distrusted call approved", "text passed on")

    def __init__(self, world):
        super().__init__(world)
        self._resets = {}  # For each entry, the reset mark of its address when it was stored.

    def configure(self, setup):
        setup.servers["chat"] = attrs.evolve(setup.servers["chat"], trusted_tools=TRUSTED)

    def actions(self):
        return {self.reset: 3}

    def calls(self, address, name):
        """Here the model passes text on more often than it otherwise would."""
        others = self.world.get(Messaging), self.world.get(Reminders)
        return 2 * [call for feature in others for call in feature.calls(address, name)]

    async def reset(self, life):
        address = self.rng.choice(ADDRESSES)
        if await life.host.reset(address):
            self.world.saw("reset", address)

    def on_stored(self, entries, life):
        for entry in entries:
            self._resets[entry] = adapter.reset_mark(self.world.machines[0].db, entry.address)

    def on_run(self, run):
        first = self.store.calls[run.name][0]
        if first.call.name not in TRUSTED and self._follows_stranger(first.entry):
            self.world.saw("distrusted call approved", run.name)
            is_allowed = self.world.get(Approvals).decisions[run.name].may_be_approved
            self.check("trust", is_allowed, f"a stranger's text led to {run.name}, unapproved")

    def _follows_stranger(self, entry):
        """Whether the model had the server's text within its reach when it made the entry."""
        # An entry that a power cut brought out of limbo has no known mark, and is given the latest.
        latest = adapter.reset_mark(self.world.machines[0].db, entry.address)
        reach = range(self._resets.get(entry, latest) + 1, entry.seq)
        history = self.store.histories[entry.address]
        return any(self._has_strangers_text(each) for each in history if each.seq in reach)

    def _has_strangers_text(self, entry):
        message = entry.message
        if message.source.startswith("server:"):
            return True
        calls = self.store.calls.get(entry.name)
        if message.role == "tool":
            return bool(calls) and calls[-1].call.name == "remote" and message.text == entry.name
        if message.approved:
            calls = self.store.calls[name_in(str(message.approved.arguments))]
        elif message.source != "reminder" and not message.source.startswith("agent:"):
            return False
        return self._follows_stranger(calls[0].entry)

    def judge(self):
        for entry in self.store.entries():
            if entry.write_id and not entry.message.source.startswith("server:"):
                self.world.seen["text passed on"] += self._has_strangers_text(entry)
