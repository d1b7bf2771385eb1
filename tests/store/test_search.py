"""Which entries a search has to read, on SQLite and on PostgreSQL alike."""

import math

from tarry import Image, Message, Text
from tarry.messages.writes import AT_ONCE, Write
from tarry.store import search
from tarry.store.steps import BeginTurn
from tarry.store.transaction import Batch
from tests.models.documents import document, pdf


def test_a_text_file_is_always_a_candidate_and_a_pdf_only_by_its_name(store):
    contents = [
        (Text("Purple code"),),
        (Text("Green code"), Image("image/png", "AAAA")),
        (pdf(),),
        (pdf(), document("anything")),
        (pdf(name="purple-code.pdf"),),
    ]
    writes = [
        Write.of("a", str(number), 0.0, Message("user", content), AT_ONCE)
        for number, content in enumerate(contents)
    ]
    store.commit(Batch(0.0, True, math.inf, writes, [BeginTurn("a", 1 << 20)]))
    assert store.read(lambda db: search.scan(db, "a", ["purple", "code"], 99)).seqs == [5, 4, 1]
