"""OpenAI's Responses API, for a client that has nothing stored on the server."""

import hashlib
import re

from tests.models.fakes.base import IMAGE_URL, NAME, Fake, Pause, pieces, require
from tests.models.fakes.openai_rules import check_functions, check_keys, check_one_of, error_body
from tests.models.fakes.script import Call, Think

FIELDS = """access_programs background background_options context_management conversation image
include input instructions max_output_tokens max_tool_calls metadata model moderation
parallel_tool_calls previous_response_id prompt prompt_cache_key prompt_cache_options
prompt_cache_retention reasoning safety_identifier service_tier storage_routing store stream
stream_options temperature text tool_choice tools top_logprobs top_p truncation user"""

# For each type of item or part, the keys that it must have and those that it may have.
ITEMS = {
    "message": ("role content", "type id status phase"),
    "function_call": ("type call_id name arguments", "id status"),
    "function_call_output": ("type call_id output", "id status"),
    "reasoning": ("type summary", "id content encrypted_content status"),
}
PARTS = {
    "input_text": ("type text", "prompt_cache_breakpoint"),
    "input_image": ("type image_url", "detail prompt_cache_breakpoint"),
    "input_file": ("type filename file_data", "detail prompt_cache_breakpoint"),
    "output_text": ("type text", "annotations logprobs"),
    "refusal": ("type refusal", ""),
}
INCOMPLETE = ("max_output_tokens", "max_messages", "content_filter", "reasoning_deadline_exceeded")


def encrypt(url, model, item_id):
    return "gAAAAA" + hashlib.sha256(f"{url} {model} {item_id}".encode()).hexdigest()


