"""Which images and PDFs a context goes on showing as more arrive."""

import pytest

from tarry import AgentConfig, Document, Image, Text
from tarry.actors.agent.context.attachments import AttachmentLimit
from tarry.actors.agent.context.prompt import Presenter
from tarry.messages.history import Entry, Message, Thinking, View
from tests.models.documents import pdf

ANSWER = Message("assistant", (Text("Seen."),))


def image(number, size=4):
    return Image("image/png", f"{number:0{size}}")


def write(*content):
    return Message("user", content)


def context(messages, budget=1_000_000):
    """The entries as they are shown at the end, and how often earlier ones were changed."""
    presenter, limit = Presenter(View(), budget, AgentConfig(model="offline")), AttachmentLimit()
    entries, tokens, changes = [], 0, 0
    for seq, message in enumerate(messages, 1):
        entries.append(presenter.show(Entry(seq, 0, message)))
        tokens += entries[-1].tokens
        if entries[-1].attachments and (saved := limit.make_room(entries)) is not None:
            tokens, changes = tokens - saved, changes + 1
    assert tokens == sum(entry.tokens for entry in entries)
    return entries, changes


def blocks(entries, kind):
    return [block for entry in entries for block in entry.message.content if type(block) is kind]


def one_by_one(files):
    return [message for file in files for message in (write(file), ANSWER)]


@pytest.mark.parametrize(("count", "oldest", "changes"), [(20, 0, 0), (21, 11, 1), (42, 22, 2)])
def test_the_oldest_images_give_way_in_steps(count, oldest, changes):
    entries, changed = context(one_by_one(map(image, range(count))))
    assert (blocks(entries, Image), changed) == (list(map(image, range(oldest, count))), changes)
    assert sum("only the newest" in entry.message.text for entry in entries) == oldest


@pytest.mark.parametrize("together", [True, False])
def test_of_a_burst_that_the_model_has_not_seen_the_newest_twenty_stay(together):
    burst = list(map(image, range(5, 35)))
    writes = [write(*burst)] if together else list(map(write, burst))
    entries, _ = context([*one_by_one(map(image, range(5))), *writes])
    assert blocks(entries, Image) == burst[-20:]


def test_pages_and_bytes_have_limits_too():
    pdfs = [pdf(40, "old.pdf"), pdf(40, "older.pdf"), pdf(60, "new.pdf")]
    entries, _ = context(one_by_one([image(0), *pdfs]))
    assert (blocks(entries, Image), blocks(entries, Document)) == ([image(0)], pdfs[2:])
    assert '"old.pdf" is not shown' in entries[2].message.text
    large = [image(number, 5 << 20) for number in range(5)]
    assert blocks(context(one_by_one(large))[0], Image) == large[3:]


def test_only_signed_thinking_after_a_replaced_image_is_dropped():
    signed, plain = Thinking("m", {"type": "thinking"}), Thinking("m", {"type": "reasoning"})
    answer = Message("assistant", (signed, plain, Text("Seen.")))
    images = [message for number in range(21) for message in (write(image(number)), answer)]
    entries, _ = context([write(Text("Hi")), answer, *images])
    assert [signed in entry.message.content for entry in entries[1::2]] == [
        True,
        *[False] * 20,
        True,
    ]
    assert blocks(entries, Thinking).count(plain) == 22


@pytest.mark.parametrize("budget", [4_000, 1_000_000])
def test_an_image_counts_the_same_in_a_small_context_and_a_large_one(budget):
    (entry,), _ = context([write(image(0, 1 << 20))], budget)
    assert blocks([entry], Image) and entry.tokens == 1_610
