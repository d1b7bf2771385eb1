"""What all the fakes share: the transport, the script and the record of requests."""

import json
import re
from collections import deque

import attrs
import httpx2
import trio

from tests.models.fakes.script import Events, Refuse, Say

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class InvalidError(Exception):
    """The server rejects the request."""

    def __init__(self, message, status=400, code=None, param=None):
        super().__init__(message)
        self.refusal = Refuse(status, message, code=code, param=param)


def require(condition, message, **details):
    if not condition:
        raise InvalidError(message, **details)


@attrs.frozen
class Pause:
    """Among a stream's events, a time in which the server only shows that it is alive."""

    seconds: float


@attrs.define
class Request:
    raw: bytes
    body: dict
    http: httpx2.Request
    at: float

    @property
    def messages(self):
        items = self.body["input" if "input" in self.body else "messages"]
        return [item for item in items if item.get("role") not in ("system", "developer")]

    @property
    def text(self):
        return json.dumps(self.messages, ensure_ascii=False)

    @property
    def last(self):
        return json.dumps(self.messages[-1], ensure_ascii=False)

    @property
    def most_output(self):
        keys = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        return max(self.body.get(key) or 0 for key in keys)

    @property
    def is_summary(self):
        return b"<history>" in self.raw

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", ())]


class Stream(httpx2.AsyncByteStream):
    def __init__(self, events, say, fake):
        self.events, self.say, self.fake = events, say, fake

    async def __aiter__(self):
        for event in self.events:
            if isinstance(event, Pause):
                ends_at = trio.current_time() + event.seconds
                while trio.current_time() < ends_at:
                    await trio.sleep_until(min(ends_at, trio.current_time() + 10))
                    yield self.encode(self.fake.filler)
                continue
            if self.say.seconds:
                await trio.sleep(self.say.seconds)
            yield self.encode(event)
        if self.say.breaks == "reset":
            raise httpx2.ReadError("Connection reset by peer")
        if self.say.breaks == "error":
            yield self.encode(self.fake.overloaded)
        if self.say.breaks == "stall":
            await trio.sleep_forever()
        while self.say.breaks == "chatter":
            await trio.sleep(5)
            yield b": still here\n\n" + self.encode(self.fake.filler)
        await trio.lowlevel.checkpoint()

    @staticmethod
    def encode(event):
        return b"data: %s\n\n" % (event if isinstance(event, str) else json.dumps(event)).encode()


def pieces(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


class Fake(httpx2.AsyncBaseTransport):
    """A model server that follows a script, and rejects invalid requests."""

    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}  # noqa: RUF012

    def __init__(self):
        self.script = deque()
        self.default = "Done."
        self.summary = "What happened, in short."  # The step for each request for a summary.
        self.window_tokens = 1 << 30
        self.bytes_per_token = 4
        self.rejects = lambda request: None  # May give a `Refuse` ahead of the script.
        self.requests = []
        self.invalid = []

    @property
    def turns(self):
        return [request for request in self.requests if not request.is_summary]

    def will(self, *steps):
        self.script.extend(steps)

    async def handle_async_request(self, http):
        await trio.lowlevel.checkpoint()
        request = Request(http.content, json.loads(http.content), http, trio.current_time())
        self.requests.append(request)
        try:
            require(http.url.path == self.path, f"no route {http.url.path}")
            require(not re.search(rb"(?<!\\)\\ud[89a-f]", request.raw), "a lone surrogate")
            require(request.body["stream"] is True and request.messages, "no messages")
            require(request.body.get("tools") != [], "tools is empty")
            require(all(map(NAME.fullmatch, request.tools)), "a tool's name is invalid")
            require(len(set(request.tools)) == len(request.tools), "tool names must be unique")
            self.check(request, http.headers)
            asked = self.tokens(request) + request.most_output
            require(asked <= self.window_tokens, self.too_long)
        except InvalidError as error:
            self.invalid.append(str(error))
            return self.refuse(error.refusal)
        step = self.rejects(request)
        if step is None and request.is_summary:
            step = self.summary
        elif step is None:
            step = self.script.popleft() if self.script else self.default
        return self.respond(request, step(request) if callable(step) else step)

    def tokens(self, request):
        return len(re.sub(rb"[A-Za-z0-9+/]{9999,}", b"", request.raw)) // self.bytes_per_token

    def respond(self, request, step):
        if isinstance(step, Exception):
            raise step
        if isinstance(step, httpx2.Response):
            return step
        if isinstance(step, Refuse):
            return self.refuse(step)
        if isinstance(step, Events):
            events, say = step.events, Say([])
        else:
            say = step if isinstance(step, Say) else Say(step if isinstance(step, list) else [step])
            body, end = self.events(request, say, say.input_tokens or self.tokens(request))
            events = body if say.breaks else body + end
        headers = {"Content-Type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, stream=Stream(events, say, self))

    def refuse(self, refusal):
        body = {"type": "error", "error": {"type": "some_error", "message": refusal.message}}
        return httpx2.Response(refusal.status, json=body, headers=refusal.headers)
