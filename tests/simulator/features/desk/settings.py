"""Settings: a request has the context and the model that were last acknowledged for its address."""

import re
from collections import defaultdict

import tarry
from tests.simulator import desk_adapter
from tests.simulator.features.desk.base import DeskPart

CONTEXT = re.compile(r"\s*Context k\d{4}\.")


class Settings(DeskPart):
    """Changes and clears settings, and keeps the values that each may have."""

    checks = ("settings",)
    events = ("settings", "request with a context", "request to another model")

    def __init__(self, world):
        super().__init__(world)
        self._possible = defaultdict(lambda: {"context": {""}, "model": {""}})

    def configure(self, setup):
        other = self.desk.model("offline")
        self.world.exits.enter_context(desk_adapter.offline_model_replaced_by(other))

    def steps(self):
        return {self.change_settings: 2.5}

    async def change_settings(self, life):
        rng, context = self.rng, f"Context {self.world.new_name('k')}."
        values = {"context": rng.choice([context] * 3 + [""]), "model": rng.choice(["offline", ""])}
        change = dict(rng.sample(sorted(values.items()), rng.randint(1, 2)))
        async with self.desk.operating(life) as address:
            before = self._possible[address]
            self._possible[address] = before | {k: before[k] | {v} for k, v in change.items()}
            try:
                with self.desk.command(life, "settings", address):
                    await life.host.settings(address, **change)
            except tarry.ConflictError:
                self._possible[address] = before
                raise
            self._possible[address] = before | {key: {value} for key, value in change.items()}

    def on_fork(self, fork):
        self._possible[fork.address] = self._possible[fork.parent]

    def on_desk_request(self, request):
        address, context = request.address, "".join(CONTEXT.findall(request.system)).strip()
        used = {"context": context, "model": "" if request.model == "usual" else request.model}
        self.world.seen["request with a context"] += bool(used["context"])
        self.world.seen["request to another model"] += bool(used["model"])
        for key, value in used.items() if self.desk.is_known(address) else ():
            is_right = value in self._possible[address][key]
            complaint = f"{address} asked with the {key} {value!r}"
            self.desk.check_request(request, "settings", is_right, complaint)
