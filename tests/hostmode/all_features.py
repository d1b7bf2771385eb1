"""Webhooks, approvals, replies and a chat server around one real host, and what each may rely on.

Every message is a token, such as `red-7` or `hook-12`, which names where it came from. The offline
model echoes tokens and the tools return them, so any post shows whose questions it answers.
"""

import http.client
import itertools
import json
import re
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tests.hostmode import chat_server
from tests.processes import wait_until
from tests.work.helpers import Chat

ADDRESSES = ("a", "a:1", "a:2")
_TOKEN = re.compile(r"\b(?:red|blue|hook|\d)-\d+\b")
_HOST_IS_DOWN = (OSError, http.client.HTTPException, ValueError)
_CONFIG = """
[agents.a]
model = "offline"
tools = ["marking:mark", "guarding:guarded"]
approve = ["guarded"]
servers = ["chat"]
reply_url = "{reply_url}"
context_tokens = 10_000_000
max_steps = 1_000_000
max_replies_per_hour = 10_000_000

[servers.chat]
command = "{python}"
args = ["-I", "-S", "{server}"]
grant = ["channels.*"]

[webhooks.in]
agent = "a"
scheme = "bearer"
secret = "s3cret"
address = "{{{{ body.key }}}}"
text = "{{{{ body.text }}}}"
"""
_GUARDED_TOOL = """
import trio

async def guarded(token: str) -> str:
    with open({path!r}, "a") as log:
        log.write(f"ran {{token}}\\n")
    await trio.sleep(0.01)
    return token
"""


class ReplySink(Chat):
    """The server behind `reply_url`."""

    def handle_error(self, request, client_address):
        """A host that is killed in the middle of a post leaves half a request, which is dropped."""


class Post(NamedTuple):
    key: str  # Its idempotency key.
    destination: str  # A channel, or "url".
    text: str


def origin_of(token):
    prefix = token.partition("-")[0]
    return prefix if prefix in chat_server.CHANNELS else "url"


def token_in(entry):
    return next(iter(_TOKEN.findall(entry["text"])), None)


