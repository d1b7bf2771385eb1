import attrs

from tarry.messages.writes import Draft
from tarry.plugin import ChannelSink, Parts
from tarry.store.operation import Operation


async def writes_from(host, address, source):
    return [it for it in await host.history(address) if it.write_id and it.message.source == source]


async def results(host, address):
    return [entry.text for entry in await host.history(address) if entry.role == "tool"]


@attrs.define
class Room:
    """A plugin with a channel, whose writes count as a stranger's."""

    posts: list = attrs.Factory(list)
    context: object = None

    def __call__(self, context):
        async def publish(channel, text, key):
            self.posts.append((channel.id, text))

        self.context = context
        return Parts(sinks={"room": ChannelSink(publish)})

    async def say(self, address, text):
        intake = self.context.intake
        channel = intake.channel("room", "lobby")
        write = intake.from_draft(address, Draft(text), source="chat:strangers", channel=channel)
        await self.context.writer.submit(write).wait()


@attrs.frozen
class DropRows(Operation):
    """Does to one table what erasing an address does."""

    module: object
    address: str

    def apply(self, tx):
        self.module.erase(tx.db, self.address)
        tx.signals.add(self.module.SIGNAL)
