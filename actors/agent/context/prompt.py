"""How an entry is shown to a model, and about how many tokens that takes.

What is shown follows from the entry, the view and the budget alone. So a request's prefix stays the
same from one call to the next, and across restarts, until the view changes.
"""

import re
from datetime import datetime
from functools import lru_cache

import attrs

from tarry.actors.agent.context import lookalikes, pdf
from tarry.messages import documents, json, limits
from tarry.messages.config.agent import AgentConfig
from tarry.messages.errors import ConfigError
from tarry.messages.frozen import statically_frozen
from tarry.messages.history import (
    Block,
    Document,
    Entry,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    View,
)
from tarry.messages.text import printable
from tarry.messages.zones import zone_named

BYTES_PER_TOKEN = 3  # Prose has about four. The provider's own counts correct it where it is low.
ENTRY_TOKENS = 10  # A message's role and framing take this many.
ENTRY_SHARE = 0.25  # One write, or all the results of one round, may take this share of the budget.
ANSWER_SHARE = 0.35  # One answer of the model may take this share.
MARKER_TOKENS = 45
# A request has at most this many images and PDFs. With more, Anthropic refuses large images.
MOST_ATTACHMENTS = 20
MOST_PAGES = 100  # All the PDFs of a request have at most this many.
CROWDED_OUT = "a request has room for only the newest images and PDFs"

_CALL_TOKENS = 30  # A call's id and framing take this many, and so do its result's.
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_IMAGE_BYTES = 5 * limits.MIB  # This counts an image's base64.
_IMAGE_TOKENS = 1_600
_PAGE_TOKENS = 2_300  # Providers bill a PDF's page as its text and a picture of it.
_NAME_CHARS = 100
_NOTICE_HEADER = "[from the host]"
_WANTS_JSON = (
    "A program reads your final answer to this message, and to this one only. Use tools first if "
    "you need them. Then answer with nothing but one JSON value that fits this JSON Schema:"
)
# An answer goes back as the model gave it, and a summary's parts are marked when it is made.
_UNMARKED_ROLES = ("assistant", "summary")
_PLAIN_SOURCE = re.compile(r"[\w.:/@#-]+", re.ASCII)
_LATE_SECONDS = 5
# The locale, which `strftime` follows, may differ after a restart.
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_UNITS = ((86_400, "days"), (3_600, "hours"), (60, "minutes"), (1, "seconds"))


@attrs.frozen
class Attachment:
    """An image or a PDF that the model is shown, with the host's estimate of its size."""

    block: Image | Document
    tokens: int
    pages: int = 0


@statically_frozen
class PromptEntry:
    """An entry as the model is shown it, with the host's estimate of its tokens."""

    seq: int
    message: Message
    header: str
    tokens: int
    attachments: tuple[Attachment, ...] = ()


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
    message = _with_text_files_read(message)
    lines = [message.text] if message.text else []
    for block in message.content:
        if type(block) is ToolCall:
            lines.append(f"[Calls {block.name} {json.dumps(block.arguments).decode()}]")
        elif type(block) is Image:
            lines.append("[An image.]")
        elif type(block) is Document:
            lines.append(f"[{_described(block)}, which is not text.]")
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
    if message_id := message.message_id or (channel and channel.message_id):
        facts.append(f"message {_quoted(message_id)}")
    if (late := entry.late_seconds) >= _LATE_SECONDS:
        size, unit = next((size, unit) for size, unit in _UNITS if late >= 2 * size)
        facts.append(f"waited {late / size:.0f} {unit} to be read")
    if message.note:
        facts.append(f"note: {message.note}")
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
    """The message with a marker in the place of each image and document."""
    why = "the model's provider rejected it"
    content = [
        not_shown(block, why) if isinstance(block, Image | Document) else block
        for block in message.content
    ]
    return attrs.evolve(message, content=tuple(content))


def without_thinking(message: Message, *, only_signed: bool = False) -> Message:
    content = [
        block
        for block in message.content
        if type(block) is not Thinking or (only_signed and not block.is_signed)
    ]
    whole = len(content) == len(message.content)
    return message if whole else attrs.evolve(message, content=tuple(content))


def not_shown(block: Image | Document, why: str) -> Text:
    """The marker that stands in for an image or a document."""
    return Text(f"[{_described(block)} is not shown: {why}.]")


def _described(block: Image | Document) -> str:
    if isinstance(block, Image):
        return "An image"
    return f"The document {_quoted(block.name, _NAME_CHARS)}" if block.name else "A document"


def _label(document: Document) -> Text:
    return Text(f"[{_described(document)} is attached.]")


