"""All that differs between servers, as data: the quirks, who has them, and how they show.

A model starts with the profile of the first row of `SERVERS` that fits its URL, and of each row of
`MODELS` that fits its name. When the server rejects a request, `corrections.py` uses `SIGNS` and
`GUESSES` to find a form that it takes, and that is added to the profile.
"""

import re

from tarry.messages.profiles import ABOUT_REASONING, HOSTED, Profile, quirks

# Quirks of any API.
NO_IMAGES = "no_images"  # A marker stands in for each image.
NO_DOCUMENTS = "no_documents"  # A marker stands in for each PDF.
NO_CACHE_MARKS = "no_cache_marks"  # No block has `cache_control`.
# The prompt opens the model's reasoning, so the answer's text starts inside it and ends it.
UNOPENED_REASONING = "unopened_reasoning"
API_KEY_HEADER = "api_key_header"  # The key goes in the header `api-key`.

# Quirks of Chat Completions.
MAX_COMPLETION_TOKENS = "max_completion_tokens"  # That is the name of the limit on output.
ALTERNATING_ROLES = "alternating_roles"  # No user message follows another.
NO_USER_AFTER_TOOL = "no_user_after_tool"  # An assistant's message must come between them.
NO_SYSTEM_ROLE = "no_system_role"  # The system prompt is sent as a user's message.
SHORT_CALL_IDS = "short_call_ids"  # The id of a call is nine letters or digits.
NO_REASONING = "no_reasoning"  # No reasoning is sent back.
PDFS_AS_IMAGES = "pdfs_as_images"  # A PDF goes in a part of type `image_url`.
PDFS_AS_URLS = "pdfs_as_urls"  # A PDF goes in a part of type `document_url`.
# With each of these three, an answer that lacks the field gets a stand-in. That is so for a call
# that a person has approved, and for one that another model has made.
REASONING_CONTENT = "reasoning_content"
REASONING_DETAILS = "reasoning_details"
THOUGHT_SIGNATURES = "thought_signatures"

# Quirks of Responses.
NO_ITEM_IDS = "no_item_ids"  # Reasoning goes back without its id.

_STRICT_TEMPLATE = quirks(SHORT_CALL_IDS, NO_USER_AFTER_TOOL, ALTERNATING_ROLES)
_HOSTED = quirks(HOSTED)
_AT_MOST_128_TOOLS = Profile(most_tools=128)

# Each row has a name, a pattern for the host and port of the URL, and the profile.
SERVERS = (
    (
        "OpenAI",
        r"(\w+\.)?api\.openai\.com",
        _HOSTED | _AT_MOST_128_TOOLS | quirks(MAX_COMPLETION_TOKENS) | Profile(api="responses"),
    ),
    ("Anthropic", r"api\.anthropic\.com", _HOSTED),
    (
        "Azure",
        r".*\.(openai|cognitiveservices|services\.ai)\.azure\.(com|us|cn)",
        _HOSTED | _AT_MOST_128_TOOLS | quirks(API_KEY_HEADER),
    ),
    ("Gemini", r".*\.googleapis\.com", _HOSTED),
    (
        "Mistral",
        r".*\.mistral\.ai",
        _HOSTED
        | quirks(SHORT_CALL_IDS, NO_USER_AFTER_TOOL, NO_REASONING, PDFS_AS_URLS)
        | Profile(omitted_fields=frozenset({"stream_options"})),
    ),
    (
        "DeepSeek",
        r"api\.deepseek\.com",
        _HOSTED | _AT_MOST_128_TOOLS | quirks(REASONING_CONTENT, NO_DOCUMENTS),
    ),
    ("OpenRouter", r"openrouter\.ai", Profile()),
    ("Ollama", r".*:11434|ollama\.com", quirks(NO_DOCUMENTS)),
)
# Each row has a pattern for the model's name, the server that the row is for if it is not for all,
# and the profile.
MODELS = (
    (r"gemini", "Gemini", quirks(THOUGHT_SIGNATURES, PDFS_AS_IMAGES)),
    (r"gemini", "OpenRouter", quirks(REASONING_DETAILS)),
    (r"(mi[sx]|mini|magi|dev|code|pix)s?tral", None, quirks(SHORT_CALL_IDS, NO_USER_AFTER_TOOL)),
    (r"^(o\d|gpt-([5-9]|\d\d\b))", "Azure", quirks(MAX_COMPLETION_TOKENS)),
)
# A server's API is under this path, so a `base_url` with no path gets it.
PATHS = {
    "OpenAI": "/v1",
    "Azure": "/openai/v1",
    "Gemini": "/v1beta/openai",
    "Mistral": "/v1",
    "OpenRouter": "/api/v1",
    "Ollama": "/v1",
}

