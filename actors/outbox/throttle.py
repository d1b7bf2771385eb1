"""How fast one destination is posted to, however many addresses have something for it.

Posts wait for a place in one of three queues: first attempts, early retries and late retries. So
addresses that keep failing take no place from the healthy ones, or from one that has failed once.
A post gives up its place after a second, answered or not, so posts that hang cannot fill a queue.
With 16 places and a deadline of 15 s, no more than 240 posts are in flight at a URL.
"""

import math

import trio

from tarry.actors.ports import PostError

PLACE_SECONDS = 1.0
FIRST_BACKOFF_SECONDS, MOST_BACKOFF_SECONDS = 0.5, 60.0
EARLY_RETRIES = 3
_FIRST_PLACES, _RETRY_PLACES = 8, 4
PLACES = _FIRST_PLACES + 2 * _RETRY_PLACES


class Throttle:
    """What the lines of one destination share: the places, a pause, and one alert."""

    def __init__(self) -> None:
        self._first_attempts = trio.Semaphore(_FIRST_PLACES)
        self._early_retries = trio.Semaphore(_RETRY_PLACES)
        self._late_retries = trio.Semaphore(_RETRY_PLACES)
        self._paused_until = -math.inf
        self._pause_seconds = 0.0  # The last pause was this long. A success resets it.
        self._delayed_lines: set[str] = set()

    def place(self, failures: int) -> trio.Semaphore:
        """The queue for a line whose attempts have failed so many times in a row."""
        if failures > EARLY_RETRIES:
            return self._late_retries
        return self._early_retries if failures else self._first_attempts

    @property
    def places_taken(self) -> int:
        queues = self._first_attempts, self._early_retries, self._late_retries
        return PLACES - sum(queue.value for queue in queues)

    @property
    def seconds_paused(self) -> float:
        """How much longer the destination is to be left alone."""
        return max(0.0, self._paused_until - trio.current_time())

    def note_success(self) -> None:
        self._pause_seconds = 0.0

    def note_failure(self, error: PostError) -> None:
        """Pause every line if the destination says that it gets too many posts."""
        asked = error.retry_after_seconds
        if error.status == 429 or (error.status == 503 and asked is not None):
            if not self.seconds_paused:  # Posts that left together count as one refusal.
                doubled = max(FIRST_BACKOFF_SECONDS, 2 * self._pause_seconds)
                self._pause_seconds = min(doubled, MOST_BACKOFF_SECONDS)
            seconds = max(self._pause_seconds, asked or 0.0)
            self._paused_until = max(self._paused_until, trio.current_time() + seconds)

    def note_delayed(self, line: str) -> bool:
        """Returns whether this is news: no line of the destination was delayed already."""
        is_news = not self._delayed_lines
        self._delayed_lines.add(line)
        return is_news

    def note_moving(self, line: str) -> None:
        self._delayed_lines.discard(line)
