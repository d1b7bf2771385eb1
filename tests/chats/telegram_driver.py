"""A strict fake of Telegram's Bot API, which is also the suite's driver for it.

It has only the fields that Bot API 10.3 documents, and refuses any other. Anything that Telegram
would refuse as a bad request fails the test, unless the test asked for it.
"""

import itertools
import json
import re
import time

import hypercorn
import hypercorn.trio
import trio

from tests.chats.driver import Driver, Seen, eventually

TOKEN = "7000:AAsecret-of_the-bot"
BOT = {"id": 7000, "is_bot": True, "first_name": "Tarry", "username": "tarry_bot"}
IDS = {"alice": 1001, "bob": 1002, "mallory": 1003, "robot": 2001}
STYLES = {"bold", "italic", "strikethrough", "code", "pre", "blockquote", "text_link"}


class Refusal(Exception):
    def __init__(self, status, description, **parameters):
        self.status = status
        self.body = {"ok": False, "error_code": status, "description": description}
        self.body |= {"parameters": parameters} if parameters else {}


def units(text):
    return len(text.encode("utf-16-le")) // 2


def marked(text, entity):
    start = 2 * entity["offset"]
    return text.encode("utf-16-le")[start : start + 2 * entity["length"]].decode("utf-16-le")


def pings(text, entities):
    code = [each for each in entities if each["type"] in ("code", "pre")]
    starts = [units(text[: found.start()]) for found in re.finditer(r"(?<!\w)@\w", text, re.ASCII)]
    return any(each.get("url", "").startswith("tg:") for each in entities) or any(
        not any(0 <= start - each["offset"] < each["length"] for each in code) for start in starts
    )


def check_text(text, entities):
    assert text.strip() and units(text) <= 4096 and len(entities) <= 100
    for entity in entities:
        assert entity["type"] in STYLES and entity["length"] > 0
        assert units(marked(text, entity)) == entity["length"]
        assert ("url" in entity) == (entity["type"] == "text_link")


def user(person):
    return {"id": IDS[person], "is_bot": person == "robot", "first_name": person.title()}


