"""How an entry is shown to a model, and about how many tokens that takes.

What is shown follows from the entry, the view and the budget alone. So a request's prefix stays the
same from one call to the next, and across restarts, until the view changes.
"""

import re
from datetime import datetime
from functools import lru_cache

import attrs

from tarry.actors.agent.context import lookalikes
from tarry.messages import json, limits
from tarry.messages.config.agent import AgentConfig
from tarry.messages.errors import ConfigError
from tarry.messages.history import Block, Entry, Image, Message, Text, Thinking, ToolCall, View
from tarry.messages.text import printable
from tarry.messages.zones import zone_named

BYTES_PER_TOKEN = 3  # Prose has about four. The provider's own counts correct it where it is low.
ENTRY_TOKENS = 10  # A message's role and framing take this many.
ENTRY_SHARE = 0.25  # One write, or all the results of one round, may take this share of the budget.
ANSWER_SHARE = 0.35  # One answer of the model may take this share.
MARKER_TOKENS = 45

_CALL_TOKENS = 30  # A call's id and framing take this many, and so do its result's.
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_IMAGE_BYTES = 5 * limits.MIB  # This counts an image's base64.
_IMAGE_TOKENS = 1_600
# Each image counts for enough tokens that a full context stays within these limits of providers.
_MOST_IMAGES = 90
_MOST_IMAGE_BYTES = 24 * limits.MIB
_NOTICE_HEADER = "[from the host]"
# An answer goes back as the model gave it, and a summary's parts are marked when it is made.
_UNMARKED_ROLES = ("assistant", "summary")
_PLAIN_SOURCE = re.compile(r"[\w.:/@#-]+", re.ASCII)
_LATE_SECONDS = 5
# The locale, which `strftime` follows, may differ after a restart.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_UNITS = ((86_400, "days"), (3_600, "hours"), (60, "minutes"), (1, "seconds"))


@attrs.frozen
class PromptEntry:
    """An entry as the model is shown it, with the host's estimate of its tokens."""

    seq: int
    message: Message
    header: str
    tokens: int


def tokens_of(text: str) -> int:
    return (len(text) if text.isascii() else len(text.encode())) // BYTES_PER_TOKEN + 1


def start_of(text: str, tokens: int) -> str:
    """As much of the text's start as takes no more than `tokens`."""
    size = max(0, tokens) * BYTES_PER_TOKEN
    return text[:size].encode()[:size].decode(errors="ignore")


def visible(text: str) -> str:
    return text.replace("\0", "\\x00")


def whole_text(message: Message) -> str:
    """The message as one text, for search, paging and summaries. Offsets count in this."""
    lines = [message.text] if message.text else []
    for block in message.content:
        if type(block) is ToolCall:
            lines.append(f"[Calls {block.name} {json.dumps(block.arguments).decode()}]")
        elif type(block) is Image:
            lines.append("[An image.]")
    return visible("\n".join(lines))


def minute(seconds: float, zone: str = "UTC") -> str:
    time = datetime.fromtimestamp(seconds, zone_named(zone)).isoformat(" ", "minutes")
    local, offset = time[:-6], time[-6:]
    return f"{local} UTC" if zone == "UTC" else f"{local} {zone} (UTC{offset})"


@lru_cache(maxsize=4_096)
def _minute_and_weekday(minutes: float, zone: str) -> str:
    try:
        weekday = datetime.fromtimestamp(minutes * 60, zone_named(zone)).weekday()
    except ConfigError:  # The host that stored the write had a newer list of zones.
        return _minute_and_weekday(minutes, "UTC")
    return f"{minute(minutes * 60, zone)}, {_WEEKDAYS[weekday]}"


def origin_of(message: Message, name_chars: int = limits.SENDER_CHARS) -> list[str]:
    """Who sent a write, and by what way. A stranger may have chosen the key in `agent:ADDRESS`."""
    facts, source = [], message.source
    if message.sender:
        facts.append(f"from {_quoted(message.sender, name_chars)}")
    if source != "api":
        is_plain = len(source) <= name_chars and _PLAIN_SOURCE.fullmatch(source)
        facts.append(f"via {source if is_plain else _quoted(source, name_chars + len('agent:'))}")
    return facts