class Responses(Fake):
    """The Responses API.

    With the `Say.stop` "refusal", the text comes as a part of that type. Any other that is no
    reason for an incomplete response is the code of a failed one.
    """

    api, route = "responses", "/responses"
    most_tools = 128
    too_long_code = "context_length_exceeded"
    too_long = (
        "Your input exceeds the context window of this model. "
        "Please adjust your input and try again."
    )
    # The SDK has no type for this event, so it also shows that unknown events are skipped.
    filler = {"type": "keepalive", "sequence_number": 0}  # noqa: RUF012
    overloaded = {  # noqa: RUF012
        "type": "error",
        "code": "server_error",
        "message": "Overloaded",
        "param": None,
        "sequence_number": 0,
    }

    def __init__(self, **where):
        super().__init__(**where)
        self.answers = 0

    def error_body(self, refusal):
        return error_body(refusal)

    def check(self, request, headers):
        body = request.body
        check_keys(body, "", "model input", FIELDS)
        check_keys(body.get("stream_options", {}), "stream_options.", "", "include_obfuscation")
        require(body.get("store") is False, "This fake stores nothing, so `store` must be false.")
        require(
            body.get("max_output_tokens", 16) >= 16,
            "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16.",
            code="integer_below_min_value",
            param="max_output_tokens",
        )
        for index, tool in enumerate(body.get("tools", ())):
            check_keys(tool, f"tools[{index}].", "type name parameters", "description strict")
            # The real API makes every parameter required where `strict` is left out.
            require("strict" in tool, "This fake wants each tool to say whether it is `strict`.")
        check_functions(body.get("tools", ()), self.most_tools, "tools[{}].parameters")
        self.check_items(body)

    def check_items(self, body):
        items, open_calls, seen = body["input"], set(), set()
        for index, item in enumerate(items):
            kind, where = item.get("type", "message"), f"input[{index}]"
            check_one_of(kind, ITEMS, where)
            check_keys(item, f"{where}.", *ITEMS[kind])
            if "id" in item:
                self.check_id(body, item, where, seen)
            if kind == "reasoning":
                self.check_reasoning(body, item, items[index + 1 : index + 2])
            elif kind == "function_call":
                self.check_call(item, where, seen)
                open_calls.add(item["call_id"])
            elif kind == "function_call_output":
                message = (
                    f"No tool call found for function call output with call_id {item['call_id']}."
                )
                require(item["call_id"] in open_calls, message, param="input")
                open_calls.remove(item["call_id"])
                self.check_content(item["output"], "user", f"{where}.output")
            else:
                check_one_of(item["role"], ("assistant", "system", "developer", "user"), where)
                self.check_content(item["content"], item["role"], f"{where}.content")
        for call_id in open_calls:
            require(False, f"No tool output found for function call {call_id}.", param="input")

    def check_id(self, body, item, where, seen):
        """An item may keep its id only beside the reasoning item of the same response."""
        item_id = item["id"]
        prefix = {"reasoning": "rs", "function_call": "fc"}.get(item.get("type"), "msg")
        message = f"Invalid '{where}.id': '{item_id}'. Expected an ID that begins with '{prefix}'."
        require(str(item_id).startswith(prefix), message, code="invalid_value", param=f"{where}.id")
        message = (
            f"Duplicate item found with id {item_id}. "
            "Remove duplicate items from your input and try again."
        )
        require(item_id not in seen, message, param="input")
        seen.add(item_id)
        reasoning = re.sub(r"^[a-z]+_(\w+)_\d+$", r"rs_\1_0", item_id)
        require(
            item.get("encrypted_content") or (prefix != "rs" and reasoning in seen),
            f"Item with id '{item_id}' not found. Items are not persisted when `store` is set to "
            "false. Try again with `store` set to true, or remove this item from your input.",
            status=404,
            param="input",
        )

    def check_reasoning(self, body, item, following):
        item_id = item.get("id")
        require(
            item.get("encrypted_content") == encrypt(self.url, body["model"], item_id),
            f"The encrypted content for item {item_id} could not be verified.",
            code="invalid_encrypted_content",
        )
        require(
            any(
                it.get("type") in ("function_call", "reasoning") or it.get("role") == "assistant"
                for it in following
            ),
            f"Item '{item_id}' of type 'reasoning' was provided without its required "
            "following item.",
            param="input",
        )

    def check_call(self, item, where, seen):
        call_id = item["call_id"]
        message = f"Invalid '{where}.call_id': expected a string of 1 to 64 characters."
        require(0 < len(call_id) <= 64, message, param=f"{where}.call_id")
        require(("call", call_id) not in seen, f"Duplicate call_id {call_id}.", param="input")
        seen.add(("call", call_id))
        message = f"Invalid '{where}.name': string does not match pattern."
        require(NAME.fullmatch(item["name"]), message, code="invalid_value", param=f"{where}.name")
        message = f"Invalid type for '{where}.arguments': expected a string."
        require(isinstance(item["arguments"], str), message, code="invalid_type")

    def check_content(self, content, role, where):
        inputs, outputs = ("input_text", "input_image", "input_file"), ("output_text", "refusal")
        for index, part in enumerate(() if isinstance(content, str) else content):
            here = f"{where}[{index}]"
            check_one_of(part.get("type"), outputs if role == "assistant" else inputs, here)
            check_keys(part, f"{here}.", *PARTS[part["type"]])
            if part["type"] == "input_image":
                require(
                    IMAGE_URL.match(str(part["image_url"])),
                    "The image data you provided does not represent a valid image.",
                    code="invalid_value",
                    param="input",
                )
            elif part["type"] == "input_file":
                require(
                    re.match(r"data:[\w/.+-]+;base64,", part["file_data"]),
                    f"Invalid '{here}.file_data'. Expected a base64-encoded data URL.",
                    code="invalid_value",
                    param=f"{here}.file_data",
                )

    def events(self, request, say, input_tokens):
        self.answers += 1
        model, stop = (
            request.body["model"],
            say.stop or ("max_output_tokens" if say.cut_off else None),
        )
        response = {
            "id": f"resp_{self.answers}",
            "object": "response",
            "created_at": 1_800_000_000,
            "model": model,
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
        }
        events = [
            {"type": f"response.{kind}", "response": response}
            for kind in ("created", "in_progress")
        ]
        parts, output = [part for part in say.parts if part is not None], []
        for index, part in enumerate(parts):
            suffix = f"{self.answers:08}_{index}"
            is_cut = stop in INCOMPLETE and index == len(parts) - 1
            status = "incomplete" if is_cut else "completed"
            if isinstance(part, Call):
                begun, inner, item = call_events(part, suffix, status)
            elif isinstance(part, Think):
                begun, inner, item = reasoning_events(part, suffix, self.url, model)
            else:
                begun, inner, item = message_events(part, suffix, status, stop == "refusal")
            place = {"output_index": index, "item_id": item["id"]}
            events.append(
                {"type": "response.output_item.added", "output_index": index, "item": begun}
            )
            events += [event if isinstance(event, Pause) else event | place for event in inner]
            events.append(
                {"type": "response.output_item.done", "output_index": index, "item": item}
            )
            output.append(item)
        thinks = any(isinstance(part, Think) for part in parts)
        usage = {
            "input_tokens": input_tokens,
            "input_tokens_details": {"cached_tokens": 2, "cache_write_tokens": 0},
            "output_tokens": 7,
            "output_tokens_details": {"reasoning_tokens": 3 if thinks else 0},
            "total_tokens": input_tokens + 7,
        }
        ending = {"status": "completed", "output": output, "usage": usage}
        if stop in INCOMPLETE:
            ending |= {"status": "incomplete", "incomplete_details": {"reason": stop}}
        elif stop not in (None, "refusal"):
            ending |= {
                "status": "failed",
                "error": {"code": stop, "message": "The response failed."},
            }
        events.append({"type": f"response.{ending['status']}", "response": response | ending})
        for number, event in enumerate(event for event in events if not isinstance(event, Pause)):
            event["sequence_number"] = number
        return events[:-1], events[-1:]


