"""What an answer's text really is: a reply, a wish to stay silent, or a call in the wrong form."""

import re
from collections.abc import Sequence

from tarry.actors.ports import ToolSpec
from tarry.messages.silence import SILENCE

_CODE = re.compile(r"```.*?```|~~~.*?~~~", re.DOTALL)
_INLINE_CODE = re.compile(r"`[^`\n]*`")
# Models dress the word in Markdown or quotes, and put a remark before or after it.
_DRESS = r"""[ \t*_`"'“”<>#~\[\]().!]{0,16}+"""
_DRESSED = rf"{_DRESS}{SILENCE}{_DRESS}"
_SILENCE = re.compile(rf"\A{_DRESSED}\r?$|(^|[.!?:] ){_DRESSED}\Z", re.MULTILINE)
_FENCED_SILENCE = re.compile(rf"\s*+```\w*+\s*+{SILENCE}\s*+```\s*+")
# These are the forms in which models are trained to write calls, for their server to parse.
_CALL_MARKUP = re.compile(
    r"<tool_call>\s*+([{<]|[\w-]++[ \t]*+[\n<({])|\[TOOL_CALLS\]|<function=\w|<invoke name="
    r"|<\|python_tag\|>|<.tool.calls?.(section.)?begin.>|<\|channel\|>commentary to="
)
# These forms count only with the name of a tool, and as the whole answer or its last block of code.
_BARE_CALL = re.compile(
    r"""\[?+\s*+\{\s*+(?:"type":\s*+"function",\s*+)?"name":\s*+"([\w-]++)",\s*+"""
    r""""(?:arguments|parameters)":|(?:\[|print\(default_api\.)([\w-]++)\("""
)


def is_silence(text: str) -> bool:
    if SILENCE not in text:
        return False
    return bool(_FENCED_SILENCE.fullmatch(text) or _SILENCE.search(text.strip()))


def is_call_as_text(text: str, tools: Sequence[ToolSpec]) -> bool:
    """Whether the model has tried to call a tool, and its server has not seen that."""
    if not tools:
        return False
    last = text.strip()
    if last.endswith("```"):
        last = last[:-3].rpartition("```")[2].partition("\n")[2].lstrip()
    if (bare := _BARE_CALL.match(last)) and any(tool.name in bare.groups() for tool in tools):
        return True
    return bool(
        _CALL_MARKUP.search(text) and _CALL_MARKUP.search(_INLINE_CODE.sub("", _CODE.sub("", text)))
    )
