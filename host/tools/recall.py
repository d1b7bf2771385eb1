"""The tools by which an agent gets back what has left its context."""

import re
from collections.abc import Callable

from tarry.actors.agent.context.prompt import (
    MARKER_TOKENS,
    minute,
    origin_of,
    start_of,
    tokens_of,
    visible,
    whole_text,
)
from tarry.actors.ports import Invocation, Tool, ToolOutput
from tarry.actors.reader import Reader
from tarry.messages.history import Entry
from tarry.store import search
from tarry.store.database import Database
from tarry.store.pacing import paced
from tarry.store.reads import LAST_SEQ
from tarry.tools.marks import idempotent
from tarry.tools.python import function_tool

_HITS_HEADING = "Entries that match, newest first:"
_MOST_HITS = 10
_MOST_WORDS = 12
_QUERY_CHARS = 500
_HIT_TOKENS = 100
_PIECE_CHARS = 32_768
_LEAD_CHARS = 60
_NAME_CHARS = 32
_LEAST_SNIPPET_TOKENS = 40


def _find(word: str, text: str) -> re.Match[str] | None:
    """Search a piece at a time, since a search holds the GIL until it returns."""
    pattern = re.compile(re.escape(word), re.IGNORECASE)
    for start in paced(range(0, len(text), _PIECE_CHARS)):
        if found := pattern.search(text, start, start + _PIECE_CHARS + len(word)):
            return found
    return None


def _read_text(db: Database, address: str, seq: int) -> str | None:
    entry = search.entry(db, address, seq)
    return whole_text(entry.message) if entry else None


def _read_hit(db: Database, address: str, seq: int, words: list[str], zone: str) -> str | None:
    entry = search.entry(db, address, seq)
    return _describe_hit(entry, words, zone) if entry else None


def _describe_hit(entry: Entry, words: list[str], zone: str) -> str | None:
    """A line for the entry if it has all the words, and is not itself a search."""
    message = entry.message
    text = whole_text(message)
    is_hit_list = message.role == "tool" and text.startswith(_HITS_HEADING)
    if is_hit_list or any(call.name == "search_history" for call in message.calls):
        return None
    searched = f"{text}\n{message.sender or ''}"
    found = [_find(visible(word), searched) for word in words]
    if not found[0] or not all(found):
        return None
    start = found[0].start()
    offset = max(0, start - _LEAD_CHARS) if start < len(text) else 0
    # The label names the sender before the text, so that the text cannot forge a sender.
    facts = ", ".join([message.role, minute(entry.at, zone), *origin_of(message, _NAME_CHARS)])
    label = f"seq={entry.seq} offset={offset} ({facts}):"
    tokens = max(_LEAST_SNIPPET_TOKENS, _HIT_TOKENS - tokens_of(label))
    return " ".join([label, *start_of(text[offset:], tokens).split()])


def recall_tools(reader: Reader, result_tokens: Callable[[], int], zone: str = "UTC") -> list[Tool]:
    """Make `search_history` and `read_entry`, whose docstrings the model reads.

    `result_tokens` gives the size of the largest result that the model is shown whole, and
    `zone` is the time zone in which hits are dated.
    """

    @idempotent
    async def search_history(invocation: Invocation, query: str, before: int = 0) -> ToolOutput:
        """Search your whole history, also what has left the context, for all of these words."""
        words = query.split()
        if not 0 < len(words) <= _MOST_WORDS or len(query) > _QUERY_CHARS:
            return ToolOutput.error(f"Give 1 to {_MOST_WORDS} words, {_QUERY_CHARS} characters.")
        most_hits = max(1, min(_MOST_HITS, (result_tokens() - MARKER_TOKENS) // _HIT_TOKENS))
        address, hits = invocation.address, [_HITS_HEADING]
        before = before if before > 0 else LAST_SEQ
        while before > 1:
            scanned = await reader.read_long(search.scan, address, words, before)
            for seq in scanned.seqs:
                if line := await reader.read_long(_read_hit, address, seq, words, zone):
                    hits.append(line)
                if len(hits) > most_hits:
                    return ToolOutput.of(
                        "\n".join([*hits, f"[For older ones, give before={seq}.]"])
                    )
            before = scanned.before
        return ToolOutput.of("\n".join(hits) if hits[1:] else f"{_HITS_HEADING} none.")

    @idempotent
    async def read_entry(invocation: Invocation, seq: int, offset: int = 0) -> ToolOutput:
        """Read a page of one history entry, from a character offset."""
        text = await reader.read_long(_read_text, invocation.address, seq)
        if text is None:
            return ToolOutput.error(f"There is no entry {seq}.")
        if not 0 <= offset <= len(text):
            return ToolOutput.error(f"The offset must be from 0 to {len(text)}.")
        page = start_of(text[offset:], max(MARKER_TOKENS, result_tokens() - MARKER_TOKENS))
        end = offset + len(page)
        more = f"\n[To read on, give offset={end}. It ends at {len(text)}.]"
        return ToolOutput.of(page + more if end < len(text) else page)

    return [function_tool(search_history), function_tool(read_entry)]
