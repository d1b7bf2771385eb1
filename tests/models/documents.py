"""Documents for tests."""

import zlib
from base64 import b64encode

from tarry import Document


def document(data, media_type="text/plain", name="notes.txt"):
    data = data.encode() if isinstance(data, str) else data
    return Document(media_type, b64encode(data).decode(), name)


def pdf_bytes(pages, *, compressed=False):
    """The objects of a PDF that matter to a count of its pages, with more bookmarks than pages."""
    kids = b" ".join(b"%d 0 R" % (3 + n) for n in range(pages))
    objects = b"<</Type /Outlines /Count 900>>\n<</Type /Pages /Kids [%s] /Count %d>>\n"
    objects = objects % (kids, pages) + b"<</Type /Page /Parent 2 0 R>>\n" * pages
    if compressed:
        head = b"1 0 obj <</Type/ObjStm/Filter/FlateDecode>>\nstream\r\n"
        objects = head + zlib.compress(objects) + b"\nendstream endobj\n"
    return b"%PDF-1.7\n%\xe2\xe3\xcf\xd3\n" + objects + b"%%EOF\n"


def pdf(pages=1, name="report.pdf"):
    return document(pdf_bytes(pages), "application/pdf", name)
