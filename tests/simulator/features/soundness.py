"""The host as a whole: it comes to rest, settles only between appends, and passes its audit."""

from tests.simulator import adapter
from tests.simulator.feature import ADDRESSES, Feature


class Soundness(Feature):
    """Checks that belong to every run."""

    checks = ("settling", "bounded", "audit")

    def unfinished(self):
        for machine in self.world.machines:
            host = machine.current.host
            if host is None:
                if machine.down_until < float("inf"):
                    yield "bounded", f"the host on {machine.name} does not boot"
            elif adapter.has_recovery_file(machine) or not host.status().store_available:
                yield "bounded", f"{machine.name} has not gone back to a healthy store"
            elif (mode := host.host_mode()).quiesced or mode.deferred_writes or mode.active_turns:
                yield "bounded", f"work is left on {machine.name}: {mode}"

    def judge(self):
        overlaps = sum(machine.overlaps for machine in self.world.machines)
        self.check("settling", not overlaps, "settling ran in mid-append")
        for problem in adapter.audit_problems(self.world.machines[0].db):
            self.check("audit", False, problem)

    async def cross_check(self, host):
        """The other checks read the store behind the host's back. Users must see the same."""
        for address in ADDRESSES:
            mark = self.store.read_marks.get(address, 0)
            seen = [(e.seq, e.message) for e in self.store.histories[address] if e.seq <= mark]
            shown = [(e.seq, e.message) for e in await host.history(address) if e.seq <= mark]
            self.check("read-is-final", shown == seen, f"the history of {address} was rewritten")
