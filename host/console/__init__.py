"""The live console."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from tarry.console import terminal
from tarry.console.app import run_console, until_signal
from tarry.console.source import LocalSource
from tarry.console.state import State
from tarry.console.watch import MOST_ADDRESSES
from tarry.messages.errors import ConfigError
from tarry.messages.status import Status

if TYPE_CHECKING:
    from tarry.api.host import Host

logger = logging.getLogger("tarry.console")

_STOPS_THE_HOST = "The host runs in this process, and stops with the console."


def attach(data_dir: Path) -> int:
    """Show the host that runs on `data_dir`, until the user quits. Raises if there is none."""
    trio.run(_attach, data_dir)
    return 0


async def _attach(data_dir: Path) -> None:
    import httpx2

    from tarry.console.remote import RemoteSource

    async with until_signal(), httpx2.AsyncClient(trust_env=False) as client:
        source, state = RemoteSource(data_dir, client), State()
        state.report(await source.call("host.status", Status, addresses=MOST_ADDRESSES))
        if not terminal.is_usable():
            raise ConfigError("The console needs a terminal. In a script, use `tarry status`.")
        await run_console(source, state)


async def show(host: "Host") -> None:
    """Show a host of this process, until the user quits. Without a console, the host goes on."""
    if not terminal.is_usable():
        logger.warning("The console needs a terminal. The host goes on without it")
        await trio.sleep_forever()
    try:
        await run_console(LocalSource(host), State(), quit_warning=_STOPS_THE_HOST)
    except Exception:
        logger.exception("The console crashed. The host goes on")
        await trio.sleep_forever()
