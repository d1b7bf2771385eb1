"""From a server's rejection to the other forms of the request that it may take."""

import re
from collections.abc import Iterator

import attrs

from tarry.messages.profiles import Profile
from tarry.models import profiles

_ABOUT_OUTPUT_LIMIT = re.compile(r"max_(completion_|output_)?tokens|maxOutputTokens")
_LEAST_OUTPUT_LIMIT = 1_000
_LIMIT = re.compile(r"(?:> |at most |equal to `?|<= ?|\[1, |maximum of )(\d{4,7})")


@attrs.frozen
class Correction:
    """One change to the form of a request."""

    # If the request is then taken, this holds for all later ones.
    lesson: Profile = attrs.Factory(Profile)
    # The server wants its own reasoning with each call of the open turn, and takes no stand-in.
    # So the calls that have none are retold as text, in this conversation alone.
    retells_calls: bool = False

    def __or__(self, further: "Correction") -> "Correction":
        return Correction(self.lesson | further.lesson, self.retells_calls or further.retells_calls)


def suggested_by(rejection: str) -> Iterator[Correction]:
    """The changes that a rejection's own words point to, the likeliest first."""
    if _ABOUT_OUTPUT_LIMIT.search(rejection) and (found := _LIMIT.search(rejection)):
        yield Correction(Profile(most_output_tokens=max(int(found[1]), _LEAST_OUTPUT_LIMIT)))
    for pattern, lesson in profiles.SIGNS:
        if pattern.match(rejection):
            yield Correction(lesson)
    for field in profiles.OPTIONAL_FIELDS:
        if field in rejection:
            yield Correction(Profile(omitted_fields=frozenset({field})))
    if profiles.WANTS_REASONING.match(rejection):
        yield Correction(retells_calls=True)


def guesses_for(rejection: str) -> list[Correction]:
    """A fault in some reasoning is one conversation's, and must not change the form for all."""
    if profiles.ABOUT_REASONING.search(rejection):
        return []
    return [Correction(lesson) for lesson in profiles.GUESSES]
