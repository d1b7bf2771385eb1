"""Deferred pushes: a notice that awaits a render is dropped only for a cause."""

import trio

from tests.servers.fake import text
from tests.simulator.feature import Feature
from tests.simulator.features.channels import Channels
from tests.simulator.features.writes import Writes

_FATES = ("content", "content", "content", "nothing", "error", "silence")


class Renders(Feature):
    """Sends notices and answers `push/render`. `Writes` demands each notice that has no excuse."""

    chance = 0.25
    needs = (Channels,)
    checks = ("rendered",)
    events = tuple(f"render gives {fate}" for fate in dict.fromkeys(_FATES))

    def configure(self, setup):
        self._channels = self.world.get(Channels)
        self._channels.handlers["push/render"] = self._render

    def actions(self):
        return {self.notify: 5, self.retract: 0.7}

    async def notify(self, life):
        await self._channels.push(life, deferred=True)

    async def retract(self, life):
        await self._channels.push(life, retract=True)

    def _render(self, life, params):
        name, fate = params["eventId"], self.rng.choice(_FATES)
        self.world.saw(f"render gives {fate}", name)
        for write in self.world.get(Writes).all:
            write.may_vanish |= write.name == name and fate == "nothing"

        async def finish():
            await trio.sleep(self.rng.choice([0, 0.5]))
            return {
                "content": {"result": {"content": text(f"{name} rendered")}},
                "nothing": {"result": {"content": []}},
                "error": {"error": {"code": -32603, "message": "It failed"}},
            }.get(fate)

        return finish
