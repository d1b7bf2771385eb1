"""Anthropic's Messages API."""

import base64
import hashlib
import itertools
import json
import re
import struct

from tests.models.fakes.base import NAME, Fake, InvalidError, Pause, pieces, require
from tests.models.fakes.script import Call, Think

FIELDS = """cache_control container context_management diagnostics inference_geo max_tokens messages
metadata model output_config service_tier speed stop_sequences stream system temperature thinking
tool_choice tools top_k top_p"""
BLOCK_FIELDS = {
    "text": "text cache_control citations",
    "image": "source cache_control",
    "document": "source cache_control citations context title",
    "tool_use": "id name input cache_control caller",
    "tool_result": "tool_use_id content is_error cache_control",
    "thinking": "thinking signature",
    "redacted_thinking": "data",
}
ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def without_breakpoints(value):
    if isinstance(value, dict):
        return {key: without_breakpoints(v) for key, v in value.items() if key != "cache_control"}
    return [without_breakpoints(item) for item in value] if isinstance(value, list) else value


def blocks_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def with_inner_blocks(blocks):
    for block in blocks:
        yield from (
            blocks_of(block) if block.get("type") == "tool_result" and "content" in block else ()
        )
        yield block


def longest_side(image):
    """Only a PNG is measured. Any other image counts as small."""
    head = base64.b64decode(image["source"]["data"][:32] + "==")
    return (
        max(struct.unpack(">II", head[16:24])) if head[12:16] == b"IHDR" and len(head) >= 24 else 0
    )


def forbid_extras(value, known, where=""):
    for key in sorted(value.keys() - set(known.split())):
        raise InvalidError(f"{where}{key}: Extra inputs are not permitted")


