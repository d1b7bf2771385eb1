"""The servers that people run themselves. None of them reads a PDF."""

from tests.models.fakes.base import require
from tests.models.fakes.chat import OpenAI, chunk, whole_call


class Ollama(OpenAI):
    """Ollama with a model that sees images. It sends each call whole."""

    model, url = "qwen3-vl:8b", "http://localhost:11434/v1"
    most_tools = None
    reasoning_key = "reasoning"

    def check_part(self, part, index, place):
        require(part["type"] in ("text", "image_url"), "invalid message format")
        super().check_part(part, index, place)

    def call_events(self, call, index):
        return [
            chunk(role="assistant", content="", tool_calls=[whole_call(call) | {"index": index}])
        ]


class Vllm(OpenAI):
    """vLLM with a model that reads only text. A part of an unknown type gets a 501."""

    model, url = "Qwen/Qwen3-32B", "http://localhost:8000/v1"
    most_tools = None
    reasoning_key = "reasoning"

    def error_body(self, refusal):
        kinds = {400: "BadRequestError", 404: "NotFoundError", 501: "NotImplementedError"}
        kind = kinds.get(refusal.status, "InternalServerError")
        error = {"message": refusal.message, "type": kind, "param": None, "code": refusal.status}
        return {"error": error}

    def check_part(self, part, index, place):
        kind = part["type"]
        require(kind != "image_url", f"{self.model} is not a multimodal model")
        require(kind == "text", f"Unknown part type: {kind}", status=501)


class LlamaCpp(OpenAI):
    """llama.cpp's server with a model that reads only text. An image gets a 500."""

    model, url = "qwen3-8b.gguf", "http://localhost:8080/v1"
    most_tools = None
    too_long = (
        "request (9100 tokens) exceeds the available context size (8192 tokens), try increasing it"
    )
    too_long_code = "exceed_context_size_error"

    def error_body(self, refusal):
        kind = "server_error" if refusal.status >= 500 else refusal.code or "invalid_request_error"
        return {"error": {"code": refusal.status, "message": refusal.message, "type": kind}}

    def check_part(self, part, index, place):
        require(
            part["type"] != "image_url",
            "image input is not supported - hint: if this is unexpected, you may need to provide "
            "the mmproj",
            status=500,
        )
        require(part["type"] == "text", "unsupported content[].type")

    def opening_events(self):
        return [chunk(role="assistant", content=None)]