def header_of(entry: Entry, zone: str = "UTC") -> str:
    """Names are quoted, so that none can pass for the host's own words."""
    message = entry.message
    facts = origin_of(message)
    if channel := message.channel:
        facts.append(f"in channel {_quoted(channel.id)}")
        if channel.thread_id:
            facts.append(f"thread {_quoted(channel.thread_id)}")
        if channel.message_id:
            facts.append(f"message {_quoted(channel.message_id)}")
    if (late := entry.late_seconds) >= _LATE_SECONDS:
        size, unit = next((size, unit) for size, unit in _UNITS if late >= 2 * size)
        facts.append(f"waited {late / size:.0f} {unit} to be read")
    when = _minute_and_weekday(entry.at // 60, message.timezone or zone)
    return f"[{when}, {', '.join(facts)}]" if facts else f"[{when}]"


def _quoted(name: str, most_chars: int = limits.SENDER_CHARS) -> str:
    """JSON leaves some line breaks as they are, and `printable` spells those out."""
    return printable(json.dumps(lookalikes.mark(name[:most_chars])).decode())


def masked(seq: int, message: Message) -> Message:
    marker = Text(f"[Entry {seq} is not shown: the model's provider rejected it.]")
    return attrs.evolve(message, content=(marker,))


def unpaired(result: Message) -> Message:
    """The result of a call that is masked, as the host's own words."""
    return Message("notice", (Text("The result of a call that is not shown:"), *result.content))


def without_images(message: Message) -> Message:
    marker = _no_image("the model's provider rejected it")
    content = [marker if type(block) is Image else block for block in message.content]
    return attrs.evolve(message, content=tuple(content))


def without_thinking(message: Message, *, only_signed: bool = False) -> Message:
    content = [
        block
        for block in message.content
        if type(block) is not Thinking or (only_signed and not block.is_signed)
    ]
    whole = len(content) == len(message.content)
    return message if whole else attrs.evolve(message, content=tuple(content))


def _no_image(why: str) -> Text:
    return Text(f"[An image is not shown: {why}.]")


@attrs.define
class Presenter:
    """Turns the entries of one context, which it must be given in order, into `PromptEntry`s."""

    view: View
    history_budget: int
    config: AgentConfig
    hides: bool = False  # Something has been left out that the history tools could fetch.
    _calls: int = 1  # The last round had this many, whose results share one entry's tokens.
    _are_calls_masked: bool = False

    def show(self, entry: Entry) -> PromptEntry:
        seq, message, view = entry.seq, entry.message, self.view
        if entry.write_id:
            header = header_of(entry, self.config.timezone)
        else:
            header = _NOTICE_HEADER * (message.role == "notice")
        most, framing = int(self.history_budget * ENTRY_SHARE), ENTRY_TOKENS
        if seq in view.masked:
            message, header = masked(seq, message), ""
        elif seq in view.imageless:
            message = without_images(message)
        if message.role == "assistant":
            most, self._calls = (
                int(self.history_budget * ANSWER_SHARE),
                len(entry.message.calls) or 1,
            )
            self._are_calls_masked = seq in view.masked
            if seq <= view.thinking_floor:
                message = without_thinking(message, only_signed=seq > view.reasoning_floor)
        elif message.role == "tool":
            most, framing = most // self._calls, _CALL_TOKENS
            message = unpaired(message) if self._are_calls_masked else message
        most = max(most, 2 * MARKER_TOKENS)
        tokens, is_plain = self._weigh(message)
        if tokens <= most and message.role not in _UNMARKED_ROLES:
            is_plain = is_plain and lookalikes.mark_message(message) is message
        if tokens > most or not is_plain:
            message = self._fit(seq, message, most)
            tokens = self._weigh(message)[0]
        return PromptEntry(seq, message, header, tokens + framing + len(header) // 2)

    def _weigh(self, message: Message) -> tuple[int, bool]:
        """Its tokens, and whether it has nothing that may need changing."""
        tokens, is_plain = 0, True
        for block in message.content:
            if type(block) is Text:
                tokens += tokens_of(block.text)
                is_plain = is_plain and "\0" not in block.text
            elif type(block) is ToolCall:
                size = len(block.name) + len(json.dumps(block.arguments))
                tokens += _CALL_TOKENS + size // BYTES_PER_TOKEN
            elif type(block) is Thinking:
                tokens += len(json.dumps(block.block)) // BYTES_PER_TOKEN
            elif type(block) is Image:
                tokens, is_plain = tokens + self._image_tokens(block), False
        return tokens, is_plain

    def _image_tokens(self, image: Image) -> int:
        size = len(image.data)
        by_limits = self.history_budget * max(1 / _MOST_IMAGES, size / _MOST_IMAGE_BYTES)
        return max(min(_IMAGE_TOKENS, 100 + size // 4), int(by_limits))

    def _fit(self, seq: int, message: Message, most: int) -> Message:
        images: list[Block] = []  # It also holds markers for images, one for each reason.
        content: list[Block] = []
        allowance = 2 * most
        for block in message.content:
            if type(block) is Image:
                why = self._why_not(block, allowance)
                allowance -= 0 if why else self._image_tokens(block)
                block = _no_image(why) if why else block
                if why and block in images:
                    continue
                images.append(block)
            content.append(Text(visible(block.text)) if type(block) is Text else block)
        words = attrs.evolve(message, content=tuple(b for b in content if type(b) is not Image))
        if self._weigh(words)[0] > most:
            words = without_thinking(words)
            content = [block for block in content if type(block) is not Thinking]
        is_marked = message.role not in _UNMARKED_ROLES
        if is_marked and self._weigh(words)[0] <= most:  # A longer text is cut first.
            words = lookalikes.mark_message(words)
        if self._weigh(words)[0] > most:
            self.hides = True
            calls = [ToolCall(call.id, call.name[:64], {}) for call in message.calls]
            content = [_excerpt(seq, whole_text(message), most), *images, *calls]
        fitted = attrs.evolve(message, content=tuple(content))
        return lookalikes.mark_message(fitted) if is_marked else fitted

    def _why_not(self, image: Image, allowance: int) -> str | None:
        if not self.config.images:
            return "this model takes none"
        if image.media_type not in _IMAGE_TYPES:
            return "only JPEG, PNG, GIF and WebP are"
        if len(image.data) > _IMAGE_BYTES:
            return f"it is larger than {_IMAGE_BYTES // limits.MIB} MiB"
        return "the context has no room for it" if self._image_tokens(image) > allowance else None


def _both_ends(text: str, tokens: int) -> tuple[str, str]:
    start = start_of(text, tokens * 4 // 5)
    return start, start_of(text[: len(start) : -1][:tokens], tokens // 5)[::-1]


def _excerpt(seq: int, text: str, most: int) -> Text:
    """The start, and some of the end, where a log has its outcome."""
    tokens = most - MARKER_TOKENS
    start, end = _both_ends(text, tokens)
    if tokens_of(lookalikes.mark(start) + lookalikes.mark(end)) > tokens + 1:
        start, end = _both_ends(text, tokens // 2)  # This leaves room for the marks.
    return Text(
        f"{start}\n[{len(text) - len(start) - len(end)} of {len(text)} characters are left out. "
        f"To read on, call read_entry with seq={seq}, offset={len(start)}.]\n{end}"
    )