class Anthropic(Fake):
    """The Messages API, with a model that takes `temperature`, as the older ones do."""

    provider, route = "anthropic", "/messages"
    too_long = "prompt is too long: more tokens than the maximum"
    filler = {"type": "ping"}  # noqa: RUF012
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}  # noqa: RUF012

    def error_body(self, refusal):
        usual = "api_error" if refusal.status >= 500 else "invalid_request_error"
        kind = refusal.code or ERROR_TYPES.get(refusal.status, usual)
        error = {"type": kind, "message": refusal.message}
        return {"type": "error", "error": error, "request_id": "req_1"}

    def check_access(self, http):
        require(http.url.path == self.path, f"no route {http.url.path}", status=404)
        is_bearer = http.headers.get("authorization") == f"Bearer {self.key}"
        is_let_in = not self.key or is_bearer or http.headers.get("x-api-key") == self.key
        require(is_let_in, "invalid x-api-key", status=401)

    def check(self, request, headers):
        body, messages = request.body, request.body["messages"]
        require(headers.get("anthropic-version"), "anthropic-version: header is required")
        require(body.get("max_tokens", 0) > 0, "max_tokens: Field required")
        forbid_extras(body, FIELDS)
        require(messages[0]["role"] == messages[-1]["role"] == "user", "must begin and end: user")
        for index, tool in enumerate(body.get("tools", ())):
            where, schema = f"tools.{index}.custom.input_schema", tool["input_schema"]
            require(schema.get("type") == "object", f"{where}.type: Input should be 'object'")
            require(
                not schema.keys() & {"oneOf", "allOf", "anyOf"},
                f"{where}: input_schema does not support oneOf, allOf, or anyOf at the top level",
            )
        self.check_messages(body)
        blocks = [*with_inner_blocks(block for it in messages for block in blocks_of(it))]
        self.check_images([block for block in blocks if block["type"] == "image"])
        system = blocks_of({"content": body.get("system", [])})
        self.check_cache([*body.get("tools", ()), *system, *blocks, body])
        if body.get("thinking", {}).get("type") == "enabled":
            self.check_manual_thinking(body)

    def check_messages(self, body):
        messages, open_calls, seen = body["messages"], set(), set()
        for index, message in enumerate(messages):
            blocks, role = blocks_of(message), message["role"]
            forbid_extras(message, "role content", f"messages.{index}.")
            require(role in ("user", "assistant") and blocks, "a message has no content")
            results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
            require(sorted(results) == sorted(open_calls), "tool_use and tool_result must pair")
            require(all(b["type"] == "tool_result" for b in blocks[: len(results)]), "results lead")
            require(blocks[-1]["type"] != "thinking", "the final block cannot be thinking")
            open_calls = set()
            for place, block in enumerate(blocks):
                where = f"messages.{index}.content.{place}"
                self.check_block(block, role, where)
                if block["type"] == "tool_use":
                    require(block["id"] not in seen, f"{where}: `tool_use` ids must be unique")
                    seen.add(block["id"])
                    open_calls.add(block["id"])
                elif block["type"] == "thinking":
                    signature = self.sign(body, messages[:index], place, block["thinking"])
                    reason = f"{where}: Invalid `signature` in `thinking` block"
                    require(block["signature"] == signature, reason)

    def check_block(self, block, role, where):
        kind, source = block["type"], block.get("source")
        reason = f"{where}: Input tag '{kind}' found using 'type' does not match any expected tag"
        require(kind in BLOCK_FIELDS, reason)
        forbid_extras(block, f"type {BLOCK_FIELDS[kind]}", f"{where}.{kind}.")
        if kind == "text":
            require(block["text"].strip(), "text content blocks must contain non-whitespace text")
        elif kind == "image":
            require(role == "user" and len(source["data"]) <= 5 << 20, "image exceeds 5 MB")
            require(re.fullmatch("image/(jpeg|png|gif|webp)", source["media_type"]), "media_type")
        elif kind == "document":
            wanted = "application/pdf" if source["type"] == "base64" else "text/plain"
            reason = f"{where}.document.source.media_type: Input should be '{wanted}'"
            require(role == "user" and source["media_type"] == wanted, reason)
        elif kind == "tool_use":
            require(NAME.fullmatch(block["id"]) and NAME.fullmatch(block["name"]), "bad tool_use")
            require(role == "assistant" and isinstance(block["input"], dict), "input is no object")
        elif kind == "tool_result":
            for place, inner in enumerate(blocks_of(block)):
                self.check_block(inner, role, f"{where}.content.{place}")

    def check_images(self, images):
        require(len(images) <= 100, f"Too many images and documents: {len(images)} > 100")
        most, limit = (2000, " for many-image requests") if len(images) > 20 else (8000, "")
        require(
            all(longest_side(image) <= most for image in images),
            "messages.0.content.1.image.source.base64.data: At least one of the image dimensions "
            f"exceed max allowed size{limit}: {most} pixels",
        )

    def check_cache(self, blocks):
        """The blocks are in the order in which the server reads them."""
        lives = [it["cache_control"].get("ttl", "5m") for it in blocks if it.get("cache_control")]
        reason = f"A maximum of 4 blocks with cache_control may be provided. Found {len(lives)}."
        require(len(lives) <= 4, reason)
        require(
            ("5m", "1h") not in itertools.pairwise(lives),
            "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block. "
            "Note that blocks are processed in the following order: `tools`, `system`, `messages`.",
        )

    def check_manual_thinking(self, body):
        """The open turn begins after the last message in which a user said more than results."""
        reason = "`max_tokens` must be greater than `thinking.budget_tokens`"
        require(body["max_tokens"] > body["thinking"]["budget_tokens"], reason)
        reason = "`temperature` may only be set to 1 when thinking is enabled."
        require(body.get("temperature", 1) == 1, reason)
        messages = body["messages"]
        start = 1 + max(
            index
            for index, message in enumerate(messages)
            if message["role"] == "user" and blocks_of(message)[-1]["type"] != "tool_result"
        )
        kind = blocks_of(messages[start])[0]["type"] if start < len(messages) else "thinking"
        require(
            kind in ("thinking", "redacted_thinking"),
            f"messages.{start}.content.0.type: Expected `thinking` or `redacted_thinking`, but "
            f"found `{kind}`. When `thinking` is enabled, a final `assistant` message must start "
            "with a thinking block (preceeding the lastmost set of `tool_use` and `tool_result` "
            "blocks). To avoid this requirement, disable `thinking`.",
        )

    @staticmethod
    def sign(body, before, place, thinking):
        """It binds a block to its text, its place, and all that came before it."""
        history = [(message["role"], blocks_of(message)) for message in before]
        prefix = without_breakpoints([body.get("system"), body.get("tools"), *map(list, history)])
        return hashlib.sha256(json.dumps([prefix, place, thinking]).encode()).hexdigest()

    def events(self, request, say, input_tokens):
        usage = {"input_tokens": input_tokens - 2, "cache_read_input_tokens": 2, "output_tokens": 1}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
        message |= {"model": request.body["model"], "stop_reason": None, "usage": usage}
        events = [{"type": "message_start", "message": message}]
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


class Claude(Anthropic):
    """Anthropic's own server with a current model, which takes no sampling parameters."""

    model, url = "claude-sonnet-5-6", "https://api.anthropic.com/v1"

    def check(self, request, headers):
        for key in ("temperature", "top_p", "top_k"):
            require(key not in request.body, f"`{key}` is deprecated for this model.")
        super().check(request, headers)
