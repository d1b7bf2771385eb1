"""A model behind an HTTP API: building its requests, and finding a form that its server takes."""

from collections import deque
from collections.abc import Mapping, Sequence
from operator import eq
from typing import Any
from urllib.parse import urlsplit

import attrs

from tarry.actors.agent.profile import ModelProfile
from tarry.actors.ports import Attempt, ModelError, ToolSpec
from tarry.actors.runtime.jobs import StartJob
from tarry.messages import json
from tarry.messages.config import AgentConfig
from tarry.messages.history import Message
from tarry.messages.profiles import Api, Profile, quirks
from tarry.messages.secrets import Secrets, find_secrets
from tarry.messages.text import printable
from tarry.models import anthropic, chat, profiles, responses, retelling, structured
from tarry.models.apis import History, Settings
from tarry.models.corrections import Correction, FormSearch, is_about_form
from tarry.models.endpoint import Endpoint
from tarry.models.http import Connection
from tarry.models.responses.request import CHAT_ONLY_OPTIONS
from tarry.models.schemas import mended

APIS = {"chat": chat.API, "responses": responses.API, "messages": anthropic.API}

_SHOWN_CHARS = 700
_MOST_UNEXPLAINED_ENDS = 2  # After so many in a row, the server is believed again.
_REMEMBERED_SCHEMAS = 256
_UNREADABLE = frozenset({profiles.NO_IMAGES, profiles.NO_DOCUMENTS})
# These options shape an agent's answers, and would spoil a summary. So would a `format` in a table.
_FOR_ANSWERS = (
    *("response_format", "output_format", "structured_outputs", "json_schema", "grammar"),
    *("guided_json", "guided_choice", "guided_regex", "guided_grammar", "prediction"),
    *("stop", "stop_sequences", "tool_choice", "parallel_tool_calls"),
)


class HttpModel:
    """Owns the connection to one model, its profile, and the encoded start of its requests."""

    def __init__(
        self, name: str, endpoint: Endpoint, config: AgentConfig, start_job: StartJob
    ) -> None:
        self.name = name
        self.endpoint = endpoint
        address = urlsplit(endpoint.base_url).netloc.rpartition("@")[2].lower()
        server, given = profiles.profile_for(address.removesuffix(":443"), endpoint.model)
        wants_chat = urlsplit(endpoint.base_url).path.rstrip("/").endswith(chat.API.path)
        if wants_chat or any(name in endpoint.options for name in CHAT_ONLY_OPTIONS):
            given |= Profile(api="chat")
        self.profile = ModelProfile(server, given)
        self.connection = Connection(config, start_job)
        self._config = config
        self._secrets = Secrets([endpoint.api_key or "", *endpoint.headers.values()])
        self._secrets.add(*find_secrets(config, {}))
        self._retries_without_reason = 0  # So many answers with no stop reason are still doubted.
        self._head: tuple[Sequence[ToolSpec], tuple[object, ...], bytes] | None = None
        self._rejected_schemas: deque[int] = deque(maxlen=_REMEMBERED_SCHEMAS)  # It has hashes.
        self._targets: dict[Api, tuple[str, dict[str, str]]] = {}

    def start(self) -> "HttpConversation":
        return HttpConversation(self)

    async def aclose(self) -> None:
        await self.connection.aclose()

    def api(self, profile: Profile) -> Api:
        return self.endpoint.api or profile.api or "chat"

    def head(
        self, system: str, tools: Sequence[ToolSpec], profile: Profile, attempt: Attempt
    ) -> bytes:
        """Encode a request as far as its history. The bytes are reused while they hold."""
        key = system, profile, attempt.purpose == "summary", attempt.output_tokens
        if not self._head or self._head[0] is not tools or self._head[1] != key:
            self._head = (
                tools,
                key,
                self._encode_head(system, tools, profile, attempt, self.endpoint.options),
            )
        return self._head[2]

    def structured_head(
        self, system: str, tools: Sequence[ToolSpec], profile: Profile, attempt: Attempt
    ) -> bytes | None:
        """`head` with the provider's structured output, or None if that is not to be used."""
        schema = attempt.output_schema
        if schema is None or hash(json.dumps(schema)) in self._rejected_schemas:
            return None
        if tools and self.profile.server not in structured.SERVERS_THAT_STILL_CALL_TOOLS:
            return None
        options = structured.with_format(self.endpoint.options, self.api(profile), schema)
        return self._encode_head(system, tools, profile, attempt, options) if options else None

    def note_rejected_schema(self, schema: dict[str, Any] | None) -> None:
        """The server may take other schemas, so this is no lesson for its profile."""
        self._rejected_schemas.append(hash(json.dumps(schema)))

    async def send(self, body: bytes, profile: Profile, attempt: Attempt) -> Message:
        """Send one request. Raises `ModelError`."""
        api = self.api(profile)
        if api not in self._targets:
            url = self.endpoint.url(APIS[api].path, self.profile.server)
            self._targets[api] = url, self.endpoint.all_headers(api, profile)
        assembler = APIS[api].new_assembler(self.name, profile, attempt)
        answer = await self.connection.ask(*self._targets[api], body, assembler, attempt)
        # A gateway may close a broken stream tidily. Only a server that never says why an answer
        # has ended is believed when it does not.
        if assembler.stop_reason:
            self._retries_without_reason = _MOST_UNEXPLAINED_ENDS
        elif self._retries_without_reason:
            self._retries_without_reason -= 1
            raise assembler.broke_off()
        # llama.cpp's Responses calls an answer complete that has reached its limit.
        most = attempt.output_tokens or self._config.max_output_tokens
        if most and api == "responses" and answer.usage and answer.usage.output_tokens == most:
            answer = attrs.evolve(answer, ending="cut_off")
        if assembler.has_unopened_reasoning:
            self.profile.learn(quirks(profiles.UNOPENED_REASONING))
        return answer

    def fit_to_show(self, error: ModelError) -> None:
        """Make one short line of a server's error, without the key, which servers may quote."""
        words = self._secrets.mask(str(error))
        error.args = (printable(" ".join(words[:_SHOWN_CHARS].split())),)

    def _encode_head(
        self,
        system: str,
        tools: Sequence[ToolSpec],
        profile: Profile,
        attempt: Attempt,
        options: Mapping[str, Any],
    ) -> bytes:
        most = profile.most_output_tokens
        asked = attempt.output_tokens or self._config.max_output_tokens
        default = self._config.output_tokens
        settings = Settings(
            system=system,
            tools=[mended(tool) for tool in tools],
            options=_for_summaries(options) if attempt.purpose == "summary" else options,
            output_tokens=asked and min(asked, most or asked),
            default_output_tokens=min(default, most or default),
            profile=profile,
        )
        fields = APIS[self.api(profile)].fields(settings)
        taken = {key: value for key, value in fields.items() if key not in profile.omitted_fields}
        head = json.dumps({"model": self.endpoint.model, "stream": True, **taken})[: -len(b"]}")]
        return head if head.endswith(b"[") else head + b","


