"""Posts: each arrives, in order, where its question came from, whatever other addresses suffer."""

from collections import Counter, defaultdict

import attrs
import trio

from tests.simulator import adapter
from tests.simulator.feature import ADDRESSES, Feature
from tests.simulator.features.crashes import ActorCrashes
from tests.simulator.hosts import LIFE
from tests.simulator.records import Stored, name_in

_MISHAPS = ("fails", "hangs", "answer lost", "too fast", "too fast", "refused")
PAUSE_SECONDS = 2  # The `Retry-After` of an HTTP 429.
PROMPT_SECONDS = 5  # On a calm day, a post is tried this soon after its turn has come.


@attrs.frozen
class Letter:
    """Something that the store has promised to post."""

    kind: str
    name: str
    source: Stored  # The entry that it was committed with.
    destination: tuple | None  # A channel and a thread, or None for the agent's `reply_url`.


class Outbox(Feature):
    """Plays the receivers of `reply_url`, and decides the fate of posts to channels too."""

    chance = 0.5
    checks = ("delivery", "origin", "bad-address", "pause")
    events = (
        *("post delivered", "post fails", "post hangs", "post answer lost"),
        *("post too fast", "post refused", "post repeated", "post passes a bad address"),
    )

    def __init__(self, world):
        super().__init__(world)
        # By kind: a function that gives the letter for a name, if the store has one.
        self.kinds = {"reply": self._reply}
        self._tried = {}  # The time of the first attempt, by kind and name.
        self._delivered = {}  # The tick and the time of the first arrival.
        self._refused = set()
        self._paused = {}  # When each life was last told to slow down, by life and URL.
        self._flaky = False
        self._notices = Counter()  # How many posts each destination has had of turns that failed.

    def configure(self, setup):
        self._bad_address = self.rng.choice([None, *ADDRESSES[:2]])
        self._bad_fate = self.rng.choice(["fails", "hangs"])
        for name, agent in setup.agents.items():
            agent["reply_url"] = f"https://{name}.invalid/replies"
        for machine in self.world.machines:
            machine.poster = self

    def actions(self):
        return {self.change_network: 2} if self.rng.random() < 0.6 else {}

    async def change_network(self, life):
        self._flaky = not self._flaky and self.world.healing_since is None
        self.world.set_trouble("network", self._flaky)

    def heal(self):
        self._flaky = False
        self.world.set_trouble("network", False)

    def heal_the_rest(self):
        self._bad_address = None

    async def tend(self, life):
        if self._refused - self._delivered.keys():
            await adapter.outbox_of(life.host).resend()

    # As the host's poster.

    async def post(self, url, body, headers):
        life = LIFE.get()
        letter = self.receive(life, body["text"], None)
        if letter:
            agent = letter.source.address.partition(":")[0]
            self.check("origin", f"//{agent}." in url, f"{letter.name} went to {url}")
            self._check_pause(life, url)
        status = await self.answer(letter)
        if status == 429:
            self._paused[life, url] = trio.current_time()
        if status is None:
            raise adapter.PostError("no answer")
        if status != 200:
            raise adapter.PostError(
                f"HTTP {status}", status, PAUSE_SECONDS if status == 429 else None
            )

    def _check_pause(self, life, url):
        """A pause is kept in memory, so an actor that crashes may forget it."""
        crashes, since = self.world.get(ActorCrashes), self._paused.get((life, url))
        if since is not None and not (crashes and any(time >= since for time in crashes.times)):
            waited = trio.current_time() - since
            is_early = 0 < waited < PAUSE_SECONDS - 0.01
            self.check("pause", not is_early, f"a post came {waited:.2f} s after HTTP 429")

    async def aclose(self):
        """It holds nothing."""

    # Receiving.

    def receive(self, life, text, destination):
        """Check an attempt to post, and return the letter that it carries."""
        if not life.alive:
            return None
        if "[The " in text:  # It says that a turn was stopped, refused or cut off.
            self._notices[destination] += 1
            is_owed = any(map(self.store.is_synced, self._bad_endings()[destination]))
            self.check("origin", is_owed, f"{text} went to {destination}, where no such turn began")
            return None
        name = name_in(text) or ""
        kind = "reply" if name.startswith("r") else "approval" if "approve" in text else "publish"
        letter = self.kinds[kind](name) if kind in self.kinds else None
        self.world.note(f"{life.machine.name} posts the {kind} {name} to {destination or 'a URL'}")
        self.world.depart(kind, name, letter and letter.source)
        if letter:
            complaint = f"the {kind} {name} for {letter.destination} went to {destination}"
            self.check("origin", destination == letter.destination, complaint)
            self._tried.setdefault((kind, name), trio.current_time())
        return letter

    async def answer(self, letter):
        """Take the post or not. Returns the HTTP status, or None for no answer."""
        if letter is None:
            await trio.lowlevel.checkpoint()
            return 200
        key, fate = (letter.kind, letter.name), "delivered"
        if letter.source.address == self._bad_address:
            fate = self._bad_fate
        elif self._flaky and self.rng.random() < 0.6:
            fate = self.rng.choice(_MISHAPS)
        self.world.saw(f"post {fate}", letter.name)
        if fate in ("delivered", "answer lost"):
            self.world.seen["post repeated"] += key in self._delivered
            self._delivered.setdefault(key, (self.world.tick(), trio.current_time()))
            waiting = self._tried.keys() - self._delivered.keys()
            self.world.seen["post passes a bad address"] += bool(self._bad_address and waiting)
        elif fate == "refused":
            self._refused.add(key)
        await trio.sleep(adapter.POST_SECONDS if fate == "hangs" else self.rng.choice([0, 0.3]))
        return {"delivered": 200, "fails": 500, "too fast": 429, "refused": 400}.get(fate)

    # Judging.

    def _reply(self, name):
        entry = self.store.replies.get(name)
        return entry and Letter("reply", name, entry, self.store.origin(entry))

    def _bad_endings(self):
        by_destination = defaultdict(list)
        for entry in self.store.entries():
            if entry.message.ending in ("stopped", "refused", "cut_off"):
                by_destination[self.store.origin(entry)].append(entry)
        return by_destination

    def letters(self):
        names = [*self.store.replies, *self.store.calls]
        found = (letter(name) for letter in self.kinds.values() for name in names)
        return sorted(filter(None, found), key=lambda letter: letter.source.seq)

    def was_delivered(self, kind, name):
        return (kind, name) in self._delivered

    def unfinished(self):
        for letter in self.letters():
            address = letter.source.address
            if not self.was_delivered(letter.kind, letter.name) and address != self._bad_address:
                check = "bad-address" if self._bad_address else "delivery"
                yield check, f"the {letter.kind} {letter.name} of {address} never arrived"
        for destination, endings in self._bad_endings().items() if not self._bad_address else ():
            if self._notices[destination] < len(endings):
                yield "delivery", f"{destination} was not told of a turn that failed"

    def judge(self):
        lines = defaultdict(list)
        for letter in self.letters():
            key = letter.kind, letter.name
            if key in self._delivered and key not in self._refused:  # That one stood aside.
                channel = letter.destination and letter.destination[0]
                lines[letter.source.address, channel].append(letter)
        for line in lines.values():
            tick, time = 0, 0.0
            for letter in line:
                key, due = (letter.kind, letter.name), max(time, letter.source.stamp.time)
                self.check("delivery", self._delivered[key][0] > tick, f"{key} came out of order")
                tick, time = self._delivered[key]
                self._check_prompt(letter, due)

    def _check_prompt(self, letter, due):
        late = self._tried[letter.kind, letter.name] - due
        if late > PROMPT_SECONDS and self.world.was_calm(due, due + late, lingers_seconds=40):
            self.check("bad-address", False, f"{letter.name} waited {late:.0f} s for no cause")