_UNKNOWN = r"unsupported|not (be )?(support|permit|allow)|unknown|unrecogni[sz]ed|extra"
_NEEDED = r"missing|must|required|expected|preserved"


def _all_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("".join(f"(?=.*?(?:{each}))" for each in patterns), re.IGNORECASE | re.DOTALL)


# A rejection whose words fit a pattern is tried again with that row's profile added.
SIGNS = (
    (_all_of("max_completion_tokens"), quirks(MAX_COMPLETION_TOKENS)),
    (_all_of("max_tokens", _UNKNOWN), quirks(MAX_COMPLETION_TOKENS)),
    (_all_of("(use|only|in) (the )?(/?v1/responses|responses api)"), Profile(api="responses")),
    (_all_of("not supported (with|in|by) the responses api"), Profile(api="chat")),
    (_all_of("call.?ids?", r"\b9\b|nine|length"), quirks(SHORT_CALL_IDS)),
    (
        _all_of(r"user.{0,80}(after|follow).{0,80}tool|tool.{0,80}followed by"),
        quirks(NO_USER_AFTER_TOOL),
    ),
    (_all_of("alternat|successive|consecutive"), quirks(ALTERNATING_ROLES)),
    (_all_of("alternat"), quirks(ALTERNATING_ROLES, NO_USER_AFTER_TOOL)),
    (_all_of("system (role|message)", _UNKNOWN), quirks(NO_SYSTEM_ROLE)),
    (_all_of("developer instruction is not enabled"), quirks(NO_SYSTEM_ROLE)),
    (_all_of("reasoning.details", _NEEDED), quirks(REASONING_DETAILS)),
    (_all_of("thought.?signature", _NEEDED), quirks(THOUGHT_SIGNATURES)),
    (_all_of("thought.?signature", _NEEDED), quirks(REASONING_DETAILS)),
    (_all_of("reasoning_content", _NEEDED), quirks(REASONING_CONTENT)),
    (_all_of("reasoning_(content|details)|extra_content", _UNKNOWN), quirks(NO_REASONING)),
    (_all_of("items are not persisted"), quirks(NO_ITEM_IDS)),
    (_all_of("cache_control"), Profile(omitted_fields=frozenset({"cache_control"}))),
    (_all_of("cache_control"), quirks(NO_CACHE_MARKS)),
    (_all_of("encrypted content is not supported"), Profile(omitted_fields=frozenset({"include"}))),
    (_all_of("invalid content part type: file"), quirks(PDFS_AS_IMAGES)),
    (_all_of(r"file\.file_id|FileChunk"), quirks(PDFS_AS_URLS)),
    # These must not fit the rejection of one broken image or document.
    (
        _all_of(
            r"(images?( inputs?)?|image_url|vision) (is|are) (not|only) supported"
            r"|not (a )?multi-?modal|multi-?modal.{0,30}not (supported|enabled)"
            r"|\bsupport(s|ed)? (images?|vision)\b(?! (format|type))|variant .image_url"
            r"|missing data required for image"
        ),
        quirks(NO_IMAGES),
    ),
    (
        _all_of(
            r"""(type|tag|variant|value)\W{1,4}(input_)?(file|document)\b|content\[\]\.type"""
            r"|invalid message format|(file|pdf|document)s?( inputs?| content( types)?)? (is|are) "
            r"not supported|support (file|pdf|document)|FileChunk|input_file. is not supported"
        ),
        quirks(NO_DOCUMENTS),
    ),
)
# A rejection that names one of these fields is tried again without it.
OPTIONAL_FIELDS = (
    *("stream_options", "temperature", "top_p", "top_k", "parallel_tool_calls"),
    *("frequency_penalty", "presence_penalty"),
)
# A rejection in words that fit no sign is tried again with each of these. None hides anything.
GUESSES = (
    _STRICT_TEMPLATE,
    quirks(REASONING_CONTENT),
    quirks(THOUGHT_SIGNATURES),
    quirks(REASONING_DETAILS),
    _STRICT_TEMPLATE | quirks(NO_REASONING),
)
WANTS_REASONING = _all_of(ABOUT_REASONING.pattern, _NEEDED)


def profile_for(address: str, model: str) -> tuple[str, Profile]:
    """The name of the server at a host and port, if it is known, and the profile of its model."""
    fitting = (row for row in SERVERS if re.fullmatch(row[1], address))
    server, _, profile = next(fitting, ("", "", Profile()))
    for pattern, only_at, more in MODELS:
        if only_at in (None, server) and re.search(pattern, model, re.IGNORECASE):
            profile |= more
    return server, profile
