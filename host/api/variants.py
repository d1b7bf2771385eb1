"""The agent as an address with its own settings has it."""

from collections.abc import Mapping

import attrs

from tarry.actors.agent.context.budget import ContextBudget
from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.router import ModelRouter
from tarry.actors.alerts import Alerts
from tarry.api.agents import AgentBuilder
from tarry.messages.errors import ConfigError
from tarry.messages.turns import Settings
from tarry.messages.writes import agent_of


@attrs.frozen
class Variants:
    """Owns the routers of the models that addresses have chosen and taken a turn with.

    The addresses of one agent that have chosen one model share its router, and so its breaker.
    """

    _agents: Mapping[str, AgentDefinition]
    _builder: AgentBuilder
    _alerts: Alerts
    routers: dict[tuple[str, str], ModelRouter] = attrs.Factory(dict)  # By agent and model.

    async def define(self, address: str, settings: Settings) -> AgentDefinition:
        """Try settings out, and keep nothing. The result is to be looked at, and cannot be run.

        Raises `ConfigError` if the model cannot be used.
        """
        agent = self._agents[agent_of(address)]
        if settings.model is not None and settings.model != agent.config.model:
            tried = await self._builder.other_router(agent, settings.model)
            for route in tried.routes:
                await route.model.aclose()
        return self._with_settings(agent, settings, agent.router)

    def _with_settings(
        self, agent: AgentDefinition, settings: Settings, router: ModelRouter
    ) -> AgentDefinition:
        prompt = agent.prompt.followed_by(settings.context or "")
        return attrs.evolve(
            agent,
            prompt=prompt,
            budget=ContextBudget(agent.config, prompt, agent.toolbox),
            router=router,
            settings=settings,
        )

    async def for_turn(self, address: str, settings: Settings | None) -> AgentDefinition:
        """The config may have changed since the settings were checked, and the turn must go on."""
        agent = self._agents[agent_of(address)]
        if settings is None:
            return agent
        try:
            router = await self._router(agent, settings.model)
        except ConfigError as error:
            reason = f"Its agent's model answers, as its own can no longer be used: {error}"
            self._alerts.alert("settings-unusable", reason, agent=address)
            router = agent.router
        return self._with_settings(agent, settings, router)

    async def _router(self, agent: AgentDefinition, model: str | None) -> ModelRouter:
        if model is None or model == agent.config.model:
            return agent.router
        key = agent.name, model
        if key not in self.routers:
            self.routers.setdefault(key, await self._builder.other_router(agent, model))
        return self.routers[key]
