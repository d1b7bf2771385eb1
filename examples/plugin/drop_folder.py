"""A Tarry plugin: drop a text file into a folder, and find the agent's reply beside it."""

import re

import attrs
import trio

import tarry
from tarry.plugin import ChannelSink, Command, Parts, Service

EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]+(\.[\w-]+)+")


@attrs.frozen
class Options:
    agent: str
    folder: str = "drop"


def mask_emails(tool, invocation):
    """This middleware keeps the email addresses in any tool's result from the model."""

    def mask(block):
        is_text = isinstance(block, tarry.Text)
        return tarry.Text(EMAIL.sub("[email]", block.text)) if is_text else block

    async def run(invocation):
        output = await tool.run(invocation)
        return attrs.evolve(output, content=tuple(map(mask, output.content)))

    return attrs.evolve(tool, run=run)


def plugin(context):
    options = context.read_options(Options)
    folder = trio.Path(context.config.folder, options.folder)

    async def take(path):
        # The file goes only once its write is on disk. A crash in between sends the same id again.
        write_id = f"{path.name}:{(await path.stat()).st_mtime_ns}"
        try:
            draft = tarry.Draft(await path.read_text("utf-8-sig"), id=write_id)
            await context.send(options.agent, draft, channel=path.stem)
            await path.unlink()
        except (tarry.InvalidInputError, UnicodeError, OSError) as error:
            context.alerts.alert("drop-refused", f"{path.name} was refused: {error}")
            await path.rename(path.with_suffix(".refused"))

    async def watch():
        await folder.mkdir(exist_ok=True)
        while True:
            for name in await waiting():
                await take(folder / name)
            await trio.sleep(0.5)

    async def publish(channel, text, key):
        await (folder / f"{channel.id}.reply").write_text(text, "utf-8")

    async def waiting() -> list[str]:
        """List the files that have not been taken yet."""
        return sorted(path.name for path in await folder.glob("*.txt"))

    return Parts(
        services=[Service("drop-folder", watch)],
        sinks={context.name: ChannelSink(publish)},
        middleware=[mask_emails],
        commands=[Command("drop.waiting", waiting, right="read")],
        validate=lambda: context.intake.agent(options.agent),
    )
