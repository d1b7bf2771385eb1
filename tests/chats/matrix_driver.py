"""The suite's driver for Matrix, against a real Synapse."""

import html
import json
import re
from functools import partial, wraps
from itertools import count

import pytest
import trio

from tests.chats.driver import PEOPLE, Driver, Seen
from tests.chats.synapse import running_synapse, text_content


@pytest.fixture(scope="session")
def synapse():
    with running_synapse() as server:
        yield server


@pytest.fixture(scope="session")
def matrix_people(synapse):
    people = {name: synapse.new_user(name.title()) for name in PEOPLE}
    return people | {"admin": synapse.new_user("Admin", is_admin=True)}


def on_thread(method):
    """The host under test shares this process, so a call of Synapse must not block it."""

    @wraps(method)
    async def run(*arguments, **options):
        return await trio.to_thread.run_sync(partial(method, *arguments, **options))

    return run


def _seen(event, content):
    markup = content.get("formatted_body") or html.escape(content["body"])
    relation = event["content"].get("m.relates_to", {})

    def inside(pattern):
        return [html.unescape(each) for each in re.findall(pattern, markup, re.DOTALL)]

    return Seen(
        id=event["event_id"],
        text=html.unescape(re.sub("<[^>]*>", "", markup)),
        thread=relation.get("event_id"),
        bold=inside("<strong>(.*?)</strong>"),
        code=inside("<pre><code[^>]*>(.*?)</code>"),
        pings=content.get("m.mentions") != {} or "@room" in content["body"],
    )


class MatrixDriver(Driver):
    """Each test has a new bot. The people are shared, and join a room when they first use it."""

    # Synapse limits by the clock, and cannot be told to refuse one message. `test_matrix.py` has
    # the test of its rate limit.
    lacks = frozenset({"buttons", "rate_limit"})

    def __init__(self, synapse, people):
        self.people = people
        self.bot = synapse.new_user("Tarry")
        self._members = {}
        self._syncs = count()

    def config(self):
        return {"platform": "matrix", "url": self.bot.server.url, "token": self.bot.token}

    def id_of(self, person):
        return self.people[person].id

    async def host_started(self, hook_url):
        """A host hears what is said from its start on, even before its first sync."""

    @on_thread
    def direct_room(self, person):
        return self._new_room(person, invite=[self.bot.id], is_direct=True)

    @on_thread
    def shared_room(self):
        return self._new_room("alice", name="Team", preset="public_chat")

    def _new_room(self, person, **options):
        room = self.people[person].create_room(**options)
        self._members[room] = [person]
        self.bot.join(room)
        return room

    def _member(self, room, person):
        if person not in self._members[room]:
            self.people[person].join(room)
            self._members[room].append(person)
        return self.people[person]

    @on_thread
    def say(self, room, person, text, *, mention=False, thread=None, to=None, upload=None):
        user = self._member(room, person)
        content = text_content(text, mention=mention and self.bot, thread=thread, to=to)
        if person == "robot":
            content["msgtype"] = "m.notice"
        if upload:
            content |= {
                "msgtype": "m.image" if upload.media_type.startswith("image/") else "m.file",
                "filename": upload.name,
                "url": user.upload(upload.media_type, upload.data),
                "info": {"mimetype": upload.media_type, "size": len(upload.data)},
            }
        return user.send(room, content)

    @on_thread
    def edit(self, room, person, id, text):
        self._member(room, person).edit(room, id, text)

    @on_thread
    def delete(self, room, person, id):
        self._member(room, person).redact(room, id)

    @on_thread
    def press(self, room, person, id, decision):
        self._member(room, person).react(room, id, "👍\ufe0f" if decision == "approve" else "👎🏽")

    @on_thread
    def posts(self, room):
        events, contents = {}, {}
        for event in self.people[self._members[room][0]].messages_of(room, self.bot):
            content = event["content"]
            if "m.new_content" in content:
                contents[content["m.relates_to"]["event_id"]] = content["m.new_content"]
            else:
                events[event["event_id"]], contents[event["event_id"]] = event, content
        return [_seen(event, contents[id]) for id, event in events.items()]

    @on_thread
    def is_typing(self, room):
        # Synapse would answer the same request from its cache, so each has another timeout.
        only = json.dumps({"room": {"rooms": [room], "timeline": {"limit": 1}}})
        answer = self.bot.call("GET", "sync", filter=only, timeout=next(self._syncs))
        events = answer["rooms"]["join"][room]["ephemeral"]["events"]
        return any(self.bot.id in each["content"].get("user_ids", ()) for each in events)

    @on_thread
    def send_malformed(self, room):
        self._member(room, "alice").send(room, {"msgtype": "m.image", "body": "a.png", "url": 7})

    @on_thread
    def set_revoked(self, is_revoked):
        path = f"/_synapse/admin/v2/users/{self.bot.id}"
        self.people["admin"].request("PUT", path, {"locked": is_revoked})

    @on_thread
    def remove_room(self, room):
        self.people["alice"].call("POST", "rooms", room, "kick", body={"user_id": self.bot.id})


DRIVERS = {
    "matrix": lambda request: MatrixDriver(
        request.getfixturevalue("synapse"), request.getfixturevalue("matrix_people")
    )
}
FIXTURES = {"synapse": synapse, "matrix_people": matrix_people}