def _for_summaries(options: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in options.items() if name not in _FOR_ANSWERS}
    for name in ("text", "output_config"):
        if isinstance(table := kept.pop(name, None), Mapping) and table.keys() - {"format"}:
            kept[name] = {key: value for key, value in table.items() if key != "format"}
    return kept


class HttpConversation:
    """Owns one history, and its encoding for the model's present profile."""

    def __init__(self, model: HttpModel) -> None:
        self._model = model
        self._messages: list[Message] = []
        self._headers: list[str] = []
        self._profile = model.profile.current
        self._history = self._encode(self._profile, self._messages)

    def append(self, message: Message, header: str = "") -> None:
        self._messages.append(message)
        self._headers.append(header)
        _append(self._history, self._profile, message, header)

    async def complete(self, system: str, tools: Sequence[ToolSpec], attempt: Attempt) -> Message:
        model = self._model
        if self._profile is not model.profile.current:
            self._profile = model.profile.current
            self._history = self._encode(self._profile, self._messages)
        profile = self._profile
        if not (head := model.structured_head(system, tools, profile, attempt)):
            return await self._complete_plainly(system, tools, attempt)
        try:
            return await model.send(self._history.body(head), profile, attempt)
        except ModelError as error:
            if not is_about_form(error, attempt):
                model.fit_to_show(error)
                raise
        answer = await self._complete_plainly(system, tools, attempt)
        if self._profile == profile:  # Nothing else had to change, so the schema was at fault.
            model.note_rejected_schema(attempt.output_schema)
        return answer

    async def _complete_plainly(
        self, system: str, tools: Sequence[ToolSpec], attempt: Attempt
    ) -> Message:
        model = self._model
        body = self._history.body(model.head(system, tools, self._profile, attempt))
        try:
            try:
                return await model.send(body, self._profile, attempt)
            except ModelError as error:
                if not is_about_form(error, attempt):
                    raise
                return await self._find_form(error, body, system, tools, attempt)
        except ModelError as error:
            model.fit_to_show(error)
            raise

    async def _find_form(
        self,
        rejection: ModelError,
        body: bytes,
        system: str,
        tools: Sequence[ToolSpec],
        attempt: Attempt,
    ) -> Message:
        model = self._model

        def build(correction: Correction) -> tuple[bytes, Profile]:
            profile, _, history = self._corrected(correction)
            return history.body(model.head(system, tools, profile, attempt)), profile

        # Only Chat Completions has dialects, and all of them take messages that just take turns.
        roles = [message.role == "assistant" for message in self._messages]
        is_plain = not any(it.calls for it in self._messages) and not any(map(eq, roles, roles[1:]))
        may_guess = attempt.purpose != "probe" and model.api(self._profile) == "chat"
        search = FormSearch(build, model.send, attempt)
        answer, correction = await search.run(rejection, body, may_guess=may_guess and not is_plain)
        model.profile.learn(correction.lesson)
        self._profile, self._messages, self._history = self._corrected(correction)
        return answer

    def _corrected(self, correction: Correction) -> tuple[Profile, list[Message], History]:
        profile, messages = self._profile | correction.lesson, self._messages
        if correction.retells_calls:
            messages = retelling.with_calls_as_text(messages, self._model.name)
        return profile, messages, self._encode(profile, messages)

    def _encode(self, profile: Profile, messages: Sequence[Message]) -> History:
        model = self._model
        history = APIS[model.api(profile)].new_history(model.name, profile, model.endpoint.options)
        for message, header in zip(messages, self._headers, strict=True):
            _append(history, profile, message, header)
        return history


def _append(history: History, profile: Profile, message: Message, header: str) -> None:
    if not _UNREADABLE.isdisjoint(profile.quirks):
        message = retelling.with_markers(message, profile.quirks)
    history.append(message, header)
