"""The console's tasks: one watches the host, one reads keys, and one draws."""

import io
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio
from rich.console import Console

from tarry.actors.mailbox import Signal
from tarry.actors.runtime.nurseries import until
from tarry.console.controls import Controls
from tarry.console.source import Source
from tarry.console.state import State
from tarry.console.terminal import Terminal, open_terminal
from tarry.console.view.frame import frame
from tarry.console.watch import Watch

_FRAME_SECONDS = 1 / 15
_STALEST_SECONDS = 2.0
# The console rests this long for each second of drawing, so that a busy host keeps its processor.
_REST_WHEN_CALM, _REST_WHEN_BUSY = 5, 80


def paint(state: State, console: Console) -> list[str]:
    with console.capture() as capture:
        console.print(frame(state, console.width, console.height), end="")
    return capture.get().split("\n")[: console.height]


async def run_console(source: Source, state: State, *, quit_warning: str = "") -> None:
    """Returns when the user quits, or the terminal goes away."""
    changed, pressed = Signal(), Signal()

    def redraw_now() -> None:
        changed.notify()
        pressed.notify()

    async def draw(terminal: Terminal) -> None:
        console = Console(file=io.StringIO(), force_terminal=True)
        with suppress(OSError):
            while True:
                change, press, began = changed.listen(), pressed.listen(), trio.current_time()
                state.now, console.size = time.time(), terminal.size
                lines = paint(state, console)
                spent = trio.current_time() - began
                await terminal.draw(lines)
                rest = _REST_WHEN_BUSY if state.pulse.busy else _REST_WHEN_CALM
                with trio.move_on_after(min(max(_FRAME_SECONDS, spent * rest), _STALEST_SECONDS)):
                    await press.wait()
                await change.wait()
        nursery.cancel_scope.cancel()

    async def follow_size(terminal: Terminal) -> None:
        with trio.open_signal_receiver(signal.SIGWINCH) as resizes:
            async for _ in resizes:
                terminal.forget()
                redraw_now()

    watch = Watch(source, state, changed.notify)
    async with open_terminal(state.log) as terminal, trio.open_nursery() as nursery:
        controls = Controls(source, state, watch, nursery, redraw_now, quit_warning)
        nursery.start_soon(watch.run)
        nursery.start_soon(draw, terminal)
        nursery.start_soon(follow_size, terminal)
        with suppress(EOFError):
            while True:
                for key in await terminal.read_keys():
                    if key == "c-l":
                        terminal.forget()
                    controls.press(key)
                    redraw_now()
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def until_signal() -> AsyncIterator[None]:
    """Cancel the block at a signal, whose default action would not give the terminal back."""
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with until(partial(anext, signals)):
            yield
