"""OpenAI's Chat Completions API."""

import json
import re

from tests.models.fakes.base import NAME, Fake, Pause, pieces, require
from tests.models.fakes.script import Call, Think


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


class OpenAI(Fake):
    provider, api, path = "openai", None, "/v1/chat/completions"
    too_long = "This model's maximum context length is less than your messages."
    filler = chunk()

    def check(self, request, headers):
        open_calls, seen = set(), set()
        for message in request.messages:
            role, content, calls = message["role"], message["content"], message.get("tool_calls")
            if role == "tool":
                require(message["tool_call_id"] in open_calls, "a tool message answers no call")
                require(isinstance(content, str) and content, "a tool message takes only text")
                open_calls.remove(message["tool_call_id"])
                continue
            require(role in ("user", "assistant"), "unknown role")
            require(not open_calls, "tool_calls must be followed by a tool message for each")
            require(calls != [] and (calls or str(content or "").strip()), "content is empty")
            for part in content if isinstance(content, list) else ():
                if part["type"] == "image_url":
                    is_image = re.match("data:image/(jpeg|png|gif|webp);", part["image_url"]["url"])
                    require(role == "user" and is_image, "unsupported image")
            for call in calls or ():
                require(0 < len(call["id"]) <= 40 and call["id"] not in seen, "bad tool call id")
                require(NAME.fullmatch(call["function"]["name"]), "bad function name")
                require(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments")
                seen.add(call["id"])
                open_calls.add(call["id"])
        require(not open_calls, "tool_calls must be followed by a tool message for each")
        require(request.messages[-1]["role"] != "assistant", "the last message is the assistant's")

    def events(self, request, say, input_tokens):
        events, calls = [chunk(role="assistant")], 0
        for part in say.parts:
            if isinstance(part, Call):
                function = {"name": part.name, "arguments": ""}
                first = {"index": calls, "id": part.id, "type": "function", "function": function}
                rest = [{"index": calls, "function": {"arguments": p}} for p in pieces(part.text)]
                events += [chunk(tool_calls=[piece]) for piece in (first, *rest)]
                calls += 1
            elif isinstance(part, Think):
                events += [Pause(part.seconds)] if part.seconds else []
                events += [chunk(reasoning_content=piece) for piece in pieces(part.text)]
            else:
                events += [chunk(content=piece) for piece in (pieces(part) if part else [part])]
        end = [chunk(say.stop or ("length" if say.cut_off else "tool_calls" if calls else "stop"))]
        if request.body.get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": input_tokens, "completion_tokens": 7}
            usage["prompt_tokens_details"] = {"cached_tokens": 2}
            end.append({"choices": [], "usage": usage})
        return events, [*end, "[DONE]"]
