"""What happens in the demo: traffic, and a quiesce and a resume in the middle of it."""

import random
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import attrs
import trio

from tarry.api.host import Host
from tarry.messages import json
from tarry.messages.errors import ConflictError
from tarry.messages.writes import Coalesce

REASON = "upgrading the demo"
_QUESTIONS = ("Can I change the address?", "Is it in stock again?", "Thanks, that helped.")
_EDIT_SECONDS = 0.65


def _tool_request(tool: str, **arguments: object) -> str:
    """The text that makes the offline model call a tool."""
    return f"/tool {tool} {json.lenient_dumps(arguments)}"


@attrs.define
class Scenario:
    """The demo's script. It sends the traffic, and remembers each write so as to account for it."""

    host: Host
    say: Callable[[str], None]
    sent: list[tuple[str, str]] = attrs.Factory(list)  # The address and id of each write.
    _random: random.Random = attrs.Factory(lambda: random.Random(0))

    async def play(self, rounds: int, calm_seconds: float) -> None:
        """Each round has one upgrade, and `calm_seconds` of traffic after it."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._traffic)
            for _ in range(rounds):
                await self._upgrade()
                if calm_seconds:
                    await self._calm(calm_seconds)
            nursery.cancel_scope.cancel()

    async def count_final_states(self) -> Counter[str]:
        """Wait for every write's turn, and count the states that their receipts end in."""
        states: Counter[str] = Counter()
        for address, id in self.sent:
            with suppress(ConflictError):  # A write that was replaced gets no reply.
                await self.host.wait_for_reply(address, id)
            states[(await self.host.receipt(address, id)).state] += 1
        return states

    async def _upgrade(self) -> None:
        self.say("A real host on the offline model. Each message is on disk before it is accepted.")
        await self._send("oncall", "pager", _tool_request("disk_usage", host="db-1"))
        await self._edit("disk", "db-1 disk is at {}%", (88, 90, 91))
        await trio.sleep(1)
        if self.host.host_mode().quiesced:  # The user has quiesced the host, and gets to resume it.
            return
        self.say("Quiescing, as for an upgrade. Live turns finish, and no new one starts.")
        await self.host.quiesce(REASON)
        self.say("Messages still come, and wait on disk. An edit replaces its unread version.")
        await self._edit("latency", "api p99 is {} ms", (420, 610, 880, 940))
        await self._send("oncall", "pager", _tool_request("error_rate", service="api"))
        await trio.sleep(_EDIT_SECONDS)
        if (mode := self.host.host_mode()).reason == REASON:
            self.say(
                f"Resuming. The {mode.deferred_writes} writes that waited land once, in order."
            )
            await self.host.resume()

    async def _calm(self, seconds: float) -> None:
        await trio.sleep(seconds / 6)
        if not await self.host.features.approvals.pending():
            await self._send("oncall:incident-7", "pager", _tool_request("rollback", service="api"))
        self.say("Your turn: decide on a rollback, send a message, or quiesce the host yourself.")
        await trio.sleep(seconds * 5 / 6)

    async def _edit(self, key: str, template: str, readings: tuple[int, ...]) -> None:
        for reading in readings:
            await trio.sleep(_EDIT_SECONDS)
            await self._send("oncall", "monitor", template.format(reading), Coalesce(key))

    async def _traffic(self) -> None:
        chance = self._random
        while True:
            await trio.sleep(chance.expovariate(4))
            closed = len(self.sent) // 250  # Old tickets fall asleep, and new ones start.
            ticket, pull = 5 * closed + chance.randint(41, 45), closed + chance.randint(317, 318)
            if (roll := chance.random()) < 0.15:
                await self._send(f"review:pr-{pull}", "ci", _tool_request("run_tests", pull=pull))
            else:
                order = _tool_request("find_order", number=chance.randint(1000, 9999))
                text = order if roll < 0.5 else chance.choice(_QUESTIONS)
                await self._send(f"support:ticket-{ticket}", "chat", text)

    async def _send(
        self, address: str, sender: str, text: str, coalesce: Coalesce | None = None
    ) -> None:
        receipt = await self.host.send(address, text, sender=sender, coalesce=coalesce)
        self.sent.append((address, receipt.id))