class Telegram(Driver):
    """Owns the rooms, and the updates that the bot has not confirmed."""

    lacks = frozenset({"delete"})
    ping_text = "@alice_a @*bob_bb* [you](tg://user?id=1001)"

    def __init__(self):
        self.me = BOT | {"can_read_all_group_messages": True}
        self.chats, self.messages, self.files = {}, {}, {}
        self.updates, self.calls = [], []
        self.next_update_id = 500
        self.refusals = {}  # The next call of each of these methods is refused so.
        self.room_refusals = {}
        self.webhook = ""
        self.is_revoked = False
        self._numbers = itertools.count(1)
        self._changed = trio.Event()
        self._long_polls = 0
        self._mistakes = []

    async def start(self, nursery):
        settings = hypercorn.Config.from_mapping(
            bind=["127.0.0.1:0"], errorlog=None, graceful_timeout=0
        )
        [self.url] = await nursery.start(hypercorn.trio.serve, self._serve, settings)

    async def aclose(self):
        assert not self._mistakes

    async def _serve(self, scope, receive, send):
        if scope["type"] == "lifespan":
            while True:
                await send({"type": f"{(await receive())['type']}.complete"})
        data, more = b"", True
        while more:
            piece = await receive()
            if piece["type"] == "http.disconnect":
                return
            data, more = data + piece.get("body", b""), piece.get("more_body")
        try:
            status, body = 200, await self._answer(scope["path"], data)
        except Refusal as refusal:
            status, body = refusal.status, json.dumps(refusal.body).encode()
        except Exception as mistake:
            self._mistakes.append(mistake)
            status, body = 500, b""
        headers = [(b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, path, data):
        is_file, token, name = re.fullmatch(r"(/file)?/bot([^/]+)/(.+)", path).groups()
        if token != TOKEN or self.is_revoked:
            raise Refusal(401, "Unauthorized")
        if is_file:
            return self.files[name.removeprefix("files/")]
        fields = json.loads(data)
        self.calls.append((name, fields))
        if refusal := self.refusals.pop(name, None) or self.room_refusals.get(
            fields.get("chat_id")
        ):
            raise refusal
        if "chat_id" in fields and fields["chat_id"] not in self.chats:
            raise Refusal(400, "Bad Request: chat not found")
        result = await getattr(self, f"_{name}")(**fields)
        return json.dumps({"ok": True, "result": result}).encode()

    async def _getMe(self):
        return self.me

    async def _getWebhookInfo(self):
        return {"url": self.webhook, "pending_update_count": len(self.updates)}

    async def _getUpdates(self, limit, timeout, allowed_updates, offset=0):
        if self.webhook:
            raise Refusal(409, "Conflict: can't use getUpdates method while webhook is active")
        if offset < 0:
            self.updates = self.updates[offset:]
        self.updates = [each for each in self.updates if each["update_id"] >= offset]
        self._long_polls += bool(timeout)
        with trio.move_on_after(timeout):
            while not self.updates:
                await self._changed.wait()
                if not self.updates:
                    break
        assert all(each.keys() <= {"update_id", *allowed_updates} for each in self.updates)
        return self.updates[:limit]

    async def _sendMessage(
        self,
        chat_id,
        text,
        link_preview_options,
        entities=(),
        message_thread_id=None,
        reply_parameters=None,
        reply_markup=None,
    ):
        check_text(text, entities)
        for button in reply_markup["inline_keyboard"][0] if reply_markup else ():
            assert 0 < len(button["callback_data"].encode()) <= 64
        if message_thread_id:
            assert "forum_topic_created" in self.messages[chat_id, message_thread_id]
        to = reply_parameters and reply_parameters["message_id"]
        fields = {"text": text, "entities": entities, "reply_markup": reply_markup}
        return self.add(chat_id, BOT, to=to, topic=message_thread_id, **fields)

    async def _editMessageText(self, chat_id, message_id, text, link_preview_options, entities=()):
        check_text(text, entities)
        message = self.messages[chat_id, message_id]
        changes = {"text": text, "entities": entities, "reply_markup": None}
        assert message["from"] == BOT
        if message | changes == message:
            raise Refusal(400, "Bad Request: message is not modified")
        message |= changes
        return message

    async def _sendChatAction(self, chat_id, action, message_thread_id=None):
        assert action == "typing"
        return True

    async def _sendMessageDraft(
        self, chat_id, draft_id, text, can_stop, entities=(), message_thread_id=None
    ):
        check_text(text, entities)
        assert draft_id and self.chats[chat_id]["type"] == "private"
        return True

    async def _answerCallbackQuery(self, callback_query_id, text):
        assert isinstance(callback_query_id, str) and len(text) <= 200
        return True

    async def _getFile(self, file_id):
        return {"file_id": file_id, "file_unique_id": file_id, "file_path": f"files/{file_id}"}

    def called(self, method):
        return [fields for name, fields in self.calls if name == method]

    def add(self, room, sender, *, to=None, topic=None, **fields):
        """Put a message in a room. Only in a supergroup does a reply name its chain's start."""
        chat, id = self.chats[int(room)], next(self._numbers)
        message = {"message_id": id, "from": sender, "chat": chat, "date": int(time.time())}
        if answered := self.messages.get((chat["id"], int(to or topic or 0))):
            message["reply_to_message"] = {
                key: value for key, value in answered.items() if key != "reply_to_message"
            }
            if chat["type"] == "supergroup":
                message["message_thread_id"] = answered.get("message_thread_id", int(to or topic))
        if topic:
            message |= {"message_thread_id": topic, "is_topic_message": True}
        self.messages[chat["id"], id] = message = message | fields
        return message

    def deliver(self, **content):
        self.updates.append({"update_id": self.next_update_id, **json.loads(json.dumps(content))})
        self.next_update_id += 1
        self.end_poll()

    def end_poll(self):
        self._changed.set()
        self._changed = trio.Event()

    def config(self):
        return {"platform": "telegram", "url": self.url, "token": TOKEN}

    def id_of(self, person):
        return str(IDS[person])

    async def host_started(self, hook_url):
        await eventually(lambda: self._long_polls)

    async def direct_room(self, person):
        self.chats[IDS[person]] = {"id": IDS[person], "type": "private"}
        return self.id_of(person)

    async def shared_room(self, kind="supergroup"):
        id = -1_000_000_000_000 - next(self._numbers)
        self.chats[id] = {"id": id, "type": kind, "title": "Team"}
        return str(id)

    async def say(
        self, room, person, text, *, mention=False, thread=None, to=None, upload=None, topic=None
    ):
        text = f"@{BOT['username']} {text}" if mention else text
        entities = [
            {
                "type": "mention" if found[0][0] == "@" else "bot_command",
                "offset": units(text[: found.start()]),
                "length": units(found[0]),
            }
            for found in re.finditer(r"(?<!\S)(/\w+(@\w+)?|@\w+)", text)
        ]
        fields = {"text": text, "entities": entities}
        if upload:
            self.files[file_id := f"file{next(self._numbers)}"] = upload.data
            file = {"file_id": file_id, "file_name": upload.name, "mime_type": upload.media_type}
            fields = {"caption": text, "caption_entities": entities, "document": file}
        message = self.add(room, user(person), to=to or thread, topic=topic, **fields)
        self.deliver(message=message)
        return str(message["message_id"])

    async def edit(self, room, person, id, text):
        message = self.messages[int(room), int(id)]
        message |= {"text": text, "entities": [], "edit_date": int(time.time())}
        self.deliver(edited_message=message)

    async def press(self, room, person, id, decision):
        message = self.messages[int(room), int(id)]
        [row] = message["reply_markup"]["inline_keyboard"]
        [data] = [each["callback_data"] for each in row if each["text"].lower() == decision]
        query = {"id": str(next(self._numbers)), "from": user(person), "chat_instance": "1"}
        self.deliver(callback_query=query | {"message": message, "data": data})

    async def posts(self, room):
        return [
            self._seen(message)
            for (chat_id, _), message in self.messages.items()
            if chat_id == int(room) and message["from"] == BOT
        ]

    def _seen(self, message):
        text, entities, first = message["text"], message["entities"], message
        while answered := first.get("reply_to_message"):
            first = self.messages[message["chat"]["id"], answered["message_id"]]
        return Seen(
            id=str(message["message_id"]),
            text=text,
            thread=None if first is message else str(first["message_id"]),
            bold=[marked(text, each) for each in entities if each["type"] == "bold"],
            code=[marked(text, each) for each in entities if each["type"] == "pre"],
            pings=pings(text, entities),
            has_buttons=bool(message["reply_markup"]),
        )

    async def is_typing(self, room):
        return any(each["chat_id"] == int(room) for each in self.called("sendChatAction"))

    async def send_malformed(self, room):
        self.deliver(message={"message_id": "seven", "chat": self.chats[int(room)]})

    async def set_revoked(self, is_revoked):
        self.is_revoked = is_revoked
        self.end_poll()

    async def limit_rate(self):
        self.refusals["sendMessage"] = Refusal(429, "Too Many Requests", retry_after=1)

    async def remove_room(self, room):
        self.room_refusals[int(room)] = Refusal(403, "Forbidden: bot was kicked from the chat")


DRIVERS = {"telegram": lambda request: Telegram()}