def call_events(call, suffix, status):
    """Returns the item as it begins, the events inside it, and the item as it ends."""
    item = {"type": "function_call", "id": f"fc_{suffix}", "call_id": call.id, "name": call.name}
    kind = "response.function_call_arguments"
    events = [{"type": f"{kind}.delta", "delta": piece} for piece in pieces(call.text)]
    events.append({"type": f"{kind}.done", "arguments": call.text})
    begun = item | {"arguments": "", "status": "in_progress"}
    return begun, events, item | {"arguments": call.text, "status": status}


def reasoning_events(think, suffix, url, model):
    item = {"type": "reasoning", "id": f"rs_{suffix}"}
    part, kind = {"type": "summary_text", "text": think.text}, "response.reasoning_summary"
    events = [
        {"type": f"{kind}_part.added", "part": part | {"text": ""}},
        *[{"type": f"{kind}_text.delta", "delta": piece} for piece in pieces(think.text)],
        {"type": f"{kind}_text.done", "text": think.text},
        {"type": f"{kind}_part.done", "part": part},
    ]
    events = [event | {"summary_index": 0} for event in events]
    secret = encrypt(url, model, item["id"])
    # The SDK warns that the encrypted content may be incomplete when the item begins.
    begun = item | {"summary": [], "encrypted_content": secret[:20]}
    pause = [Pause(think.seconds)] if think.seconds else []
    return begun, pause + events, item | {"summary": [part], "encrypted_content": secret}


def message_events(text, suffix, status, is_refusal):
    item = {"type": "message", "id": f"msg_{suffix}", "role": "assistant"}
    kind, key = ("refusal", "refusal") if is_refusal else ("output_text", "text")
    more = {} if is_refusal else {"logprobs": []}
    part = {"type": kind, key: text} | ({} if is_refusal else {"annotations": []})
    events = [
        {"type": "response.content_part.added", "part": part | {key: ""}},
        *[{"type": f"response.{kind}.delta", "delta": piece, **more} for piece in pieces(text)],
        {"type": f"response.{kind}.done", key: text, **more},
        {"type": "response.content_part.done", "part": part},
    ]
    events = [event | {"content_index": 0} for event in events]
    begun = item | {"content": [], "status": "in_progress"}
    return begun, events, item | {"content": [part], "status": status}
