"""`tarry demo`: a real host in a temporary folder, with traffic to watch."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import trio

from tarry.actors.runtime.nurseries import until
from tarry.api.host import Host
from tarry.api.opening import open_host
from tarry.console import terminal
from tarry.console.app import run_console, until_signal
from tarry.console.source import LocalSource
from tarry.console.state import State
from tarry.demo.cast import demo_config
from tarry.demo.scenario import Scenario
from tarry.printing import say

_ROUNDS = 15  # The traffic ends after these rounds, so that a demo left open fills no disk.
_CALM_SECONDS = 30.0


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="tarry-demo-") as folder:
        return trio.run(_run, Path(folder))


async def _run(folder: Path) -> int:
    async with until_signal(), open_host(demo_config(folder)) as host:
        if not terminal.is_usable():
            return await narrate(host)
        state = State()
        async with until(partial(perform, host, state)):
            await run_console(LocalSource(host), state)
    return 0


async def perform(host: Host, state: State) -> None:
    """Play the scenario with its words as the console's caption. Never returns."""

    def caption(text: str) -> None:
        state.caption = text

    await Scenario(host, caption).play(_ROUNDS, _CALM_SECONDS)
    caption("The traffic has ended. Press enter to send a message, or q to quit.")
    await trio.sleep_forever()


async def narrate(host: Host) -> int:
    """Play the scenario once, as lines. Returns 1 if any write is not accounted for."""
    began = trio.current_time()

    def tell(text: str) -> None:
        say(f"{trio.current_time() - began:4.1f}s  {text}")
        sys.stdout.flush()

    async def tell_events() -> None:
        with host.events("turn:reply", "host:mode") as events:
            async for event in events:
                if event.name == "host:mode":
                    tell(f"The host is {'quiesced' if event.data.quiesced else 'serving'}.")
                else:
                    tell(f"  {event.data.agent:18} {event.data.text.replace(chr(10), ' | ')}")

    scenario = Scenario(host, tell)
    async with until(tell_events):
        await scenario.play(rounds=1, calm_seconds=0)
        states = await scenario.count_final_states()
    lost = len(scenario.sent) - states["read"] - states["replaced"]
    tell(
        f"{len(scenario.sent)} writes were accepted: {states['read']} read, {states['replaced']} "
        f"replaced by a newer edit, {lost} lost."
    )
    say("In a terminal, `tarry demo` shows the live console. `tarry init` starts your own host.")
    return 1 if lost else 0
