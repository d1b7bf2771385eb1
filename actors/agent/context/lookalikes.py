"""Keeping other people's text from passing for the host's own words.

The host speaks to a model in square brackets: `[2027-01-02 18:00 UTC, Saturday, from "ada"]` above
a write, and `[from the host]` above a notice. Where a sender or a tool writes something of that
form, the model sees `[untrusted: ` in the place of its opening bracket. All other text stays as it
is.

A look-alike is marked wherever it stands, and not only at the start of a line, because excerpts,
search hits and transcripts break lines in other places. A model reads past spacing, case,
invisible characters and letters from other alphabets, so the comparison ignores them too.
"""

import re
import unicodedata

import attrs

from tarry.messages.history import Block, Message, Text

MARK = "[untrusted: "

# The shortest look-alike is longer than the mark, so marking less than doubles a text.
_BRACKETED = re.compile(r"[\[［【〔〖〚⟦⁅❲﹇]([^\[［【〔〖〚⟦⁅❲﹇\]］】〕〗〛⟧⁆❳﹈]{12,})")
_HOSTS_WORDS = re.compile(
    r"""
      ((mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},?)?     # A weekday may be put first.
      ( \d{4}\W\d\d?\W\d\d?t?\d\d?\W\d\d               # The time, as a header gives it,
        ( utc(\W|$)                                    # in UTC
        | [a-z][\w/+-]{1,40}\(utc                      # or in another zone,
        | (africa|america|antarctica|asia|atlantic|australia|europe|indian|pacific)/
        )
      | \d+\W\d\d?\W?\d[^,"]{0,60},                    # or any time, and then a fact.
        (from|via|inchannel|waited|(mon|tues|wednes|thurs|fri|satur|sun)day|[a-z]{3},(from|via))
      )
    | fromthehost(\W|$)
    | from["'“”‘’„«]
    | via"?(server|webhook|schedule|agent|token|chat):
    | entriesupto\d+areleftout                         # The start of a summary.
    """,
    re.VERBOSE,
)
_UNSEEN_CATEGORIES = ("Cc", "Cf", "Mn", "Me")
_AS_LATIN = str.maketrans(
    "аαвсϲԁеεһніιкмοоргѕтτυսνѵ",
    "aabccdeehhiikmooprsttuuvv",
    "\u115f\u1160\u2800",  # These are drawn as blanks, though Unicode does not count them as such.
)


def _skeleton(text: str) -> str:
    """The text in lower case, without what a reader would overlook."""
    if not (text.isascii() and text.isprintable()):
        letters = unicodedata.normalize("NFKD", text).casefold().translate(_AS_LATIN)
        text = "".join(c for c in letters if unicodedata.category(c) not in _UNSEEN_CATEGORIES)
    return "".join(text.lower().split())


def _marked(found: re.Match[str]) -> str:
    return MARK + found[1] if _HOSTS_WORDS.match(_skeleton(found[1])) else found[0]


def mark(text: str) -> str:
    """Mark each look-alike in the text. Marking it again changes nothing."""
    return _BRACKETED.sub(_marked, text)


def mark_message(message: Message) -> Message:
    """The message itself, unless it has a look-alike, which may be spread over several blocks."""
    text = message.text
    marked = mark(text)
    if len(marked) == len(text):
        return message
    others: list[Block] = [block for block in message.content if type(block) is not Text]
    return attrs.evolve(message, content=(Text(marked), *others))
