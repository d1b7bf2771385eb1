"""The Chat Completions API, with the rules that most of the servers that speak it share."""

import json

from tests.models.fakes import openai_rules
from tests.models.fakes.base import IMAGE_URL, NAME, Fake, Pause, pieces, require
from tests.models.fakes.script import Call, Think

UNANSWERED = (
    "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
    "'tool_call_id'."
)
UNASKED = (
    "Invalid parameter: messages with role 'tool' must be a response to a preceeding message "
    "with 'tool_calls'."
)


def envelope(choices, **fields):
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1_800_000_000}
    return head | {"model": "fake", "choices": choices, **fields}


def chunk(finish=None, **delta):
    return envelope([{"index": 0, "delta": delta, "finish_reason": finish}])


def whole_call(call):
    function = {"name": call.name, "arguments": call.text}
    return {"id": call.id, "type": "function", "function": function}


def open_turn(messages):
    """Returns the messages after the user's last one, each with its index."""
    start = max((n for n, message in enumerate(messages) if message["role"] == "user"), default=-1)
    return list(enumerate(messages))[start + 1 :]


class OpenAI(Fake):
    """A server that is compatible with OpenAI's, and ignores the fields that it does not know.

    Each real server is a subclass, which overrides the checks and the events where it differs.
    All keep OpenAI's rules for schemas, which some of the real ones do not have.
    """

    too_long = "This model's maximum context length is less than your messages."
    most_tools = 128
    filler = chunk()
    overloaded = {"error": {"message": "Overloaded", "type": "server_error"}}  # noqa: RUF012
    reasoning_key = "reasoning_content"  # The key of a delta under which reasoning is streamed.

    def error_body(self, refusal):
        return openai_rules.error_body(refusal)

    def check(self, request, headers):
        self.check_fields(request.body)
        self.check_tools(request.body.get("tools", ()))
        for index, message in enumerate(request.body["messages"]):
            self.check_message(message, index)
            content = message.get("content")
            for place, part in enumerate(content if isinstance(content, list) else ()):
                require(
                    part["type"] == "text" or message["role"] == "user", "only users show files"
                )
                self.check_part(part, index, place)
        self.check_order(request.messages)

    def check_fields(self, body):
        require("input" not in body, "Missing required parameter: 'messages'.")

    def check_tools(self, tools):
        for index, tool in enumerate(tools):
            openai_rules.check_keys(tool, f"tools[{index}].", "type function", "")
        functions = [tool["function"] for tool in tools]
        openai_rules.check_functions(functions, self.most_tools, "tools[{}].function.parameters")

    def check_message(self, message, index):
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
        require(role in ("system", "developer", "user", "assistant", "tool"), "unknown role")
        if role == "tool":
            require(isinstance(content, str) and content, "a tool message takes only text")
        else:
            require(calls != [] and (calls or str(content or "").strip()), "content is empty")
        for call in calls or ():
            require(0 < len(call["id"]) <= 40, "bad tool call id")
            require(NAME.fullmatch(call["function"]["name"]), "bad function name")
            require(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments")

    def check_part(self, part, index, place):
        where = f"messages[{index}].content[{place}]"
        openai_rules.check_one_of(part["type"], ("text", "image_url", "file"), f"{where}.type")
        if part["type"] == "image_url":
            message = "Invalid MIME type. Only image types are supported."
            require(IMAGE_URL.match(part["image_url"]["url"]), message, code="invalid_image_format")
        elif part["type"] == "file":
            openai_rules.check_keys(part["file"], f"{where}.file.", "filename file_data", "")
            require(
                part["file"]["file_data"].startswith("data:application/pdf;base64,"),
                f"Invalid file data: '{where}.file.file_data'. Expected a base64-encoded data URL "
                "with an application/pdf MIME type.",
                code="invalid_value",
            )

    def check_order(self, messages):
        open_calls, seen = set(), set()
        for message in messages:
            if message["role"] == "tool":
                require(message["tool_call_id"] in open_calls, UNASKED)
                open_calls.remove(message["tool_call_id"])
                continue
            require(not open_calls, UNANSWERED)
            for call in message.get("tool_calls") or ():
                require(call["id"] not in seen, f"Duplicate tool call id {call['id']}.")
                seen.add(call["id"])
                open_calls.add(call["id"])
        require(not open_calls, UNANSWERED)
        require(messages[-1]["role"] != "assistant", "the last message is the assistant's")

    def events(self, request, say, input_tokens):
        events, calls = self.opening_events(), 0
        for part in say.parts:
            if isinstance(part, Call):
                events += self.call_events(part, calls)
                calls += 1
            elif isinstance(part, Think):
                events += [Pause(part.seconds)] if part.seconds else []
                events += self.reasoning_events(part.text)
            else:
                events += [chunk(content=piece) for piece in (pieces(part) if part else [part])]
        finish = say.stop or ("length" if say.cut_off else "tool_calls" if calls else "stop")
        usage = {"prompt_tokens": input_tokens, "completion_tokens": 7}
        usage |= {"total_tokens": input_tokens + 7, "prompt_tokens_details": {"cached_tokens": 2}}
        return events, [*self.closing_events(request, finish, usage), "[DONE]"]

    def opening_events(self):
        return [chunk(role="assistant")]

    def call_events(self, call, index):
        first = whole_call(call) | {
            "index": index,
            "function": {"name": call.name, "arguments": ""},
        }
        rest = [{"index": index, "function": {"arguments": piece}} for piece in pieces(call.text)]
        return [chunk(tool_calls=[piece]) for piece in (first, *rest)]

    def reasoning_events(self, text):
        return [chunk(**{self.reasoning_key: piece}) for piece in pieces(text)]

    def closing_events(self, request, finish, usage):
        wants_usage = request.body.get("stream_options", {}).get("include_usage")
        return [chunk(finish), *([envelope([], usage=usage)] if wants_usage else [])]
