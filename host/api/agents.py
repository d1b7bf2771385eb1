"""From an `[agents.NAME]` table to an agent that can run: its tools, its models and its budget."""

import zlib
from collections.abc import Sequence
from functools import cache, partial

import attrs

from tarry.actors.agent.breaker import Breaker
from tarry.actors.agent.context.budget import ContextBudget
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.profile import ModelProfile
from tarry.actors.agent.provider_line import ProviderLine
from tarry.actors.agent.router import ModelRoute, ModelRouter
from tarry.actors.agent.senders import SenderContexts
from tarry.actors.agent.spend import SpendLimits
from tarry.actors.agent.system_prompt import SystemPrompt
from tarry.actors.agent.toolbox import Toolbox
from tarry.actors.alerts import Alerts
from tarry.actors.intake import Intake
from tarry.actors.line import Line
from tarry.actors.mailbox import Signal
from tarry.actors.platform import Platform
from tarry.actors.ports import Model, Tool
from tarry.actors.reader import Reader
from tarry.messages.config import AgentConfig, Config
from tarry.messages.config.agent import Price
from tarry.messages.errors import ConfigError
from tarry.messages.prices import Rates
from tarry.messages.profiles import HOSTED, Profile
from tarry.messages.secrets import Secrets
from tarry.messages.silence import SILENCE
from tarry.models import prices
from tarry.models.choose import choose_models, with_model
from tarry.models.model import HttpModel
from tarry.models.offline import OfflineModel
from tarry.plugin import Parts
from tarry.remembering.system_files import SystemFiles
from tarry.remembering.watching import Watched
from tarry.tools.functions import load_function
from tarry.tools.messaging import messaging_tools
from tarry.tools.python import users_tool
from tarry.tools.recall import recall_tools
from tarry.tools.workers.supervisor import WorkerSupervisor

_ON_SILENCE = f"Your final answer is posted. When none is called for, answer just {SILENCE}."


