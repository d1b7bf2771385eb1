"""Forks: each starts with its parent's history, takes on none of its work, and posts if told to."""

import tarry
from tests.simulator.features.desk.base import DeskPart, names_in


class Forks(DeskPart):
    """Forks from any point, and now and then onto an address that is in use."""

    checks = ("fork",)
    events = ("fork", "fork onto an address in use", "request of a fork")

    def __init__(self, world):
        super().__init__(world)
        self.made = {}  # The acknowledged forks, by address.
        self.tried = {}  # The parent of each fork that may exist.
        self.silent = set()

    def steps(self):
        return {self.fork: 2.5, self.fork_onto_an_address_in_use: 0.3}

    async def fork(self, life, parent=None):
        desk, rng = self.desk, self.rng
        async with desk.operating(life, parent) as parent:
            to, posts = desk.new_address(), rng.random() < 0.5
            at = rng.choice([None, rng.randint(1, len(desk.history(parent)) + 1)])
            self.tried[to] = desk.parents[to] = parent
            try:
                with desk.command(life, "fork", to):
                    fork = await life.host.fork(parent, to, at, posts=posts)
            except tarry.ConflictError:
                del self.tried[to], desk.parents[to]
                self.check("fork", not desk.history(to), f"{to} was refused, and has a history")
                raise
            self.made[to] = fork
            self.silent |= set() if posts else {to}
            desk.addresses.append(to)
            desk.stored.add(to)
            desk.tell("on_fork", fork)
        return to

    async def fork_onto_an_address_in_use(self, life):
        desk = self.desk
        async with desk.operating(life) as parent:
            if (to := desk.pick()) in desk.stored:
                self.world.saw("fork onto an address in use")
                await life.host.fork(parent, to)
                self.check("fork", desk.is_doomed(to), f"{to} was in use, and became a fork")

    def on_desk_request(self, request):
        self.world.seen["request of a fork"] += request.address in self.made

    def on_post(self, kind, name, agent):
        """A task's requests are posted as those of its delegator would be."""
        poster = next(it for it in self.desk.lineage(self.desk.homes[name]) if ":task-" not in it)
        is_allowed = poster not in self.silent or self.desk.is_doomed(poster)
        self.check("fork", is_allowed, f"{poster} was to post nothing, and posted {name}")

    def judge(self):
        desk = self.desk
        for address, fork in self.made.items():
            if desk.is_doomed(address):
                continue
            history = desk.history(address)
            shared = [entry for entry in desk.history(fork.parent) if entry.seq <= fork.at]
            is_same = history[: len(shared)] == shared
            self.check("fork", is_same, f"{address} does not begin as {fork.parent} does")
            for entry in history[len(shared) :]:
                if entry.message.source in ("reminder", "approval", "job"):
                    is_own = all(desk.homes[it] == address for it in names_in(entry.message))
                    self.check("fork", is_own, f"{address} has taken on its parent's work")
