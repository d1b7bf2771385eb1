"""Cutting Markdown into parts that each fit in one chat message.

A part that ends inside a code block closes the block's fence, and the next part opens it again.
Each part is worked out from the whole text and an offset into it, and added fences do not count
toward that offset. So the offset is all that the outbox stores of a reply that is partly posted.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator

import attrs

Escape = Callable[[str], str]

_VISIBLE = re.compile(r"\S|\Z")
# The bounds here and on the language keep an added fence far shorter than any chat's limit.
_FENCE = re.compile(
    r"^(?P<indent>[ \t]{0,40}(?P<bullet>(?:[-*+]|\d{1,9}[.)]) {1,4})?)"
    r"(?P<marks>`{3,40}(?!.*`)|~{3,40}(?!~))(?P<info>.*)\n?",
    re.MULTILINE,
)
_LANGUAGE_CHARS = 40


@attrs.frozen(kw_only=True)
class CodeBlock:
    """Where a fenced code block is in a text. One that is never closed ends with the text."""

    start: int
    code_start: int
    code_end: int
    end: int
    fence: str  # The opening fence's marks, with their indentation.
    language: str


def code_blocks(text: str) -> Iterator[CodeBlock]:
    """Find the fenced code blocks, including those in lists but not those in quotes."""
    fences = _FENCE.finditer(text)
    for opening in fences:
        closing = next((fence for fence in fences if _closes(fence, opening)), None)
        code_end, end = closing.span() if closing else (len(text), len(text))
        yield CodeBlock(
            start=opening.start(),
            code_start=opening.end(),
            code_end=code_end,
            end=end,
            fence=" " * len(opening["indent"]) + opening["marks"],
            language="".join(opening["info"].split()[:1])[:_LANGUAGE_CHARS],
        )


def _closes(fence: re.Match[str], opening: re.Match[str]) -> bool:
    return (
        fence["marks"].startswith(opening["marks"])
        and not (fence["bullet"] or fence["info"].strip())
        and len(fence["indent"]) < len(opening["indent"]) + 4
    )


def size(text: str) -> int:
    """Count UTF-16 code units. No chat counts more characters than that."""
    return len(text.encode("utf-16-le")) // 2


def _part_end(text: str, start: int, room: int, escape: Escape) -> int:
    """Where the longest part that fits ends: after a line or a word, if one is near."""
    ends = range(start + 1, min(len(text), start + room) + 1)
    end = start + bisect_right(ends, room, key=lambda end: size(escape(text[start:end])))
    if end < len(text):
        for separator in "\n ":
            if (found := text.rfind(separator, (start + end) // 2, end)) >= 0:
                return found + 1
    return end


def _block_around(blocks: list[CodeBlock], offset: int) -> CodeBlock | None:
    return next((block for block in blocks if block.start < offset < block.end), None)


def _closed(text: str, start: int, end: int, block: CodeBlock) -> tuple[str, int]:
    """End a part whose cut falls in `block`. The cut moves if it would leave an empty block."""
    if end <= block.code_start and text[start : block.start].strip():
        return text[start : block.start], block.start
    part = text[start:end]
    if start < block.code_end <= end:  # Only the block's own closing fence is left of it.
        part, end = text[start : block.code_end], block.end
    return part + ("" if part.endswith("\n") else "\n") + block.fence, end


def next_part(text: str, start: int, limit: int, escape: Escape = str) -> tuple[str, int]:
    """Give the part that begins at `start`, not yet escaped, and the offset of the next one.

    Once escaped, the part is within `limit`. Both chats refuse a blank message, so no part is blank
    and no blank rest is left.
    """
    blocks = list(code_blocks(text))
    room = limit
    while True:
        end = _part_end(text, start, room, escape)
        visible = _VISIBLE.search(text, start)
        if visible and end <= visible.start() < len(text):
            start, room = visible.start(), limit
            continue
        first, last = _block_around(blocks, start), _block_around(blocks, end)
        if first and end == len(text) == first.code_end:
            last = first  # The text leaves the block open, but this part must close what it opens.
        part, after = _closed(text, start, end, last) if last else (text[start:end], end)
        if first:
            part = f"{first.fence}{first.language}\n{part}"
        excess = size(escape(part)) - limit
        if excess <= 0:
            return part, after if text[after:].strip() else len(text)
        room = size(escape(text[start:end])) - excess
