"""Cancel and abandon: once either has answered, nothing of the turn starts or leaves."""

import math

import attrs
import trio

from tests.simulator.feature import ADDRESSES, Feature
from tests.simulator.features.approvals import Approvals
from tests.simulator.features.crashes import ActorCrashes, HostCrashes
from tests.simulator.features.disk import DiskFaults
from tests.simulator.features.offloading import Jobs, Tasks
from tests.simulator.features.quiesce import Quiesce
from tests.simulator.features.turns import Turns
from tests.simulator.features.writes import Writes


@attrs.frozen
class Stop:
    """The host said, at this tick and time, that a turn is stopped."""

    verb: str
    life: object
    address: str
    turn: int | None
    tick: int
    time: float


class Cancels(Feature):
    """Cancels turns, and judges those and the abandons of `Quiesce`."""

    chance = 0.45
    checks = ("cancel",)
    events = (
        *("cancel True", "cancel False", "cancel with the store down"),
        *("cancel across hosts", "cancel of an approved call", "abandon"),
    )

    def __init__(self, world):
        super().__init__(world)
        self._stops = []
        self._refusals = []  # Cancels that said False of a turn that was open all the while.
        self._revocations = []  # Pairs of a stop and the name of a call that was approved.

    def actions(self):
        abandon = {self.abandon: 0.7} if self.world.get(Quiesce) else {}
        outage = {self.stop_in_an_outage: 1} if self.world.get(DiskFaults) else {}
        approved = {self.approve_and_cancel: 1} if self.world.get(Approvals) else {}
        return {self.cancel: 3, self.send_and_cancel: 1} | abandon | outage | approved

    async def approve_and_cancel(self, life):
        await self.world.get(Approvals).decide(life)
        approved = [each for each in ADDRESSES if self._approved(each, surely=True)]
        if approved and life.host:
            await self.cancel(life, self.rng.choice(approved))

    async def abandon(self, life):
        await self.world.get(Quiesce).quiesce(life, abandon=True)

    async def send_and_cancel(self, life):
        writes, address = self.world.get(Writes), self.rng.choice(ADDRESSES)
        await writes.deliver(life, [writes.new_for_api(address)])
        if life.host:
            await self.cancel(life, address)

    async def stop_in_an_outage(self, life):
        """Chance alone would seldom line up a turn at work, an outage, a cancel and a crash."""
        world, rng, turns = self.world, self.rng, self.world.get(Turns)
        at_work = [it for it in (*turns.requests, *turns.runs) if it.life is life and not it.ended]
        if not at_work:
            return
        world.get(DiskFaults).set_rates(life.machine, {"store": 1})
        try:
            if world.get(Quiesce) and rng.random() < 0.5:
                await self.abandon(life)
            else:
                await self.cancel(life, rng.choice(at_work).address)
            if life.host and world.get(HostCrashes):
                await world.get(HostCrashes).crash_host(life)
        finally:
            world.get(DiskFaults).set_rates(life.machine, {})

    async def cancel(self, life, address=None):
        store, world, host = self.store, self.world, life.host
        busy = [each for each in ADDRESSES if store.is_in_turn(each)]
        address = address or self.rng.choice([*busy, *busy, *ADDRESSES])
        turn, was_open = store.turns_ended(address), store.is_in_turn(address)
        approved = self._approved(address, surely=True)
        world.note(f"cancel {address} on {life.machine.name}")
        cancelled = await host.cancel(address)
        if not life.alive:
            return
        world.saw(f"cancel {cancelled}", address)
        if cancelled and not host.status().store_available:
            world.saw("cancel with the store down")
        stop = Stop("cancel", life, address, turn, world.tick(), trio.current_time())
        self._revocations += [(stop, name) for name in approved]
        if store.turns_ended(address) != turn or not store.is_in_turn(address):
            return  # The turn has ended meanwhile, so all that it sends was stored before.
        if cancelled and (was_open or not self._may_have_other_work(address)):
            self._stops.append(stop)  # Otherwise True may be for that, and this turn a later one.
        elif not cancelled and was_open:
            self._refusals.append(stop)

    def _may_have_other_work(self, address):
        """A cancel also stops approved calls, jobs and tasks."""
        offloading = filter(None, map(self.world.get, (Jobs, Tasks)))
        started = [stored for feature in offloading for stored in feature.started().values()]
        has_offloaded = any(stored.entry.address == address for stored in started)
        return has_offloaded or self._approved(address, surely=False)

    def _approved(self, address, *, surely):
        approvals, homes = self.world.get(Approvals), self.world.get(Turns).homes
        decided = approvals.decisions.items() if approvals else ()
        given = [name for name, it in decided if (it.approved if surely else it.may_be_approved)]
        return [name for name in given if homes[name] == address]

    # Judging.

    def judge(self):
        turns = self.world.get(Turns)
        for stop in (*self._stops, *self._abandoned()):
            self._judge_stop(stop)
        for stop in self._refusals:
            went_on = [it for it in turns.requests if self._follows(it, stop)]
            self.check("cancel", not went_on, f"a cancel of {stop.address} saw no turn in one")
        for stop, name in self._revocations:
            calls = self.store.calls[name]
            waited = len(calls) < 2 or calls[1].entry.stamp.tick > stop.tick
            self.world.seen["cancel of an approved call"] += waited
            started = self.world.get(Approvals).effects(name)
            self.check("cancel", not (waited and started), f"a cancel left {name} approved")

    def _abandoned(self):
        quiesce, world = self.world.get(Quiesce), self.world
        for abandon in quiesce.abandons if quiesce else ():
            is_calm = world.was_calm(abandon.asked_time, abandon.answered_time)
            if len(world.machines) > 1 and not is_calm:
                continue  # Without the store, no host can keep another from a turn.
            for address, turn in sorted(self._turns_of(abandon)):
                # With no disk to take the cancel, the host can only say so, and list the turn.
                if address not in abandon.mode.unabandonable or not abandon.had_no_files:
                    world.seen["abandon"] += 1
                    when = abandon.answered, abandon.answered_time
                    yield Stop("abandon", abandon.life, address, turn, *when)

    def _turns_of(self, abandon):
        """Those that the abandon listed, and those that it found at work and did not wait out."""
        turns, crashes = self.world.get(Turns), self.world.get(ActorCrashes)
        found = {each for each in abandon.turns.items() if each[0] in abandon.mode.unabandonable}
        has_other_cause = abandon.life.stop.is_set() or any(
            abandon.asked_time <= time <= abandon.answered_time
            for time in (crashes.times if crashes else ())
        )
        for work in (*turns.requests, *[run for run in turns.runs if not run.remote]):
            if work.life is abandon.life and work.tick < abandon.answered:
                ended = work.ended or math.inf
                was_cut = work.interrupted and ended > abandon.asked
                if (was_cut or ended > abandon.answered) and not has_other_cause:
                    found.add((work.address, work.turn))
        return found

    @staticmethod
    def _follows(work, stop):
        return (work.address, work.turn) == (stop.address, stop.turn) and work.tick > stop.tick

    def _judge_stop(self, stop):
        turns, after = self.world.get(Turns), f"after the {stop.verb} of {stop.address}"
        own = [it for it in turns.requests if (it.address, it.turn) == (stop.address, stop.turn)]
        self.world.seen["cancel across hosts"] += any(
            request.life.machine is not stop.life.machine for request in own
        )
        for request in own:
            if request.tick > stop.tick and request.life.machine is stop.life.machine:
                self.check("cancel", False, f"the model was asked {after}")
        for run in turns.runs:
            if self._follows(run, stop):
                is_elsewhere = run.life.machine is not stop.life.machine
                was_committed = is_elsewhere and run.call.entry.stamp.tick < stop.tick
                was_on_the_wire = run.remote and run.time == stop.time
                self.check(
                    "cancel", was_committed or was_on_the_wire, f"{run.name} started {after}"
                )
        for departure in self.world.departures:
            source = departure.source
            if (source.address, source.turn) == (stop.address, stop.turn):
                # An abandon does not wait for a commit that the store has been handed.
                taken = source.stamp.began if stop.verb == "abandon" else source.stamp.tick
                complaint = f"the {departure.kind} {departure.name} left {after}"
                self.check("cancel", taken < stop.tick, complaint)
