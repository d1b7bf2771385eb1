"""What an answer's text really is: a reply, a wish to stay silent, or a call in the wrong form."""

import re
from collections.abc import Sequence

from tarry.actors.ports import ToolSpec

SILENCE = "NO_REPLY"  # An answer of this ends the turn with nothing said.

_CODE = re.compile(r"```.*?```|~~~.*?~~~", re.DOTALL)
_INLINE_CODE = re.compile(r"`[^`\n]*`")
# Models dress the word in Markdown or quotes, and put a remark before or after it.
_DRESS = r"""[ \t*_`"'“”>\[\]().!-]*+"""
_SILENCE = re.compile(rf"^{_DRESS}{SILENCE}{_DRESS}\r?$|[.!?] {_DRESS}{SILENCE}{_DRESS}\s*\Z", re.M)
_FENCED_SILENCE = re.compile(rf"\s*```\w*\s*{SILENCE}\s*```\s*")
# These are the forms in which models are trained to write calls, for their server to parse.
_CALL_MARKUP = re.compile(
    r"<tool_call>\s*[{<\w]|\[TOOL_CALLS\]|<function=\w|<invoke name=|<\|python_tag\|>"
    r"|<.tool.calls?.(section.)?begin.>|<\|channel\|>commentary to="
)
_BARE_CALL = re.compile(
    r"""\s*(?:```\w*\s*)?\[?\s*\{\s*(?:"type":\s*"function",\s*)?"name":\s*"([\w-]+)",\s*"""
    r""""(?:arguments|parameters)":"""
)


def is_silence(text: str) -> bool:
    if SILENCE not in text:
        return False
    return bool(_FENCED_SILENCE.fullmatch(text) or _SILENCE.search(_CODE.sub("", text)))


def is_call_as_text(text: str, tools: Sequence[ToolSpec]) -> bool:
    """Whether the model has tried to call a tool, and its server has not seen that."""
    if not tools:
        return False
    if (bare := _BARE_CALL.match(text)) and any(tool.name == bare[1] for tool in tools):
        return True
    return bool(
        _CALL_MARKUP.search(text) and _CALL_MARKUP.search(_INLINE_CODE.sub("", _CODE.sub("", text)))
    )
