"""Anthropic's Messages API."""

import hashlib
import json
import re

from tests.models.fakes.base import NAME, Fake, Pause, pieces, require
from tests.models.fakes.script import Call, Think


def without_breakpoints(value):
    if isinstance(value, dict):
        return {key: without_breakpoints(v) for key, v in value.items() if key != "cache_control"}
    return [without_breakpoints(item) for item in value] if isinstance(value, list) else value


def blocks_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class Anthropic(Fake):
    provider, api, path = "anthropic", None, "/v1/messages"
    too_long = "prompt is too long: more tokens than the maximum"
    filler = {"type": "ping"}  # noqa: RUF012

    def check(self, request, headers):
        body, messages = request.body, request.body["messages"]
        require(headers["anthropic-version"] and body["max_tokens"] > 0, "max_tokens is required")
        require(request.raw.count(b'"cache_control"') <= 4, "over 4 cache breakpoints")
        require(messages[0]["role"] == messages[-1]["role"] == "user", "must begin and end: user")
        require(request.raw.count(b'"type":"image"') <= 100, "too many images")
        open_calls, seen = set(), set()
        for index, message in enumerate(messages):
            blocks, role = blocks_of(message), message["role"]
            require(role in ("user", "assistant") and blocks, "a message has no content")
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            require(sorted(results) == sorted(open_calls), "tool_use and tool_result must pair")
            require(all(b["type"] == "tool_result" for b in blocks[: len(results)]), "results lead")
            require(blocks[-1]["type"] != "thinking", "the final block cannot be thinking")
            open_calls = set()
            for place, block in enumerate(blocks):
                self.check_block(block, role)
                if block["type"] == "tool_use":
                    require(block["id"] not in seen, "tool_use ids must be unique")
                    seen.add(block["id"])
                    open_calls.add(block["id"])
                elif block["type"] == "thinking":
                    signature = self.sign(body, messages[:index], place, block["thinking"])
                    require(block["signature"] == signature, "Invalid `signature` in `thinking`")

    def check_block(self, block, role):
        if block["type"] == "text":
            require(block["text"].strip(), "text blocks must contain non-whitespace text")
        elif block["type"] == "image":
            source = block["source"]
            require(role == "user" and len(source["data"]) <= 5 << 20, "image exceeds 5 MB")
            require(re.fullmatch("image/(jpeg|png|gif|webp)", source["media_type"]), "media_type")
        elif block["type"] == "tool_use":
            require(NAME.fullmatch(block["id"]) and NAME.fullmatch(block["name"]), "bad tool_use")
            require(role == "assistant" and isinstance(block["input"], dict), "input is no object")
        elif block["type"] == "tool_result":
            for inner in blocks_of(block):
                self.check_block(inner, role)

    @staticmethod
    def sign(body, before, place, thinking):
        """It binds a block to its text, its place, and all that came before it."""
        history = [(message["role"], blocks_of(message)) for message in before]
        prefix = without_breakpoints([body.get("system"), body.get("tools"), *map(list, history)])
        return hashlib.sha256(json.dumps([prefix, place, thinking]).encode()).hexdigest()

    def events(self, request, say, input_tokens):
        usage = {"input_tokens": input_tokens - 2, "cache_read_input_tokens": 2, "output_tokens": 1}
        events = [{"type": "message_start", "message": {"role": "assistant", "usage": usage}}]
        for index, part in enumerate(part for part in say.parts if part is not None):
            if isinstance(part, Call):
                start = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
                deltas = [("input_json", "partial_json", piece) for piece in pieces(part.text)]
            elif isinstance(part, Think):
                start = {"type": "thinking", "thinking": "", "signature": ""}
                signature = self.sign(request.body, request.messages, index, part.text)
                deltas = [("thinking", "thinking", piece) for piece in pieces(part.text)]
                deltas.append(("signature", "signature", signature))
            else:
                start = {"type": "text", "text": ""}
                deltas = [("text", "text", piece) for piece in pieces(part)]
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            if isinstance(part, Think) and part.seconds:
                events.append(Pause(part.seconds))
            for kind, key, piece in deltas:
                delta = {"type": f"{kind}_delta", key: piece}
                events.append({"type": "content_block_delta", "index": index, "delta": delta})
            events.append({"type": "content_block_stop", "index": index})
        stop = "tool_use" if any(isinstance(part, Call) for part in say.parts) else "end_turn"
        delta = {"stop_reason": say.stop or ("max_tokens" if say.cut_off else stop)}
        ending = {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 7}}
        return events, [ending, {"type": "message_stop"}]