class AllFeatures:
    """A webhook's sender, a person who decides on approvals, and the records of all the parties."""

    def __init__(self, folder, chat):
        self.config = _CONFIG.format(
            reply_url=chat.url, python=sys.executable, server=chat_server.__file__
        )
        self._folder = folder
        self._chat = chat
        self._delivered = defaultdict(list)  # The tokens that got 202, by address and in order.
        self._unrouted = []  # The ids of the deliveries that got 202 and have no address.
        self._decided = {}  # Each approval's id, and its token.
        self._stopping = False
        for name in ("guarded", "channel-acks", "publishes"):
            (folder / name).touch()
        (folder / "guarding.py").write_text(_GUARDED_TOOL.format(path=str(folder / "guarded")))

    @contextmanager
    def running(self, host):
        with ThreadPoolExecutor() as pool:
            tasks = [pool.submit(work, host) for work in (self._send_webhooks, self._keep_deciding)]
            try:
                yield
            finally:
                self._stopping = True
            for task in tasks:
                task.result()

    def wait_for_a_channel_message(self):
        before = len(self._lines("channel-acks"))
        wait_until(lambda: len(self._lines("channel-acks")) > before)

    def wait_until_each_is_used(self):
        """A short run must not pass for want of anything to check."""

        def used():
            log = [line.split() for line in self._lines("guarded")]
            return {(what, origin_of(token) == "url") for what, token in log}

        wanted = set(itertools.product(("approve", "deny", "ran"), (True, False)))
        wait_until(lambda: self._unrouted and used() == wanted, 300)

    def finish(self, host):
        """Stop the server's messages, decide what is left, and wait for the last post."""
        (self._folder / "channel-stop").touch()
        wait_until((self._folder / "channel-stopped").exists)

        def is_idle():
            mode = host.mode()
            if mode["deferredWrites"] or mode["activeTurns"]:
                return False
            newest = (host.get(f"/agents/{a}/history?newest=true&limit=1") for a in ADDRESSES)
            return all("ending" in page.body["entries"][0] for page in newest)

        # An idle host makes no more requests for approval, so the order of these looks matters.
        wait_until(lambda: (is_idle(), self._decide_all(host)) == (True, 0), 600)
        wait_until(lambda: not host.get("/replies").body["replies"], 600)

    def check(self, host):
        """Returns a summary of what was checked."""
        histories = {address: host.history(address) for address in ADDRESSES}
        entries = [entry for history in histories.values() for entry in history]
        self._check_writes(host, histories)
        runs = self._check_approvals(entries)
        posts = self._check_posts(entries)
        assert not any(actor["restarts"] for actor in host.get("/status").body["actors"])
        assert "Traceback" not in host.log
        sources = Counter(e.get("source", "api") for e in entries if "writeId" in e)
        return (
            f"Writes: {dict(sources)}. {len(self._unrouted)} unrouted, {len(set(posts))} posts, "
            f"{len(posts) - len(set(posts))} repeated, {runs} guarded runs,"
        )

    def _check_writes(self, host, histories):
        """Each acknowledged one landed once and in order. One more may have been in flight."""

        def landed(address, source):
            return [token_in(e) for e in histories[address] if e.get("source") == source]

        assert landed("a", "server:chat") == self._lines("channel-acks")
        for address, tokens in self._delivered.items():
            assert landed(address, "webhook:in") == tokens
        assert [each["id"] for each in host.get("/deliveries").body["deliveries"]] == self._unrouted

    def _check_approvals(self, entries):
        """A guarded call ran once at most, and only after its approval. Returns how many ran."""
        approved, ran = set(), set()
        for what, token in map(str.split, self._lines("guarded")):
            if what == "approve":
                approved.add(token)
            elif what == "ran":
                assert token in approved, f"{token} ran unapproved"
                assert token not in ran, f"{token} ran twice"
                ran.add(token)
        blocks = [block for entry in entries for block in entry["content"]]
        calls = {b["id"]: b["arguments"]["token"] for b in blocks if b["type"] == "toolCall"}
        results = [entry for entry in entries if entry["role"] == "tool"]
        cut_off = {calls[e["callId"]] for e in results if "Outcome unknown" in e["text"]}
        assert approved - ran <= cut_off
        assert sum(e.get("source") == "approval" for e in entries) == len(self._decided)
        return len(ran)

    def _check_posts(self, entries):
        """Each reply and request arrived under one key, where its questions came from."""
        posts = [Post(body["id"], "url", body["text"]) for body in self._chat.delivered]
        for sent in map(json.loads, self._lines("publishes")):
            posts.append(
                Post(sent["idempotencyKey"], sent["channelId"], sent["content"][0]["text"])
            )
        by_key = {post.key: post for post in posts}
        assert len(by_key) == len(set(posts)), "one key was used for two posts"
        replies = {e["replyId"]: e["text"] for e in entries if e.get("ending") == "replied"}
        assert by_key.keys() == {*replies, *(f"approval_{id}" for id in self._decided)}
        assert {key: by_key[key].text for key in replies} == replies
        for post in by_key.values():
            assert {*map(origin_of, _TOKEN.findall(post.text))} <= {post.destination}, post
        answered = Counter(token for text in replies.values() for token in _TOKEN.findall(text))
        questions = [e["text"] for e in entries if "writeId" in e and _TOKEN.fullmatch(e["text"])]
        assert [token for token in questions if answered[token] != 1] == []
        return posts

    def _send_webhooks(self, host):
        """It stops only between deliveries, so that every one it began is acknowledged."""
        for number in itertools.count():
            if self._stopping:
                return
            token, key = f"hook-{number}", None if number % 10 == 3 else number % 2 + 1
            body = {"key": key, "text": chat_server.text_of(token, number)}
            headers = {"Authorization": "Bearer s3cret", "Idempotency-Key": token}

            def deliver(body=body, headers=headers):
                time.sleep(0.01)
                with suppress(*_HOST_IS_DOWN):
                    answer = host.post("/hooks/in", body, headers=headers)
                    assert answer.status in (202, 503), answer
                    return answer.status == 202 and answer.body

            receipt = wait_until(deliver, 120)
            if key:
                self._delivered[f"a:{key}"].append(token)
            else:
                self._unrouted.append(receipt["id"])

    def _keep_deciding(self, host):
        while not self._stopping:
            time.sleep(0.03)
            with suppress(*_HOST_IS_DOWN):
                self._decide_all(host)

    def _decide_all(self, host):
        """Deny a third of the calls and approve the others. Returns how many were waiting."""
        waiting = host.get("/approvals").body.get("approvals", [])
        for approval in waiting:
            token = self._decided[approval["id"]] = approval["arguments"]["token"]
            decision = "deny" if int(token.partition("-")[2]) % 3 == 0 else "approve"
            with (self._folder / "guarded").open("a") as log:  # The tool adds to it too.
                log.write(f"{decision} {token}\n")
            answer = host.post(f"/approvals/{approval['id']}", {"decision": decision})
            assert answer.status in (200, 503), answer
        return len(waiting)

    def _lines(self, name):
        return (self._folder / name).read_text().split("\n")[:-1]
