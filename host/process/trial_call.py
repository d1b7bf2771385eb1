"""`tarry check --call`: one small real request to each model, with its agent's prompt and tools."""

from collections.abc import Sequence

import trio

from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.diagnosis import GREETING, blame_tools
from tarry.actors.agent.window import start_conversation
from tarry.actors.ports import Attempt, ModelError, ToolSpec
from tarry.models.model import HttpModel
from tarry.plugin import Finding

_CALL_SECONDS = 120.0
_MOST_BAD_TOOLS = 10


class TrialCall:
    """Finds out whether one model takes an agent's requests. It runs no tool."""

    def __init__(self, agent: AgentDefinition, model: HttpModel, key_prefix: str) -> None:
        self._agent = agent
        self._model = model
        self._prefix = key_prefix  # It is "fallback_" for the agent's second model.

    async def run(self) -> list[Finding]:
        profile, tools = self._model.profile, self._agent.toolbox.offered(history_is_hidden=False)
        findings: list[Finding] = []
        try:
            while error := await self._send(taken := profile.tools_taken(tools)):
                is_about_tools = taken and error.kind == "rejected"
                lesson = await blame_tools(taken, error, self._takes) if is_about_tools else None
                if lesson:
                    profile.learn(lesson)
                if profile.tools_taken(tools) is taken or len(findings) == _MOST_BAD_TOOLS:
                    return [
                        *findings,
                        self._say(f"failed: {str(error).rstrip('.')}. {await self._advice(error)}"),
                    ]
                if lesson and lesson.rejected_tools:
                    (name,) = [key.split()[0] for key in lesson.rejected_tools]
                    advice = "Mend its schema, or add it to hide_tools."
                    findings.append(
                        self._say(f"rejects the tool {name}. {advice} It said: {error}")
                    )
        finally:
            await self._model.aclose()
        if (most := profile.current.most_tools) and len(tools) > most:
            advice = "Choose among them with hide_tools or only_tools."
            findings.append(self._say(f"takes {most} tools, and there are {len(tools)}. {advice}"))
        changes = (
            f" It needs these changes: {', '.join(learnt)}."
            if (learnt := profile.describe())
            else ""
        )
        return [*findings, self._say(f"answers.{changes}", is_problem=False)]

    async def _send(self, tools: Sequence[ToolSpec]) -> ModelError | None:
        conversation = start_conversation(self._model, [GREETING])
        with trio.move_on_after(_CALL_SECONDS):
            try:
                await conversation.complete(self._agent.system, tools, Attempt("probe"))
            except ModelError as error:
                return error
            return None
        return ModelError("transient", f"no answer came within {_CALL_SECONDS:g} s")

    async def _takes(self, tools: Sequence[ToolSpec]) -> bool:
        return await self._send(tools) is None

    async def _advice(self, error: ModelError) -> str:
        keys = {name: self._prefix + name for name in ("api_key", "base_url", "model", "options")}
        match error.kind:
            case "auth" if str(error).startswith(("HTTP 404", "HTTP 405", "HTTP 3")):
                advice = "Check {model}, and {base_url}, which often ends in /v1."
            case "auth":
                advice = "Check {api_key}, and that its account has credit and may use this model."
            case "transient":
                advice = "Check {base_url}, and that the server is up."
            case "overflow":
                advice = "Shorten system, hide some tools, or lower max_output_tokens."
            case "refused":
                advice = "Reword system."
            case "rejected" if await self._takes(()):
                advice = "It takes no tools. Choose another model, or turn on its server's support."
            case "rejected":
                advice = "Check {options}, {model} and max_output_tokens."
        return advice.format_map(keys)

    def _say(self, text: str, *, is_problem: bool = True) -> Finding:
        return Finding(f"agents.{self._agent.name}: {self._model.name} {text}", is_problem)


async def try_models(agent: AgentDefinition) -> list[Finding]:
    findings = []
    for route, key_prefix in zip(agent.router.routes, ("", "fallback_"), strict=False):
        if isinstance(route.model, HttpModel):
            findings += await TrialCall(agent, route.model, key_prefix).run()
    return findings
