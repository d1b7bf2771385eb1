"""What all the addresses of one agent share."""

from functools import partial

import attrs
import orjson

from tarry.actors.agent.breaker import Breaker
from tarry.actors.agent.ledger import Ledger
from tarry.actors.agent.showing import ENTRY_SHARE, ENTRY_TOKENS, tokens_of
from tarry.actors.core import Core
from tarry.actors.jobs import Job
from tarry.actors.models import prices
from tarry.actors.models.base import Model
from tarry.actors.models.choose import choose_models
from tarry.actors.models.http import HttpModel
from tarry.actors.models.offline import OfflineModel
from tarry.actors.slot import Bell
from tarry.actors.tools.base import Middleware, ToolSpec
from tarry.actors.tools.messaging import messaging_tools
from tarry.actors.tools.python import function_tool, load_function
from tarry.actors.tools.recall import recall_tools
from tarry.actors.tools.toolbox import Toolbox
from tarry.messages.config.agent import Price
from tarry.messages.errors import ConfigError
from tarry.messages.history import View

SILENCE = "NO_REPLY"  # An answer of just this ends the turn with nothing said.
LEAST_ROOM_TOKENS = 200

_ON_SILENCE = f"Your final answer is posted. When none is called for, answer just {SILENCE}."
_FLUSH_BYTES_PER_TOKEN = 2  # Short writes, with their headers, take this many more tokens.


@attrs.define
class Route:
    """A model that the agent may call."""

    model: Model
    breaker: Breaker
    rates: prices.Rates | None  # None while the price is unknown.
    lookup: "partial[prices.Rates | None] | None" = None  # Until it has been run.
    job: Job[prices.Rates | None] | None = None


class Kit:
    """Building one, and loading its tools, raise `ConfigError` if the agent cannot run."""

    def __init__(self, core: Core, name: str, ledger: Ledger) -> None:
        config = self.config = core.config.agents[name]
        self.name = name
        self.ledger = ledger
        self.toolbox = Toolbox()
        self.middleware: list[Middleware] = []
        self.recovered = Bell()  # One of its models answers again.
        self.is_restored = False  # Its breakers and spend have been read from the store.
        self.takes_tools = True  # False once its server has turned down the built-in ones.
        self.learned_room = 0  # The last `View.room_tokens` that one of its addresses stored.
        is_posted = config.servers or config.reply_url
        self.system = f"{config.system}\n\n{_ON_SILENCE}".lstrip() if is_posted else config.system
        self._core = core
        self._recall_tools = self._built_in_tools = 0
        self._weighed: tuple[tuple[ToolSpec, ...] | None, int] = None, 0
        models = choose_models(config, core.platform.start_job)
        self.routes = [self._route(model, place) for place, model in enumerate(models)]
        self.model = models[0]

    def load_tools(self) -> None:
        folder = self._core.config.folder
        functions = [
            function_tool(load_function(tool, folder) if isinstance(tool, str) else tool)
            for tool in self.config.tools
        ]
        names = [tool.spec.name for tool in functions]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ConfigError(f"agents.{self.name}.tools has two tools named {twice!r}")
        recall = recall_tools(self._core, lambda: int(self._least_room * ENTRY_SHARE))
        built_in = [*recall, *messaging_tools(self._core, self.name)]
        if taken := next((t.spec.name for t in built_in if t.spec.name in names), None):
            raise ConfigError(f"agents.{self.name}.tools: the name {taken!r} is a built-in tool's")
        self._recall_tools, self._built_in_tools = len(recall), len(built_in)
        self.toolbox.set("functions", functions)
        self.toolbox.set("host", built_in)

    @property
    def has_own_tools(self) -> bool:
        return len(self.toolbox.specs) > self._built_in_tools

    def offered(self, *, history_is_hidden: bool) -> tuple[ToolSpec, ...]:
        """An agent with no other tools gets the history tools only once they have a use."""
        specs = self.toolbox.specs
        if not self.takes_tools and not self.has_own_tools:
            return ()
        return specs if history_is_hidden or len(specs) > self._recall_tools else ()

    @property
    def fixed_tokens(self) -> int:
        """What the system prompt and the tools take of each request."""
        specs = self.toolbox.specs
        if self._weighed[0] is not specs:
            tools = orjson.dumps([attrs.astuple(spec, recurse=False) for spec in specs]).decode()
            framing = 2 * ENTRY_TOKENS * len(specs) + ENTRY_TOKENS
            self._weighed = specs, tokens_of(self.system) + tokens_of(tools) + framing
        return self._weighed[1]

    @property
    def room(self) -> int:
        """The tokens that are left for entries."""
        return max(LEAST_ROOM_TOKENS, self._spare_tokens)

    def room_for(self, view: View) -> int:
        return min(self.room, view.room_tokens) if view.room_tokens else self.room

    @property
    def flush_bytes(self) -> int:
        return int(self._least_room * ENTRY_SHARE * _FLUSH_BYTES_PER_TOKEN)

    def verdict(self) -> str | None:
        """Why even the smallest request would not fit the context, if it would not."""
        if self._spare_tokens >= LEAST_ROOM_TOKENS:
            return None
        budget = self.config.context_tokens
        smallest = budget - self._spare_tokens + LEAST_ROOM_TOKENS
        return (
            f"its smallest request and answer take about {smallest} tokens of a budget of {budget}"
        )

    async def price(self, route: Route) -> None:
        """Finish the route's look-up, off the loop."""
        if route.lookup:
            job = route.job = route.job or self._core.platform.start_job(route.lookup)
            route.rates, route.lookup = await job.wait_result(), None

    async def aclose(self) -> None:
        for route in self.routes:
            await route.model.aclose()

    @property
    def _spare_tokens(self) -> int:
        return self.config.context_tokens - self.config.output_tokens - self.fixed_tokens

    @property
    def _least_room(self) -> int:
        return min(self.room, self.learned_room) if self.learned_room else self.room

    def _route(self, model: Model, place: int) -> Route:
        price_key = "fallback_price_per_million" if place else "price_per_million"
        price: Price | None = getattr(self.config, price_key)
        price = price or (prices.FREE if isinstance(model, OfflineModel) else None)
        breaker = Breaker(self._core, self.name, model, place, self.recovered)
        route = Route(model, breaker, prices.Rates.flat(price) if price else None)
        if not price and isinstance(model, HttpModel):
            provider, endpoint = model.name.partition(":")[0], model.endpoint
            route.lookup = partial(prices.look_up, provider, endpoint.model, endpoint.base_url)
        if self.config.daily_usd is not None or self._core.config.host.daily_usd is not None:
            if route.lookup:
                route.rates, route.lookup = route.lookup(), None
            if not route.rates:
                raise ConfigError(
                    f"daily_usd cannot be kept, as the price of {model.name} is unknown. Set "
                    f"agents.{self.name}.{price_key} = {{ input_usd = …, output_usd = … }}"
                )
        return route
