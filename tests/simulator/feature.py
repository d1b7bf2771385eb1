"""What a feature may add to a run. To join, subclass `Feature` and list it in `features.ALL`."""

import attrs

import tarry

AGENTS = ("a", "b")
ADDRESSES = ("a", "a:1", "b")


@attrs.define
class Setup:
    """The config in the making: keyword arguments of `HostConfig` and of each `AgentConfig`."""

    host: dict = attrs.Factory(dict)
    agents: dict = attrs.Factory(
        lambda: {name: {"tools": [], "wake": [], "approve": []} for name in AGENTS}
    )
    servers: dict = attrs.Factory(dict)
    schedules: dict = attrs.Factory(dict)
    webhooks: dict = attrs.Factory(dict)
    chats: dict = attrs.Factory(dict)
    tokens: dict = attrs.Factory(dict)

    def for_all_agents(self, **options):
        for agent in self.agents.values():
            agent.update(options)

    def add_to_all_agents(self, key, *values):
        for agent in self.agents.values():
            agent[key] += values

    def config(self):
        return tarry.Config(
            host=tarry.HostConfig(**self.host),
            agents={name: tarry.AgentConfig(**agent) for name, agent in self.agents.items()},
            servers=self.servers,
            schedules=self.schedules,
            webhooks=self.webhooks,
            chats=self.chats,
            tokens=self.tokens,
        )


@attrs.frozen
class DivertedPoster:
    """Passes the posts below one URL to `receive(url, body)`, and all others to another poster."""

    url: str
    receive: object
    others: object

    async def post(self, url, body, headers):
        if url.startswith(self.url):
            await self.receive(url, body)
        else:
            await self.others.post(url, body, headers)

    async def aclose(self):
        await self.others.aclose()


class Feature:
    """One part of the product, or one kind of bad luck, with its users and its checks.

    A run has a storm, in which users act and things break, and then heals in two rounds. The
    first leaves broken whatever must not hold up the rest, and the second mends that too.
    """

    chance = 1.0  # The share of seeds that have it.
    needs = ()  # Features that come along with it.
    checks = ()  # The names of its checks. The tests demand a planted bug for each.
    events = ()  # What it passes to `world.saw`. The tests demand that CI's seeds meet each.

    def __init__(self, world):
        self.world = world
        self.rng = world.rng
        self.store = world.store
        self.check = world.check

    # Before the run.

    def configure(self, setup):
        """Add to the config."""

    def actions(self):
        """What users and bad luck do: async functions of a running host's `Life`, with weights."""
        return {}

    # During the run.

    def calls(self, address, name):
        """Tool calls that the model may make, which carry `name` in their arguments."""
        return []

    def prepare_write(self, write):
        """Change a write before it is first sent."""

    def answer_text(self, address, text):
        """Change the text of a model's answer."""
        return text

    def odd_answer(self, address):
        """Give an answer, or an error, in place of the model's usual one."""

    def result_text(self, run, text):
        """Change the result of a tool."""
        return text

    def on_boot(self, life, host):
        """A host has opened."""

    def on_request(self, request):
        """A model is asked for a turn's next step."""

    def on_run(self, run):
        """A tool starts."""

    def on_quiesced(self, life, mode):
        """A quiesce of this host has answered, and no resume came between."""

    def on_stored(self, entries, life):
        """A commit of this host has added entries to histories."""

    # Healing.

    def heal(self):
        """The storm is over."""

    def heal_the_rest(self):
        """The second round begins."""

    async def tend(self, life):
        """Do what an operator would. It is called again and again until all work is finished."""

    def extra_seconds(self):
        """How much longer than usual a round of healing may take."""
        return 0

    def unfinished(self):
        """The work that is still owed, as pairs of a check's name and a complaint."""
        return ()

    # The verdict.

    def judge(self):
        """Check the whole run."""

    async def cross_check(self, host):
        """Check what the public API says of the run."""
