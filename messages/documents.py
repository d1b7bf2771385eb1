"""Telling what a document holds, and reading the text of one.

People's files are often labelled wrongly, as when Windows calls a CSV file a spreadsheet. So the
data decides what a document is, and its media type only settles what the data leaves open.
"""

import codecs
import re
from base64 import b64encode
from contextlib import suppress

import attrs

from tarry.messages.history import Document
from tarry.messages.text import clean

PDF = "application/pdf"

_PDF_HEADER_BYTES = 1_024  # Readers look this far for the start of a PDF.
_TEXT_TYPE = re.compile(r"text/.*|message/rfc822|.*[/+-](csv|javascript|json|sql|toml|xml|yaml)")
_CHARSET = re.compile(r';\s*charset\s*=\s*"?([\w.:-]{1,40})', re.IGNORECASE)
# Python has codecs of these names, but they are no character sets, and one takes quadratic time.
_NO_CHARSETS = ("idna", "punycode", "raw-unicode-escape", "unicode-escape")
# UTF-32's marks come first, since one of them starts with one of UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_SAMPLE_BYTES = 4_096


def plain_type(document: Document) -> str:
    """The media type in lower case, without its parameters."""
    return document.media_type.partition(";")[0].strip().lower()


def data_of(document: Document) -> bytes | None:
    """None stands for data that is not base64, which a plugin may have stored unchecked."""
    try:
        return document.decode()
    except ValueError:
        return None


def is_pdf(data: bytes) -> bool:
    return b"%PDF-" in data[:_PDF_HEADER_BYTES]


def text_of(document: Document) -> str | None:
    """The document's text, or None if it is not a text file."""
    kind = plain_type(document)
    if kind == PDF or (data := data_of(document)) is None or data.startswith(b"%PDF-"):
        return None
    is_called_text = _TEXT_TYPE.fullmatch(kind) is not None
    for encoding in _likely_encodings(document.media_type, data, is_called_text):
        with suppress(LookupError, ValueError):
            text = data.decode(encoding)
            return clean(text) if is_called_text or "\0" not in text else None
    return _damaged_or_legacy_text(data) if is_called_text else None


def with_text(document: Document, text: str) -> Document:
    """The same document with other text, which is saved as UTF-8."""
    media_type = f"{plain_type(document)}; charset=utf-8"
    return attrs.evolve(document, media_type=media_type, data=b64encode(text.encode()).decode())


def _marked_encoding(data: bytes) -> str | None:
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if data.startswith(mark)), None)


def _likely_encodings(media_type: str, data: bytes, is_called_text: bool) -> list[str]:
    if marked := _marked_encoding(data):
        return [marked]
    with suppress(LookupError):
        found = _CHARSET.search(media_type)
        if found and (declared := codecs.lookup(found[1]).name) not in _NO_CHARSETS:
            return [declared, "utf-8"]
    # In UTF-16 without a mark, every other byte of Latin text is a NUL.
    sample = data[:_SAMPLE_BYTES]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if is_called_text and max(even, odd) > len(sample) / 4 and not min(even, odd):
        return ["utf-16-le" if odd else "utf-16-be", "utf-8"]
    return ["utf-8"]


def _damaged_or_legacy_text(data: bytes) -> str:
    """A file that was cut short has few bad bytes. One from an old program has little else."""
    marked = _marked_encoding(data)
    text = data.decode(marked or "utf-8", "replace")
    bad, not_ascii = text.count("\ufffd"), len(text) - len(text.encode("ascii", "ignore"))
    return text if marked or 2 * bad <= not_ascii else data.decode("cp1252", "replace")
