"""OpenAI's own server with a current reasoning model, which has both APIs at one URL."""

from tests.models.fakes.base import require
from tests.models.fakes.chat import OpenAI
from tests.models.fakes.openai_rules import check_keys
from tests.models.fakes.responses import Responses

FIELDS = """audio frequency_penalty function_call functions logit_bias logprobs
max_completion_tokens max_tokens metadata modalities moderation n parallel_tool_calls prediction
presence_penalty prompt_cache_key prompt_cache_options prompt_cache_retention reasoning_effort
response_format safety_identifier seed service_tier stop store stream stream_options temperature
tool_choice tools top_logprobs top_p user verbosity web_search_options"""


class ReasoningResponses(Responses):
    """The Responses API of a reasoning model."""

    def check(self, request, headers):
        for key in ("temperature", "top_p"):
            message = f"Unsupported parameter: '{key}' is not supported with this model."
            require(key not in request.body, message, param=key)
        super().check(request, headers)


class OpenAIPlatform(OpenAI):
    """OpenAI's own server. On Chat Completions its model cannot both reason and call tools."""

    model, url = "gpt-6-sol", "https://api.openai.com/v1"
    too_long_code = "context_length_exceeded"
    reasons_by_default = True

    def __init__(self, **where):
        super().__init__(**where)
        self.responses = ReasoningResponses(url=self.url)

    def api_at(self, url):
        return self.responses if url.path.endswith("/responses") else self

    def check_fields(self, body):
        check_keys(body, "", "model messages", FIELDS)
        require(
            "max_tokens" not in body,
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead.",
            code="unsupported_parameter",
            param="max_tokens",
        )
        require(
            body.get("temperature", 1) == 1,
            f"Unsupported value: 'temperature' does not support {body.get('temperature')} with "
            "this model. Only the default (1) value is supported.",
            code="unsupported_value",
            param="temperature",
        )
        effort = body.get("reasoning_effort", "medium" if self.reasons_by_default else "none")
        require(
            effort == "none" or not body.get("tools"),
            f"Function tools with reasoning_effort are not supported for {self.model} in "
            "/v1/chat/completions. To use function tools, use /v1/responses or set "
            "reasoning_effort to 'none'.",
            param="reasoning_effort",
        )

    def reasoning_events(self, text):
        return []  # Chat Completions does not show the reasoning.
