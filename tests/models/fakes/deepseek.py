"""DeepSeek's API, with thinking on, as it is by default."""

from tests.models.fakes.base import require
from tests.models.fakes.chat import OpenAI, chunk


class DeepSeek(OpenAI):
    """DeepSeek reads only text, and wants `reasoning_content` back beside each of its calls."""

    model, url = "deepseek-v4-pro", "https://api.deepseek.com"
    filler = b": keep-alive\n\n"

    def check_message(self, message, index):
        # Reports differ on whether an empty text is enough, so this takes the stricter side.
        require(
            not message.get("tool_calls") or message.get("reasoning_content"),
            "The `reasoning_content` in the thinking mode must be passed back to the API.",
            code="invalid_request_error",
        )
        super().check_message(message, index)

    def check_part(self, part, index, place):
        require(
            part["type"] == "text",
            f"Failed to deserialize the JSON body into the target type: messages[{index}]: "
            f"unknown variant `{part['type']}`, expected `text` at line 1 column 312",
            code="invalid_request_error",
        )

    def opening_events(self):
        return [chunk(role="assistant", content=None, reasoning_content="")]

    def closing_events(self, request, finish, usage):
        cache = {
            "prompt_cache_hit_tokens": 2,
            "prompt_cache_miss_tokens": usage["prompt_tokens"] - 2,
        }
        return [chunk(finish, content="", reasoning_content=None) | {"usage": usage | cache}]
