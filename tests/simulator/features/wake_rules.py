"""Every wake rule. `Turns` checks that each wake gets a turn, and that each turn had a wake."""

import tarry
from tests.simulator.feature import Feature

RULES = ("always", "never", "debounce", "rate_limit")


class WakeRules(Feature):
    """Tags each write with the name of the rule that it is to match."""

    chance = 0.6
    events = tuple(f"rule {rule}" for rule in RULES)

    def configure(self, setup):
        seconds = self.rng.choice([1, 5])
        waits = {"quiet_seconds": seconds, "longest_wait_seconds": 8, "interval_seconds": seconds}
        rules = [tarry.WakeRule(wake=rule, tags=[rule], **waits) for rule in RULES]
        setup.add_to_all_agents("wake", *rules)
        self._weights = [self.rng.choice([1, 1, 5]) for _ in RULES]

    def prepare_write(self, write):
        [rule] = self.rng.choices(RULES, self._weights)
        if rule == "never" and write.kind == "notice":  # It might rightly stay unrendered.
            return
        self.world.seen[f"rule {rule}"] += 1
        write.tags, write.wakes = (rule,), rule != "never"
