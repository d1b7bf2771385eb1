"""Approvals: a guarded call starts only if a person allowed it, and then it does."""

import re
from collections import defaultdict

import attrs
import trio

import tarry
from tarry.testing import call
from tests.simulator import adapter
from tests.simulator.feature import Feature
from tests.simulator.features.channels import Channels
from tests.simulator.features.clock import ClockJumps
from tests.simulator.features.messaging import Messaging
from tests.simulator.features.outbox import Letter, Outbox
from tests.simulator.features.reminders import Reminders
from tests.simulator.features.turns import Turns
from tests.simulator.records import name_in, origin_of

_APPROVAL_ID = re.compile(r"approval, with the id (\w+)")


@attrs.define
class Decisions:
    """What people did about one call. A decision that got no answer may still have been made."""

    may_be_approved: int | None = None  # The tick at which approval was first given.
    approved: int | None = None  # The tick at which that was first confirmed.
    denied: bool = False


class Approvals(Feature):
    """Guards two tools of its own and some of other features, and plays the people who decide."""

    chance = 0.35
    checks = ("approval",)
    events = (
        *("approved", "denied", "expired", "approval taken back", "decision too late"),
        *("approved run", "approved publish"),
    )

    def __init__(self, world):
        super().__init__(world)
        self.decisions = defaultdict(Decisions)  # By the call's name.
        self._known = {}  # Each approval that was ever listed, by id.
        self._listed = []

    def configure(self, setup):
        rng, world, turns = self.rng, self.world, self.world.get(Turns)
        self._seconds = rng.choice([1, 6, 20])
        setup.for_all_agents(approval_timeout_seconds=self._seconds)
        setup.add_to_all_agents("tools", turns.tool("risk"), turns.tool("peek", idempotent=True))
        setup.add_to_all_agents("approve", "risk", "pee*")
        self._guarded = {(agent, tool) for agent in setup.agents for tool in ("risk", "peek")}
        others = [("a", "message_agent")] if world.get(Messaging) else []
        others += [("b", "set_reminder")] if world.get(Reminders) else []
        for agent in world.get(Channels).agents if world.get(Channels) else ():
            others += [(agent, "channel_publish"), (agent, "remote")]
        for agent, tool in others:
            if rng.random() < 0.7:
                setup.agents[agent]["approve"].append(tool)
                self._guarded.add((agent, tool))
        if outbox := world.get(Outbox):
            outbox.kinds["approval"] = self._request

    def calls(self, address, name):
        return [call("risk", name=name), call("peek", name=name)]

    def actions(self):
        return {self.decide: 7}

    # People.

    async def decide(self, life):
        approvals, rng = adapter.approvals_of(life.host), self.rng
        listed = await self._pending(life)
        self._known |= {approval.id: approval for approval in listed}
        for approval in listed if rng.random() < 0.8 else list(self._known.values())[-2:]:
            for decision in rng.choice([["approve"]] * 4 + [["deny"], ["approve", "deny"], []]):
                await self._decide(life, approvals, approval, decision)

    async def _decide(self, life, approvals, approval, decision):
        name, world, asked = name_in(str(approval.arguments)), self.world, trio.current_time()
        decisions = self.decisions[name]
        is_first = decision == "approve" and not decisions.may_be_approved
        if is_first:
            decisions.may_be_approved = world.tick()
        world.note(f"{decision} {name} on {life.machine.name}")
        try:
            await approvals.decide(approval.id, decision)
        except tarry.ConflictError:
            world.saw("decision too late", name)
            return
        if not life.alive:
            return
        if decision == "deny":
            world.saw("approval taken back" if decisions.approved else "denied", name)
            decisions.denied = True
        else:
            world.saw("approved", name)
            decisions.approved = decisions.approved or world.tick()
            if is_first and not world.get(ClockJumps) and (request := self._asked(name)):
                in_time = asked <= request.stamp.time + self._seconds
                self.check("approval", in_time, f"{name} was approved after its expiry")

    async def tend(self, life):
        self._listed = ["unknown"]
        self._listed = await self._pending(life)

    async def _pending(self, life):
        """The help desk's approvals are decided by its own people."""
        pending = await adapter.approvals_of(life.host).pending()
        return [it for it in pending if not it.agent.startswith(adapter.AGENT_APART)]

    # Judging.

    def _asked(self, name):
        """The result which told the model that the call waits for a person."""
        calls = self.store.calls.get(name)
        result = calls[0].result if calls else None
        return result if result and _APPROVAL_ID.search(result.message.text) else None

    def _request(self, name):
        result = self._asked(name)
        return result and Letter("approval", name, result, self.store.origin(result))

    def _requests(self):
        """The name and the result of each call that asked, by the approval's id."""
        asked = [(name, result) for name in self.store.calls if (result := self._asked(name))]
        return {_APPROVAL_ID.search(it.message.text)[1]: (name, it) for name, it in asked}

    def _verdicts(self, approval_id):
        entries = self.store.entries()
        return [
            e for e in entries if e.message.source == "approval" and approval_id in e.message.text
        ]

    def effects(self, name):
        """The ticks at which the call was seen to act."""
        left = [it for it in self.world.departures if it.name == name and it.kind != "approval"]
        return [it.tick for it in (*self.world.get(Turns).runs_of(name), *left)]

    def unfinished(self):
        for approval in self._listed:
            yield "approval", f"an approval is still listed: {approval}"
        for approval_id, (name, _) in self._requests().items():
            if not self._verdicts(approval_id):
                yield "approval", f"the agent never heard what became of {name}"

    def judge(self):
        for name, calls in self.store.calls.items():
            if calls and (calls[0].entry.address[0], calls[0].call.name) in self._guarded:
                self._judge_call(name, calls)
        for approval_id, (name, result) in self._requests().items():
            for verdict in self._verdicts(approval_id):
                at_home = origin_of(verdict.message) == self.store.origin(result)
                self.check("origin", at_home, f"the decision on {name} has another origin")

    def _judge_call(self, name, calls):
        decisions, effects = self.decisions[name], self.effects(name)
        self.check("approval", len(calls) <= 2, f"{name} was started twice on one approval")
        if effects:
            is_post = calls[0].call.name == "channel_publish"
            self.world.seen["approved publish" if is_post else "approved run"] += 1
            allowed = decisions.may_be_approved and decisions.may_be_approved < effects[0]
            self.check("approval", allowed, f"{name} started unapproved")
            self.check("approval", not decisions.denied, f"{name} started, and was denied")
            runs = self.world.get(Turns).runs_of(name)
            self.check("approval", len(runs) < 2, f"{name} ran twice on one approval")

    async def cross_check(self, host):
        for approval_id, (name, _) in self._requests().items():
            state = (await adapter.approvals_of(host).get(approval_id)).state
            self.world.seen["expired"] += state == "expired"
            if state != "approved":
                self.check("approval", not self.effects(name), f"{name} started, and is {state}")
                lapsed = state == "expired" and self.decisions[name].approved
                self.check("approval", not lapsed, f"{name} expired after its approval")
            elif not self.effects(name) and not self._has_written_a_note(name):
                calls = self.store.calls[name]
                text = calls[1].result.message.text if calls[1:] and calls[1].result else ""
                has_cause = "unknown" in text or "cancelled" in text
                self.check("approval", has_cause, f"{name} was approved and never ran: {text}")

    def _has_written_a_note(self, name):
        """A note leaves no record of a run. `Notes` checks that such a result is true."""
        return any(
            it.call.name == "write_note" and it.succeeded for it in self.store.calls[name][1:]
        )
