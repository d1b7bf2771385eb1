"""What a model is shown of a result's `structuredContent`."""

import json

import pytest

from tarry.mcp.content import output_of
from tarry.mcp.structured import with_structured_text
from tarry.messages.history import Text
from tests.servers.fake import text

ROW = {"id": 7, "name": "é"}
LONG = "A line of a file.\n" * 20
IMAGE = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "https://x/?key=SECRET", "name": "a"}


@pytest.mark.parametrize(
    ("content", "data"),
    [
        (text(json.dumps({"name": "é", "id": 7}, indent=2)), ROW),
        (text("One row.") + text(json.dumps(ROW)), ROW),
        (text(f"Found [1] row:\n```json\n{json.dumps(ROW)}\n```"), ROW),
        ([{"type": "resource", "resource": {"uri": "u", "text": json.dumps(ROW)}}], ROW),
        (json.dumps(ROW), ROW),
        (text("3"), {"result": 3.0}),
        (text("3"), {"result": "3"}),
        (text("[]"), {"result": []}),
        (text(LONG), {"content": LONG}),
        (text("a") + text(json.dumps(ROW)), {"result": ["a", ROW]}),
        ([IMAGE], {"content": [IMAGE]}),
        (text("Done."), {}),
    ],
)
def test_data_that_the_blocks_repeat_is_not_added(content, data):
    result = {"content": content, "structuredContent": data}
    assert with_structured_text(result) == result


@pytest.mark.parametrize(
    ("content", "data", "added"),
    [
        (text("One row."), ROW, ROW),
        ("One row.", [ROW], [ROW]),
        (text('{"id": 7}'), ROW, ROW),
        (text("3"), {"done": 3, "left": 3}, {"done": 3, "left": 3}),
        (text("a"), {"result": ["a", "b"]}, {"result": ["a", "b"]}),
        (text("Checked."), False, False),
        (text("Searched."), [], []),
        (text("[" * 100_000), ROW, ROW),
        (text(" "), ROW, ROW),
        (None, ROW, ROW),
        ([5, {"type": "novel"}], ROW, ROW),
        (text(LONG), {"text": LONG, "size": 9}, {"text": "[see above]", "size": 9}),
        (text(json.dumps([ROW] * 9)), {"rows": [ROW] * 9, "n": 9}, {"rows": "[see above]", "n": 9}),
        ([IMAGE], {"png": "AAAA", "width": 1}, {"png": "[see above]", "width": 1}),
        ([LINK], {"url": LINK["uri"], "size": 1}, {"url": "[see above]", "size": 1}),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_data_that_the_blocks_lack_is_added_once(content, data, added):
    output = output_of(with_structured_text({"content": content, "structuredContent": data}))
    shown = Text(json.dumps(added, separators=(",", ":"), ensure_ascii=False))
    assert output.content[-1] == shown and output.content.count(shown) == 1
