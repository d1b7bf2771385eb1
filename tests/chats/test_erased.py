"""A chat brings nothing of an erased address back."""

from tarry.chats.incoming import Incoming
from tests.chats.driver import eventually


async def test_a_message_that_comes_again_or_is_edited_stays_erased(team, driver, monkeypatch):
    taken, take = [], Incoming.take

    async def take_all_again(incoming, events):
        """Each batch repeats all earlier events, as catching up from an old cursor would."""
        taken.extend(events)
        return await take(incoming, list(taken))

    async def find_address():
        rows = await host.wiring.reader.read(lambda db: db.query("SELECT name FROM addresses"))
        return rows and rows[0][0]

    monkeypatch.setattr(Incoming, "take", take_all_again)
    room = await driver.direct_room("alice")
    async with team.open():
        host = team.host
        first, _ = await team.ask(room, "q1")
        await host.command("agent.erase", address=await eventually(find_address))
        await driver.edit(room, "alice", first, "q2")
        await team.ask(room, "q3")
        assert await team.read(room) == ["q3"]
