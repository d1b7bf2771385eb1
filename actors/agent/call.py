"""One tool call, from its place in line to a result that is safe to store."""

import logging
from collections.abc import Awaitable, Callable

import attrs
import trio

from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.agent.senders import run_in
from tarry.actors.agent.turn_log import TurnLog
from tarry.actors.alerts import Alerts
from tarry.actors.host_mode.gate import TurnCancelledError
from tarry.actors.line import Line, LineFullError
from tarry.actors.ports import Invocation, Tool, ToolOutput
from tarry.actors.tool_failure import failure
from tarry.messages import documents, results
from tarry.messages.errors import InvalidInputError
from tarry.messages.frozen import statically_frozen
from tarry.messages.history import Block, Document, Text, check_content
from tarry.messages.secrets import Secrets

logger = logging.getLogger("tarry.tools")

_THE_HOSTS_OWN = (trio.Cancelled, KeyboardInterrupt, GeneratorExit)
# However short a call's deadline is, it may wait this long for a worker to be replaced.
_LEAST_WAIT_SECONDS = 60.0


@statically_frozen
class CallRunner:
    """Runs the calls of one turn that the store has let start. Each ends in a result."""

    agent: AgentDefinition
    log: TurnLog
    alerts: Alerts

    async def run(self, tool: Tool, invocation: Invocation, may_have_run: bool) -> ToolOutput:
        """`may_have_run` says that the call was started before a crash, and is being repeated."""
        if tracer := self.agent.tracer:
            return await tracer.call_tool(
                tool, invocation, lambda traced: self._run(traced, invocation, may_have_run)
            )
        return await self._run(tool, invocation, may_have_run)

    async def _run(self, tool: Tool, invocation: Invocation, may_have_run: bool) -> ToolOutput:
        line = tool.line
        if line and not line.try_enter() and (refusal := await self._wait_in(line)):
            return ToolOutput.error(results.CRASHED if may_have_run else refusal)
        try:
            if self.log.live.cancelled:
                return ToolOutput.error(results.CRASHED if may_have_run else results.NOT_RUN)
            return await self._run_until_deadline(tool, invocation)
        finally:
            if line:
                line.leave()

    async def call(
        self, run: Callable[[Invocation], Awaitable[ToolOutput]], invocation: Invocation
    ) -> ToolOutput:
        return await call_safely(run, invocation, self.agent.secrets)

    async def _wait_in(self, line: Line) -> str | None:
        """Wait for a place. If the call gets none, returns what the model is to be told."""
        live = self.log.live
        seconds = max(self.agent.config.tool_timeout_seconds, _LEAST_WAIT_SECONDS)
        live.activity.why = line.why
        try:
            with live.interruptible(seconds):
                await line.wait_to_enter(live.address, is_urgent=live.is_urgent)
                return None
            return f"The call did not run, as it waited {seconds:g} s for its turn: {line.why}."
        except LineFullError:
            return f"The call did not run, as too many calls wait already: {line.why}."
        except TurnCancelledError:
            return results.NOT_RUN
        finally:
            live.activity.why = ""

    async def _run_until_deadline(self, tool: Tool, invocation: Invocation) -> ToolOutput:
        live, senders = self.log.live, self.agent.senders
        seconds = self.agent.config.tool_timeout_seconds
        try:
            with (live.interruptible if tool.interruptible else live.uninterruptible)(seconds):
                call = self.call(tool.run, invocation)
                if senders:
                    return await run_in(senders.for_call(live.address, self.log.waking_ids), call)
                return await call
        except TurnCancelledError:
            return ToolOutput.error(results.NOT_RUN if tool.atomic else results.INTERRUPTED)
        if not tool.interruptible:
            name = invocation.call.name
            reason = (
                f"A call of {name} has passed its deadline, and goes on. It runs on a thread of "
                "the host's own process, where nothing can stop it."
            )
            self.alerts.alert("tool-stuck", reason, agent=self.agent.name, data={"tools": [name]})
        return ToolOutput.error(f"Outcome unknown: no result within {seconds:g} s. {results.CHECK}")


async def call_safely(
    run: Callable[[Invocation], Awaitable[ToolOutput]], invocation: Invocation, secrets: Secrets
) -> ToolOutput:
    """Make a call, and turn whatever goes wrong into an error result."""
    try:
        return _make_safe(await run(invocation), invocation, secrets)
    except BaseException as error:
        # A tool must not end the host, even by `sys.exit` or by asyncio's cancellation.
        if isinstance(error, _THE_HOSTS_OWN):
            raise
        if isinstance(error, BaseExceptionGroup) and (own := error.subgroup(_THE_HOSTS_OWN)):
            raise own from None  # The tool failed as it was being cancelled.
        return _make_safe(failure(error), invocation, secrets)


def _make_safe(output: ToolOutput, invocation: Invocation, secrets: Secrets) -> ToolOutput:
    """Mask secrets, and keep what no store could take from a commit that others share."""
    if output.traceback:
        _log_traceback(output.traceback, invocation, secrets)
        output = attrs.evolve(output, traceback="")
    try:
        check_content(output.content)
    except InvalidInputError as error:
        return ToolOutput.error(f"The tool ran, but its result cannot be used: {error}.")
    masked = tuple([_without_secrets(block, secrets) for block in output.content])
    return output if masked == output.content else attrs.evolve(output, content=masked)


def _without_secrets(block: Block, secrets: Secrets) -> Block:
    mask = secrets.mask
    if type(block) is Text:
        return block if (masked := mask(block.text)) == block.text else Text(masked)
    if type(block) is not Document:
        return block
    if (text := documents.text_of(block)) and (masked := mask(text)) != text:
        block = documents.with_text(block, masked)
    return attrs.evolve(block, name=block.name and mask(block.name))


def _log_traceback(traceback: str, invocation: Invocation, secrets: Secrets) -> None:
    """The exception may be another process's, so its text is put where a formatter looks."""
    if logger.isEnabledFor(logging.WARNING):
        facts = invocation.call.name, invocation.address, invocation.call.id
        message = "Tool %s of %s raised an exception in %s"
        record = logger.makeRecord(logger.name, logging.WARNING, "", 0, message, facts, None)
        record.exc_text = secrets.mask(traceback).rstrip()
        logger.handle(record)
