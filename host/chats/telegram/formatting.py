"""Turning Markdown into Telegram's own formatting: plain text, with a list of marked stretches.

That form needs no escapes, so no text can turn into markup. Telegram still finds each `@name`
outside code by itself and notifies that person, so an invisible character goes after the `@`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import attrs
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

MESSAGE_UNITS = 4096
_MOST_ENTITIES = 100  # Telegram ignores any more.
_MOST_NESTING = 20  # The parser drops text that is nested deeper.
_MENTION = re.compile(r"(?<![A-Za-z0-9_])@(?=[A-Za-z0-9_]|\Z)")
_URL_WITH_AT = re.compile(r"(https?://[^\s@]{1,500}@\S*[\w/])")
# These are kept before any style. Without them a name in code would ping, and a link be lost.
_ESSENTIAL = ("code", "pre", "text_link")
_STYLES = {"strong": "bold", "em": "italic", "s": "strikethrough"}


@attrs.frozen
class Formatted:
    """A text, and Telegram's entities for it."""

    text: str
    entities: list[dict[str, Any]] = attrs.Factory(list)


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def as_plain(text: str) -> Formatted:
    """The text as it is, but unable to ping. It grows by a third at most."""
    return Formatted(_MENTION.sub("@\u200b", text))


def from_markdown(markdown: str) -> Formatted:
    """Markdown that Telegram could not show whole is left as plain text."""
    tokens = _parser().parse(markdown)
    if any(token.level >= _MOST_NESTING - 1 for token in tokens):
        return as_plain(markdown)
    writer = _Writer(re.split(r"\r\n?|\n", markdown))
    try:
        writer.blocks(SyntaxTreeNode(tokens), "\n\n")
    except RecursionError:  # The parser has no limit for emphasis within emphasis.
        return as_plain(markdown)
    if not writer.text.strip() or writer.units > MESSAGE_UNITS:
        return as_plain(markdown)
    ranked = sorted(writer.entities, key=lambda each: each["type"] not in _ESSENTIAL)
    if any(each["type"] in _ESSENTIAL for each in ranked[_MOST_ENTITIES:]):
        return as_plain(markdown)
    kept = sorted(ranked[:_MOST_ENTITIES], key=lambda each: (each["offset"], -each["length"]))
    return Formatted(writer.text, kept)


@cache
def _parser() -> MarkdownIt:
    """HTML, its entities and definitions of links stay text, as parsing them would hide some."""
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": _MOST_NESTING})
    return parser.enable(["strikethrough", "table"]).disable(["entity", "reference"])


@attrs.define
class _Writer:
    """Owns the text and the entities of one message while its tree is walked."""

    _lines: list[str]
    text: str = ""
    units: int = 0
    entities: list[dict[str, Any]] = attrs.Factory(list)
    _open: list[str] = attrs.Factory(list)

    def blocks(self, parent: SyntaxTreeNode, gap: str, indent: str = "") -> None:
        for number, node in enumerate(parent.children):
            self._write(gap if number else "")
            self._block(node, indent)

    def _block(self, node: SyntaxTreeNode, indent: str) -> None:
        match node.type:
            case "fence" | "code_block":
                language = node.info.strip()
                with self._marked("pre", **({"language": language} if language else {})):
                    self._write(node.content.removesuffix("\n"))
            case "table":
                assert node.map
                with self._marked("pre"):
                    self._write("\n".join(self._lines[slice(*node.map)]))
            case "heading":
                with self._marked("bold"):
                    self._inlines(node)
            case "blockquote":
                with self._marked("blockquote"):
                    self.blocks(node, "\n\n", indent)
            case "bullet_list" | "ordered_list":
                self.blocks(node, "\n", indent)
            case "list_item":
                self._write(f"{indent}{node.info + node.markup if node.info else '•'} ")
                self.blocks(node, "\n", f"{indent}  ")
            case "hr":
                self._write("———")
            case _:
                self._inlines(node)

    def _inlines(self, parent: SyntaxTreeNode) -> None:
        for node in parent.children:
            match node.type:
                case "text" | "text_special":
                    self._prose(node.content)
                case "softbreak" | "hardbreak":
                    self._write("\n")
                case "code_inline" if "text_link" in self._open:  # A link cannot hold code.
                    self._prose(node.content)
                case "code_inline":
                    with self._marked("code"):
                        self._write(node.content)
                case "link" | "image":
                    self._link(node)
                case "strong" | "em" | "s" if self._is_literal(node):
                    self._write(node.markup)
                    self._inlines(node)
                    self._write(node.markup)
                case "strong" | "em" | "s":
                    with self._marked(_STYLES[node.type]):
                        self._inlines(node)
                case _:
                    self._inlines(node)

    def _is_literal(self, node: SyntaxTreeNode) -> bool:
        """Markdown finds emphasis in `__init__`, `2*3*4` and `a/*/b/*/c`, where none is meant."""
        return node.markup == "__" or (
            node.markup[0] == "*" and bool(re.fullmatch(r"[A-Za-z0-9/]", self.text[-1:]))
        )

    def _link(self, node: SyntaxTreeNode) -> None:
        """A link to anything but the web is written out, since `tg://user` would ping."""
        url, start = str(node.attrs.get("href") or node.attrs.get("src") or ""), self.units
        is_web = url.startswith(("http://", "https://")) and "text_link" not in self._open
        if is_web:
            with self._marked("text_link", url=url):
                self._inlines(node)
        else:
            self._inlines(node)
        if url and (not is_web or self.units == start) and node.markup != "autolink":
            self._prose(f" ({url})")
        if title := node.attrs.get("title"):
            self._prose(f" ({title})")

    def _prose(self, text: str) -> None:
        """A URL with `@` in it becomes a link, which still works with the invisible character."""
        for number, piece in enumerate(_URL_WITH_AT.split(text)):
            if number % 2:
                with self._marked("text_link", url=piece):
                    self._write(as_plain(piece).text)
            else:
                self._write(as_plain(piece).text)

    def _write(self, text: str) -> None:
        self.text += text
        self.units += units(text)

    @contextmanager
    def _marked(self, kind: str, **fields: str) -> Iterator[None]:
        start = self.units
        self._open.append(kind)
        yield
        self._open.pop()
        if self.units > start and kind not in self._open:
            entity = {"type": kind, "offset": start, "length": self.units - start, **fields}
            self.entities.append(entity)