def _with_text_files_read(message: Message) -> Message:
    """The message with a labelled text in the place of each document that is a text file."""
    if not any(type(block) is Document for block in message.content):
        return message
    content = list(message.content)
    for index, block in enumerate(content):
        if type(block) is Document and (text := documents.text_of(block)) is not None:
            content[index] = Text(f"[{_described(block)} begins.]\n{text}\n[The document ends.]")
    return attrs.evolve(message, content=tuple(content))


def weigh(message: Message) -> tuple[int, bool]:
    """The tokens of its words, and whether it has nothing that may need changing."""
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
        else:
            is_plain = False
    return tokens, is_plain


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
            message = without_images(_with_text_files_read(message))
        if entry.message.output_schema is not None:  # A header is never cut, as content may be.
            schema = printable(lookalikes.mark(json.to_text(entry.message.output_schema)))
            header += f"\n[{_WANTS_JSON} {schema}]"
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
        tokens, is_plain = weigh(message)
        if tokens <= most and message.role not in _UNMARKED_ROLES:
            is_plain = is_plain and lookalikes.mark_message(message) is message
        framing += len(header) // 2
        if is_plain and tokens <= most:
            return PromptEntry(seq, message, header, tokens + framing)
        message, attachments = self._fit(seq, message, most)
        tokens = weigh(message)[0] + sum(attachment.tokens for attachment in attachments)
        return PromptEntry(seq, message, header, tokens + framing, tuple(attachments))

    def _fit(self, seq: int, message: Message, most: int) -> tuple[Message, list[Attachment]]:
        message = _with_text_files_read(message)
        attachments: list[Attachment] = []
        files: list[Block] = []  # These are the images and PDFs, with their labels or markers.
        content: list[Block] = []
        allowance = 2 * most
        left = sum(type(block) in (Image, Document) for block in message.content)
        for block in message.content:
            if type(block) is not Image and type(block) is not Document:
                content.append(Text(visible(block.text)) if type(block) is Text else block)
                continue
            left -= 1
            is_crowded_out = left >= MOST_ATTACHMENTS
            if is_crowded_out and type(block) is Document:
                block = attrs.evolve(block, name=None)  # So one marker stands for any number.
            found = CROWDED_OUT if is_crowded_out else self._attach(block, allowance)
            shown: list[Block]
            if isinstance(found, Attachment):
                allowance -= found.tokens
                attachments.append(found)
                shown = [_label(block), found.block] if type(block) is Document else [found.block]
            else:
                marker = not_shown(block, found)
                shown = [] if marker in files else [marker]
            files += shown
            content += shown
        words = attrs.evolve(message, content=tuple(content))
        if weigh(words)[0] > most:
            words = without_thinking(words)
            content = [block for block in content if type(block) is not Thinking]
        is_marked = message.role not in _UNMARKED_ROLES
        if is_marked and weigh(words)[0] <= most:  # A longer text is cut first.
            words = lookalikes.mark_message(words)
        if weigh(words)[0] > most:
            self.hides = True
            calls = [ToolCall(call.id, call.name[:64], {}) for call in message.calls]
            content = [_excerpt(seq, whole_text(message), most), *files, *calls]
        fitted = attrs.evolve(message, content=tuple(content))
        return lookalikes.mark_message(fitted) if is_marked else fitted, attachments

    def _attach(self, block: Image | Document, allowance: int) -> Attachment | str:
        """The block as it goes to the model, or else why it does not."""
        if not self.config.images:
            return "this model takes none" if type(block) is Image else "this model takes only text"
        found = _image_attachment(block) if isinstance(block, Image) else _pdf_attachment(block)
        if isinstance(found, Attachment) and found.tokens > allowance:
            what = f"its {found.pages} pages" if found.pages > 1 else "it"
            return f"the context has no room for {what}"
        return found


def _image_attachment(image: Image) -> Attachment | str:
    if image.media_type not in _IMAGE_TYPES:
        return "only JPEG, PNG, GIF and WebP are"
    if len(image.data) > _IMAGE_BYTES:
        return f"it is larger than {_IMAGE_BYTES // limits.MIB} MiB"
    return Attachment(image, min(_IMAGE_TOKENS, 100 + len(image.data) // 4))


def _pdf_attachment(document: Document) -> Attachment | str:
    data = documents.data_of(document) or b""
    if not documents.is_pdf(data):
        is_called_pdf = documents.plain_type(document) == documents.PDF
        return "its data is not a PDF" if is_called_pdf else "only PDFs and text files are"
    pages = pdf.count_pages(data)
    if pages > MOST_PAGES:
        return f"it has more than {MOST_PAGES} pages"
    name = document.name and printable(lookalikes.mark(document.name[:_NAME_CHARS]))
    one_line = document.data.replace("\n", "").replace("\r", "")
    return Attachment(Document(documents.PDF, one_line, name), pages * _PAGE_TOKENS, pages)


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
