"""How a test acts as people on a chat platform, and sees what the bot has done there.

A platform joins the suite in `test_suite.py` with a file `NAME_driver.py` in this folder:

    DRIVERS = {"name": lambda request: MyDriver()}   # `request` is pytest's. This may skip.
    FIXTURES = {"server": server}                    # These are optional. Any test may use them.

Each test gets a new driver, which must give it a bot and rooms that no other test has used.
"""

from collections.abc import Sequence

import attrs
import trio

from tests.processes import PATIENCE_SECONDS

# Alice and Bob are in `allow`, and only Alice is in `approvers`. Mallory is in neither. The robot
# is another bot, which a glob in `allow` matches but does not name.
PEOPLE = ("alice", "bob", "mallory", "robot")


async def eventually(condition):
    """Poll a plain or async function until its value is true, and return that."""
    with trio.fail_after(PATIENCE_SECONDS):
        while True:
            value = condition()
            if value := await value if hasattr(value, "__await__") else value:
                return value
            await trio.sleep(0.01)


@attrs.frozen
class Upload:
    """A file that a person sends."""

    name: str
    media_type: str
    data: bytes


@attrs.frozen(kw_only=True)
class Seen:
    """One of the bot's messages, as people see it after any edits."""

    id: str
    text: str  # It may have the platform's markup, but must have escapes such as `&lt;` undone.
    thread: str | None = None  # This is the id of the first message of its thread or reply chain.
    bold: Sequence[str] = ()  # These pieces are shown in bold.
    code: Sequence[str] = ()  # These are the contents of its code blocks.
    pings: bool = False  # It notifies the whole room, or someone whom its text names.
    has_buttons: bool = False


class Driver:
    """One platform, real or fake, on loopback. People are named as in `PEOPLE`."""

    # The suite skips what needs any of these: "bots" (the platform marks other bots), "buttons",
    # "delete", "edit", "malformed", "rate_limit", "remove_room", "revoke" and "typing".
    lacks = frozenset()
    ping_text = "@room @channel <!channel> @everyone"  # If sent as it is, this would ping.

    async def start(self, nursery):
        """Get the platform ready. The nursery is cancelled when the test ends."""

    async def aclose(self):
        """Let go of whatever cancelling the nursery does not end."""

    def config(self):
        """The keys of `ChatConfig` that reach the platform: `platform`, `url` and the secrets."""
        raise NotImplementedError

    def id_of(self, person):
        raise NotImplementedError

    async def host_started(self, hook_url):
        """Return once the host would hear a new message. `hook_url` is its `/hooks/NAME`."""
        raise NotImplementedError

    async def host_stopped(self):
        """The host is down until the next `host_started`."""

    async def direct_room(self, person):
        """Return the id of a direct chat of the person and the bot."""
        raise NotImplementedError

    async def shared_room(self):
        """Make a room with the bot and all the people in it, and return its id."""
        raise NotImplementedError

    async def say(self, room, person, text, *, mention=False, thread=None, to=None, upload=None):
        """Send a message, and return its id. The bot gets a room's messages in this order.

        `thread` is the id of a thread's first message. `to` is the id of the message in that
        thread which this one answers. A platform that has only one of the two ignores the other.
        """
        raise NotImplementedError

    async def edit(self, room, person, id, text):
        raise NotImplementedError

    async def delete(self, room, person, id):
        raise NotImplementedError

    async def press(self, room, person, id, decision):
        """Press "approve" or "deny" on one of the bot's messages, or react with a thumb."""
        raise NotImplementedError

    async def posts(self, room):
        """Return the bot's messages as `Seen`, oldest first, without any for a single person."""
        raise NotImplementedError

    async def is_typing(self, room):
        raise NotImplementedError

    async def send_malformed(self, room):
        """Deliver an event that the adapter has to set aside."""
        raise NotImplementedError

    async def set_revoked(self, is_revoked):
        """Refuse the bot's tokens, also on connections that are open, or take them again."""
        raise NotImplementedError

    async def limit_rate(self):
        """Refuse the bot's next message as too fast, and ask for the shortest wait there is."""
        raise NotImplementedError

    async def remove_room(self, room):
        """Delete a shared room, or put the bot out of it."""
        raise NotImplementedError
