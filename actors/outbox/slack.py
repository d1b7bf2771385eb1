"""Showing Markdown through Slack's incoming webhooks.

Those are reported to answer a `markdown` block with HTTP 500, and Slack's SDK gives them no
`markdown_text`. So the Markdown is rewritten as *mrkdwn*, Slack's own markup, in `section` blocks.
What mrkdwn has no form for stays as it was written.
"""

import html
import re
from typing import Any

from tarry.actors.outbox.parts import code_blocks, next_part, size

_SECTION_CHARS = 3_000
_SOURCE_CHARS = 2_700  # A section gets this much Markdown, since rewriting may lengthen it.
# Slack pings only on `<!here>`, but chats that copy its API also do on the bare word.
_BROADCAST = re.compile(r"@(?=(?:everyone|channel|here|all)\b)", re.IGNORECASE)
_TABLE = re.compile(r"^(\|.*\n\|[ :|]*-[ :|-]*\n(?:\|.*\n?)*)", re.MULTILINE)
_HEADING = re.compile(r"#{1,6} +(\S.*)")
_LINE_START = re.compile(r"(?P<quote>> ?)?(?:(?P<indent> *)[-*+] +(?=[^-* ]))?")
# A link must have one of these schemes, because `<!channel>` and `<@U1>` have a link's form too.
_URL = r"(?:https?://|mailto:)(?:[^\s<>|()`*]|\([^\s<>|()`]*\))+"
_INLINE = re.compile(
    rf"""(?<!`)(?P<ticks>`++)(?P<code>.+?)(?<!`)(?P=ticks)(?!`)
    | !?\[(?P<label>[^][]+)\]\((?P<target>{_URL})\)
    | <(?P<bracketed>{_URL})>
    | (?P<url>{_URL}(?<![.,:;!?'"\]]))
    | ~~(?P<struck>[^\s~][^~]*)~~
    # Stars inside a word or a path, as in 2*3*4 or src/*.py, are text.
    | (?<![A-Za-z0-9_*\\/])(?P<stars>\*{{1,3}})(?![\s*])
      (?P<stressed>(?:[^*] | (?P<inner>\*\*?)[^\s*][^*]*+(?<!\s)(?P=inner))+?)
      (?<![\s\\])(?P=stars)(?![A-Za-z0-9_*])""",
    re.VERBOSE,
)
_STRESS = {"*": "_{}_", "**": "*{}*", "***": "*_{}_*"}


def escape(text: str) -> str:
    """Make text unable to notify anyone."""
    return _BROADCAST.sub("@\u200b", html.escape(text, quote=False))


def blocks(markdown: str) -> list[dict[str, Any]]:
    """The blocks that show `markdown`. There are none if Slack shows it well as plain `text`."""
    if _to_mrkdwn(markdown) == escape(markdown):
        return []
    sections, start = [], 0
    while start < len(markdown):
        part, start = next_part(markdown, start, _SOURCE_CHARS, escape)
        mrkdwn = _to_mrkdwn(part)
        shown = mrkdwn if size(mrkdwn) <= _SECTION_CHARS else escape(part)
        # Without `verbatim`, Slack would turn a bare `@name` into a mention.
        text = {"type": "mrkdwn", "text": shown, "verbatim": True}
        sections.append({"type": "section", "text": text, "expand": True})
    return sections


def _to_mrkdwn(markdown: str) -> str:
    pieces, start = [], 0
    for block in code_blocks(markdown):
        code = markdown[block.code_start : block.code_end]
        # With no code after it, what follows the opening fence may be the only text there is.
        shown = _code(code) if code.strip() else escape(markdown[block.start : block.end])
        pieces += [_prose(markdown[start : block.start]), shown]
        start = block.end
    return "".join([*pieces, _prose(markdown[start:])])


def _code(code: str) -> str:
    """mrkdwn has one fence and no languages, and three backticks end a block wherever they are."""
    code = re.sub("``(?=`)", "``\u200b", escape(code)).removesuffix("\n")
    return f"```\n{code}\n```\n"


def _prose(markdown: str) -> str:
    """A table is shown as code, which keeps its columns as they were written."""
    return "".join(
        _code(piece) if number % 2 else "\n".join(map(_line, piece.split("\n")))
        for number, piece in enumerate(_TABLE.split(markdown))
    )


def _line(line: str) -> str:
    if heading := _HEADING.fullmatch(line.rstrip()):
        return f"*{_inline(heading[1], is_bold=True)}*"
    start = _LINE_START.match(line)
    assert start  # Each part of the pattern is optional.
    bullet = "" if start["indent"] is None else f"{start['indent']}• "
    return (start["quote"] or "") + bullet + _inline(line[start.end() :])


def _inline(text: str, *, is_bold: bool = False) -> str:
    pieces, start = [], 0
    for found in _INLINE.finditer(text):
        pieces += [escape(text[start : found.start()]), _span(found, is_bold=is_bold)]
        start = found.end()
    return "".join([*pieces, escape(text[start:])])


def _span(found: re.Match[str], *, is_bold: bool) -> str:
    if code := found["code"]:
        return escape(found[0] if "`" in code else f"`{code}`")
    if url := found["target"] or found["bracketed"] or found["url"]:
        label = f"|{escape(found['label'])}" if found["label"] else ""
        return f"<{html.escape(url, quote=False)}{label}>"
    if found["struck"]:
        return f"~{_inline(found['struck'], is_bold=is_bold)}~"
    form = _STRESS[found["stars"]]
    inner = _inline(found["stressed"], is_bold=is_bold or "*" in form)
    shown = (form.strip("*") if is_bold else form).format(inner)  # mrkdwn cannot nest bold.
    # Slack sees marks only at the edge of a word, which Chinese or Japanese text does not show.
    before, after = found.string[: found.start()][-1:], found.string[found.end() :][:1]
    return f"\u200b{shown}\u200b" if before.isalnum() or after.isalnum() else shown
