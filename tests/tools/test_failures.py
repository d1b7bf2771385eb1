"""What the model is told when a tool raises."""

import asyncio

import pytest

from tarry.actors.tool_failure import failure


def test_a_failure_gives_the_type_and_the_message():
    output = failure(ValueError("no such host"))
    assert output.is_error and output.content[0].text == "ValueError: no such host"


def test_only_a_group_of_one_is_unwrapped():
    one = ExceptionGroup("outer", [ExceptionGroup("inner", [ValueError("a")])])
    assert failure(one).content[0].text == "ValueError: a"
    two = ExceptionGroup("both", [ValueError("a"), ValueError("b")])
    assert failure(two).content[0].text.startswith("ExceptionGroup: both")


@pytest.mark.parametrize("raised", [KeyError, SystemExit])
def test_an_exception_that_cannot_be_shown_still_gives_its_type(raised):
    class Broken(Exception):
        def __str__(self):
            raise raised

    assert failure(Broken()).content[0].text == "Broken: (its message cannot be shown)"


def test_a_long_message_is_cut():
    text = failure(ValueError("x" * 50_000)).content[0].text
    assert len(text) == 10_000 and text.endswith("x…")


@pytest.mark.parametrize("seconds", [0, 1])  # Trio objects to the first, and asyncio to the second.
async def test_asyncio_under_trio_is_told_the_cure(seconds):
    with pytest.raises((RuntimeError, TypeError)) as caught:
        await asyncio.sleep(seconds)
    assert "@tarry.on_asyncio" in failure(caught.value).content[0].text


@pytest.mark.parametrize("before", [3_970, 9_970])  # The traceback is cut first, then the message.
def test_a_cut_leaves_no_half_of_a_secret_for_masking_to_miss(before):
    secret = "sk-" + "a1B2" * 10
    output = failure(ValueError(f"{'x' * before}?key={secret}"))
    for text in (output.content[0].text, output.traceback):
        assert "sk-" not in text.replace(secret, "")
