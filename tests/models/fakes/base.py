"""What all the fakes share: the transport, the script and the record of requests."""

import json
import re
from collections import deque

import attrs
import httpx2
import trio

from tests.models.fakes.script import Events, Refuse, Say

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
IMAGE_URL = re.compile("data:image/(jpeg|png|gif|webp);base64,")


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
    """One request that a fake has received."""

    raw: bytes
    body: dict
    http: httpx2.Request
    at: float

    @property
    def messages(self):
        items = self.body.get("input" if "input" in self.body else "messages", ())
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
        return [tool.get("function", tool).get("name", "") for tool in self.body.get("tools", ())]


class Stream(httpx2.AsyncByteStream):
    """The body of an answer, which comes at the pace and with the fault that a `Say` gives it."""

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
        """Bytes are sent as they are, a text as data, and an event under the name of its type."""
        if isinstance(event, bytes):
            return event
        if isinstance(event, str):
            return b"data: %s\n\n" % event.encode()
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()


def pieces(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


class Fake(httpx2.AsyncBaseTransport):
    """A model server that follows a script, and rejects invalid requests.

    A subclass gives the rules (`check`), the answers (`events`) and the errors (`error_body`) of
    one API or server. The rules are those of `model`, whatever name a request gives, as they are
    behind a proxy.
    """

    provider = "openai"  # What comes before the colon in the config's `model`.
    api = None  # The config's `api`, where the fake needs one.
    model = "fake"
    url = "http://provider.test/v1"
    route = "/chat/completions"
    too_long_code = None
    most_tools = None

    def __init__(self, *, url=None, name=None, key=None):
        self.url = url or self.url
        self.name = name or self.model  # The name under which the server offers its model.
        self.key = key  # With None, any request is let in.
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

    @property
    def path(self):
        return httpx2.URL(self.url).path.rstrip("/") + self.route

    def will(self, *steps):
        self.script.extend(steps)

    def api_at(self, url):
        """Returns the fake whose rules hold at a URL, for a server that has several APIs."""
        return self

    def check_access(self, http):
        require(
            http.url.path == self.api_at(http.url).path, f"no route {http.url.path}", status=404
        )
        is_let_in = not self.key or http.headers.get("authorization") == f"Bearer {self.key}"
        require(is_let_in, "Incorrect API key provided.", status=401, code="invalid_api_key")

    async def handle_async_request(self, http):
        await trio.lowlevel.checkpoint()
        request = Request(http.content, json.loads(http.content), http, trio.current_time())
        self.requests.append(request)
        api = self.api_at(http.url)
        try:
            self.check_access(http)
            require(not re.search(rb"(?<!\\)\\ud[89a-f]", request.raw), "a lone surrogate")
            require(request.body["stream"] is True and request.messages, "no messages")
            api.check(request, http.headers)
            require(request.body.get("tools") != [], "tools is empty")
            require(all(map(NAME.fullmatch, request.tools)), "a tool's name is invalid")
            require(len(set(request.tools)) == len(request.tools), "tool names must be unique")
            asked = self.tokens(request) + request.most_output
            require(asked <= self.window_tokens, api.too_long, code=api.too_long_code)
        except InvalidError as error:
            self.invalid.append(str(error))
            return api.refuse(error.refusal)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            self.invalid.append(f"the request has the wrong shape: {error!r}")
            return api.refuse(Refuse(400, "The request has the wrong shape."))
        step = self.rejects(request)
        if step is None and request.is_summary:
            step = self.summary
        elif step is None:
            step = self.script.popleft() if self.script else self.default
        return self.respond(request, step(request) if callable(step) else step)

    def tokens(self, request):
        return len(re.sub(rb"[A-Za-z0-9+/]{9999,}", b"", request.raw)) // self.bytes_per_token

    def respond(self, request, step):
        api = self.api_at(request.http.url)
        if isinstance(step, Exception):
            raise step
        if isinstance(step, httpx2.Response):
            return step
        if isinstance(step, Refuse):
            return api.refuse(step)
        if isinstance(step, Events):
            events, say = step.events, Say([])
        else:
            say = step if isinstance(step, Say) else Say(step if isinstance(step, list) else [step])
            body, end = api.events(request, say, say.input_tokens or self.tokens(request))
            events = body if say.breaks else body + end
        headers = {"Content-Type": "text/event-stream"}
        return httpx2.Response(200, headers=headers, stream=Stream(events, say, api))

    def refuse(self, refusal):
        body = self.error_body(refusal)
        return httpx2.Response(refusal.status, json=body, headers=refusal.headers)


class Network(httpx2.AsyncBaseTransport):
    """Several fakes, each of which gets the requests for the host and port of its URL."""

    def __init__(self, fakes):
        self.fakes = fakes

    async def handle_async_request(self, http):
        (fake,) = [it for it in self.fakes if httpx2.URL(it.url).netloc == http.url.netloc]
        return await fake.handle_async_request(http)
