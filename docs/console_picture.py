"""Makes console.svg from a run of the demo: `python docs/console_picture.py`."""

import io
import tempfile
import time
from functools import partial
from pathlib import Path

import trio
from rich.console import Console
from rich.terminal_theme import TerminalTheme

import tarry
from tarry.actors.runtime.nurseries import until
from tarry.console.source import LocalSource
from tarry.console.state import State
from tarry.console.view.frame import frame
from tarry.console.watch import Watch
from tarry.demo import perform
from tarry.demo.cast import demo_config

COLUMNS, LINES = 124, 38
COLOURS = ["1b1e2b", "f2788f", "8fd68a", "edc27a", "7fa8f5", "c39bf5", "6fd3e0", "d5daee"]
THEME = TerminalTheme(
    (22, 24, 35), (213, 218, 238), [tuple(bytes.fromhex(colour)) for colour in COLOURS]
)
# Rich's own template fetches a font from the web.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" xml:space="preserve">
<style>
.{unique_id}-matrix {{
  font-family: "DejaVu Sans Mono", Menlo, Consolas, monospace; font-size: 21px
}}
.{unique_id}-title {{ font-family: sans-serif; font-size: 18px }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def export(renderable, columns, lines):
    console = Console(file=io.StringIO(), record=True, width=columns, height=lines)
    console.print(renderable)
    return console.export_svg(
        title="tarry demo",
        theme=THEME,
        code_format=TEMPLATE,
        font_aspect_ratio=0.602 * 21 / 20,
        unique_id="tarry",
    )


async def record(folder):
    """The state during the second upgrade, when the charts have filled."""
    state = State()
    async with tarry.open_host(demo_config(folder)) as host:
        watch = Watch(LocalSource(host), state, lambda: None)
        watch.select("oncall")
        async with until(partial(perform, host, state), watch.run):
            with host.events("host:mode") as changes:
                for _ in ("quiesce", "resume", "quiesce"):
                    await anext(aiter(changes))
            await host.quiesce()  # Waits for the drain.
            await trio.sleep(2.9)
    state.now = time.time()
    return state


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        state = trio.run(record, Path(folder))
    picture = export(frame(state, COLUMNS, LINES), COLUMNS, LINES)
    Path(__file__).with_name("console.svg").write_text(picture, "utf-8")
