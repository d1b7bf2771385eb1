"""From a server's rejection to the other forms of the request that it may take."""

import re
from collections.abc import Awaitable, Callable, Iterator

import attrs

from tarry.actors.ports import Attempt, ModelError
from tarry.messages.history import Message
from tarry.messages.profiles import ABOUT_REASONING, Profile
from tarry.models import profiles

_MOST_FORMS = 12  # A rejected request is sent in at most so many other forms.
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
    if ABOUT_REASONING.search(rejection):
        return []
    return [Correction(lesson) for lesson in profiles.GUESSES]


def is_about_form(error: ModelError, attempt: Attempt) -> bool:
    return error.kind == "rejected" and not attempt.characters


Taken = tuple[Message, Correction]  # This is an answer, and the correction that has got it.


@attrs.define
class FormSearch:
    """Sends a rejected request in other forms, until one is taken. A rejection costs nothing."""

    _build: Callable[[Correction], tuple[bytes, Profile]]
    _send: Callable[[bytes, Profile, Attempt], Awaitable[Message]]
    _attempt: Attempt
    _rejected: set[int] = attrs.Factory(set)  # This has the hash of each body that was sent.

    async def run(self, rejection: ModelError, body: bytes, *, may_guess: bool) -> Taken:
        """Raises the rejection that is left once those about the form have been mended."""
        self._rejected.add(hash(body))
        outcome = await self._follow(rejection, Correction())
        if isinstance(outcome, tuple):
            return outcome
        if may_guess and (guesses := guesses_for(str(rejection))):
            # The same body goes first, as a fault that has passed would seem to prove a guess.
            self._rejected.discard(hash(body))
            for guess in (Correction(), *guesses):
                if isinstance(guessed := await self._try(guess, rejection), tuple):
                    return guessed
        raise outcome

    async def _follow(self, rejection: ModelError, so_far: Correction) -> Taken | ModelError:
        """Make each change that the rejection suggests, and then each that the next one does."""
        last = rejection
        for suggested in suggested_by(str(rejection)):
            outcome = await self._try(so_far | suggested, rejection)
            if isinstance(outcome, tuple):
                return outcome
            last = outcome or last
        return last

    async def _try(self, correction: Correction, before: ModelError) -> Taken | ModelError | None:
        """Returns None if the correction changes nothing, or leaves the rejection as it was."""
        body, profile = self._build(correction)
        if hash(body) in self._rejected or len(self._rejected) > _MOST_FORMS:
            return None
        self._rejected.add(hash(body))
        try:
            return await self._send(body, profile, self._attempt), correction
        except ModelError as error:
            if not is_about_form(error, self._attempt):
                raise
            return None if str(error) == str(before) else await self._follow(error, correction)
