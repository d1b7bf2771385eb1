"""Slack in the suite, once for each of its transports."""

import html
import re

from tests.chats.driver import Driver, Seen, eventually
from tests.chats.fake_slack import APP_TOKEN, BOT_USER, SECRET, TOKEN, FakeSlack


def seen(message):
    blocks = message.get("blocks")
    marked, code, shown = [], [], []
    for block in blocks or [{"type": "section", "text": {"text": message["text"]}}]:
        if block["type"] == "section":
            marked.append(block["text"]["text"])
            shown.append(html.unescape(marked[-1]))
        elif block["type"] == "rich_text":
            code.append(block["elements"][0]["elements"][0]["text"])
            shown.append(code[-1])
    return Seen(
        id=message["ts"],
        text="\n".join(shown),
        thread=None if message.get("thread_ts") == message["ts"] else message.get("thread_ts"),
        bold=re.findall(r"(?<!\*)\*([^*\n]+)\*(?!\*)", "\n".join(marked)),
        code=code,
        pings=any(
            re.search("<[!@]|@(channel|here|everyone)", t) for t in [*marked, message["text"]]
        ),
        has_buttons=any(block["type"] == "actions" for block in blocks or []),
    )


class SlackDriver(Driver):
    """Acts as people on a `FakeSlack`."""

    ping_text = "<!channel> <!here> <@UALICE> <!subteam^S1> @everyone"

    def __init__(self, *, uses_socket):
        self.uses_socket = uses_socket
        self.slack = FakeSlack()

    async def start(self, nursery):
        await self.slack.start(nursery)

    def config(self):
        secret = {"app_token": APP_TOKEN} if self.uses_socket else {"signing_secret": SECRET}
        return {"platform": "slack", "url": self.slack.url, "token": TOKEN, **secret}

    def id_of(self, person):
        return f"U{person.upper()}"

    async def host_started(self, hook_url):
        if self.uses_socket:
            await eventually(lambda: self.slack.sockets)
        else:
            await eventually(lambda: "auth.test" in self.slack.calls)
            self.slack.hook_url = hook_url

    async def host_stopped(self):
        self.slack.hook_url = None
        await eventually(lambda: not self.slack.sockets)
        self.slack.calls.clear()

    async def direct_room(self, person):
        return self.slack.add_room("D")

    async def shared_room(self):
        return self.slack.add_room("C")

    async def say(self, room, person, text, *, mention=False, thread=None, to=None, upload=None):
        fields = {"bot_id": "BROBOT"} if person == "robot" else {}
        if upload:
            self.slack.files[path := f"/files-pri/{upload.name}"] = upload.data
            file = {"name": upload.name, "mimetype": upload.media_type, "size": len(upload.data)}
            fields["files"] = [{**file, "url_private": self.slack.url + path}]
            fields["subtype"] = "file_share"
        text = (f"<@{BOT_USER}> " if mention else "") + html.escape(text, quote=False)
        user = self.id_of(person)
        return self.slack.add_message(room, user=user, text=text, thread_ts=thread, **fields)

    async def edit(self, room, person, id, text):
        self.slack.edit(room, id, text)

    async def delete(self, room, person, id):
        self.slack.delete(room, id)

    async def press(self, room, person, id, decision):
        self.slack.press(room, self.id_of(person), id, decision.capitalize())

    async def posts(self, room):
        return [seen(each) for each in self.slack.rooms[room].values() if each["user"] == BOT_USER]

    async def is_typing(self, room):
        return bool(self.slack.statuses.get(room))

    async def send_malformed(self, room):
        self.slack.send_event(room, {"user": "UALICE", "text": ["not", "text"]})

    async def set_revoked(self, is_revoked):
        self.slack.is_revoked = is_revoked

    async def limit_rate(self):
        self.slack.failures["chat.postMessage"] = [429]

    async def remove_room(self, room):
        del self.slack.rooms[room]


DRIVERS = {
    "slack-socket": lambda request: SlackDriver(uses_socket=True),
    "slack-events": lambda request: SlackDriver(uses_socket=False),
}