@attrs.frozen
class AgentBuilder:
    """Builds the agents of one host. It raises `ConfigError` for one that cannot run."""

    config: Config
    platform: Platform
    plugins: Sequence[Parts]
    spend_limits: SpendLimits
    intake: Intake
    reader: Reader
    alerts: Alerts
    workers: WorkerSupervisor
    secrets: Secrets
    providers: dict[object, ProviderLine] = attrs.Factory(dict)  # The key names an account.
    provider_added: Signal = attrs.Factory(Signal)
    system_files: list[Watched] = attrs.Factory(list)

    def build(self, name: str) -> AgentDefinition:
        config = self.config.agents[name]
        models = choose_models(config, self.platform.start_job)
        providers = self._providers(models)
        routes = [
            self._route(name, config, it, place, providers[place])
            for place, it in enumerate(models)
        ]
        most = config.max_calls_at_once
        share = Line(f"share of {name}", most) if most else None
        recall = recall_tools(self.reader, lambda: budget.entry_tokens, config.timezone)
        messaging = messaging_tools(self.config, name, self.intake, self.alerts)
        functions, references = self._sort_tools(config)
        added = [tool for parts in self.plugins for tool in parts.tools.get(name, ())]
        servers = [each for parts in self.plugins for each in parts.tool_servers.get(name, ())]
        if references:
            servers.insert(0, self.workers.tools_for(references))
        toolbox = Toolbox(config, [*functions, *added], messaging, recall, servers)
        prompt = self._prompt(name)
        budget: ContextBudget = ContextBudget(config, prompt, toolbox)
        return AgentDefinition(
            name=name,
            config=config,
            prompt=prompt,
            toolbox=toolbox,
            middleware=[each for parts in self.plugins for each in parts.middleware],
            budget=budget,
            router=ModelRouter(name, routes, self.spend_limits, share),
            secrets=self.secrets,
            senders=SenderContexts() if functions else None,
        )

    async def other_router(self, agent: AgentDefinition, name: str) -> ModelRouter:
        """A router to a model that the agent's config need not name, under the agent's limits."""
        config = with_model(agent.config, name)
        (model,) = choose_models(config, self.platform.start_job)
        (provider,) = self._providers([model])
        self.provider_added.notify()
        make_route = partial(self._route, agent.name, config, model, 0, provider)
        try:  # Looking a price up is slow, so this runs off the loop.
            route = await self.platform.start_job(make_route).wait_result()
        except _UnknownPriceError:  # Its advice names a key that does not apply to this model.
            raise ConfigError(
                f"daily_usd cannot be kept, as the price of {name} is unknown"
            ) from None
        router = agent.router
        return ModelRouter(agent.name, [route], self.spend_limits, router.share, router.spend_line)

    def _prompt(self, name: str) -> SystemPrompt:
        config, platform = self.config.agents[name], self.platform
        added = [parts.instructions.get(name, "") for parts in self.plugins]
        if paths := [self.config.folder / path for path in config.system_files]:
            files = Watched(name, SystemFiles(paths), platform.start_job, self.alerts, platform.now)
            self.system_files.append(files)
            added.insert(0, files)
        if config.servers or config.reply_url or self.config.posts_to_chats(name):
            return SystemPrompt(config.system.lstrip(), *added, _ON_SILENCE)
        return SystemPrompt(config.system, *added)

    def _sort_tools(self, config: AgentConfig) -> tuple[list[Tool], list[str]]:
        """The tools that run in this process, and the references of those that run in workers."""
        functions, references, platform = [], [], self.platform
        for tool in config.tools:
            if not isinstance(tool, str):
                functions.append(users_tool(tool, platform.run_plain, is_callers=True))
            elif not platform.open_worker or tool.partition(":")[0] in platform.own_modules:
                # A named tool runs on the same kind of loop here as it would in a worker.
                function = load_function(tool, self.config.folder)
                functions.append(users_tool(function, platform.run_plain, is_callers=False))
            else:
                references.append(tool)
        return functions, references

    def _route(
        self,
        agent: str,
        config: AgentConfig,
        model: Model,
        place: int,
        provider_line: ProviderLine | None,
    ) -> ModelRoute:
        """`place` is 0 for the agent's model, and 1 for its fallback."""
        price_key = "fallback_price_per_million" if place else "price_per_million"
        price: Price | None = getattr(config, price_key)
        price = price or (prices.FREE if isinstance(model, OfflineModel) else None)
        profile = model.profile if isinstance(model, HttpModel) else ModelProfile()
        if isinstance(model, OfflineModel):  # Its counts are rough, and it never cuts a request.
            profile = ModelProfile(given=Profile(quirks=frozenset([HOSTED])))
        # What was learnt of one server, or under other options, may not hold for another.
        setup = ascii(model.endpoint.setup) if isinstance(model, HttpModel) else ""
        route = ModelRoute(
            model,
            self._breaker(agent, config, model, place),
            profile,
            profile_fact=f"profile/{agent}/{model.name}/{zlib.crc32(setup.encode())}",
            provider=provider_line,
            rates=Rates.flat(price) if price else None,
        )
        ceilings = config.daily_usd, config.daily_usd_per_address, self.config.host.daily_usd
        needs_price = any(ceiling is not None for ceiling in ceilings)
        if not price and isinstance(model, HttpModel):
            provider, endpoint = model.name.partition(":")[0], model.endpoint
            look_up = partial(prices.look_up, provider, endpoint.model, endpoint.base_url)
            if needs_price:
                route.rates = look_up()
            else:  # The look-up is slow, so it waits for the first call, and runs off the loop.
                route.look_up_rates = cache(lambda: self.platform.start_job(look_up))
        if needs_price and not route.rates:
            raise _UnknownPriceError(
                f"daily_usd cannot be kept, as the price of {model.name} is unknown. Set "
                f"agents.{agent}.{price_key} = {{ input_usd = …, output_usd = … }}"
            )
        return route

    def _providers(self, models: Sequence[Model]) -> list[ProviderLine | None]:
        """Agents that use one server with one key share a line."""
        lines: list[ProviderLine | None] = []
        for model in models:
            line = None
            if isinstance(model, HttpModel):
                new, key = ProviderLine(f"account of {model.name}"), model.endpoint.account
                line = self.providers.setdefault(key, new)
                if line in lines:  # A fallback could never help from its first model's line.
                    line = self.providers.setdefault((key, model.name), new)
            lines.append(line)
        return lines

    def _breaker(self, agent: str, config: AgentConfig, model: Model, place: int) -> Breaker:
        # A restart with any of these changed may have mended the fault, and owes no wait.
        setup = (
            (config.base_url, config.fallback_base_url)[place],
            config.stream_idle_seconds,
            config.stream_total_seconds,
        )
        fact_name = f"breaker/{agent}/{place}/{model.name}/{zlib.crc32(ascii(setup).encode())}"
        return Breaker(agent, model.name, fact_name, self.alerts, self.platform.now)


class _UnknownPriceError(ConfigError):
    """A ceiling in dollars is set, and a model has no known price."""
