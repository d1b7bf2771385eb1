"""Where pages go, and posting them there until they arrive."""

import hashlib
import logging
from collections.abc import Callable, Collection, Container, Iterable, Sequence

import attrs
import trio

from tarry.actors.announcer import Announcement, Announcer
from tarry.actors.mailbox import Signal
from tarry.actors.outbox.formats import is_discord
from tarry.actors.pages.wording import Post, next_post
from tarry.actors.ports import PostError
from tarry.actors.runtime.retry import backoff_seconds
from tarry.messages.config import Config
from tarry.messages.config.chat import room_named
from tarry.messages.secrets import Secrets
from tarry.messages.writes import agent_of
from tarry.store.pages import DuePage

logger = logging.getLogger("tarry.pages")

LONG_POST_CHARS = 30_000  # Slack cuts a message at 40,000.
_SHORT_POST_CHARS = 2_000  # This is Discord's limit, and it fits in one message of any chat.
_MOST_THREADS = 10  # With more pages waiting, a room gets them together, and not a thread each.
_GAP_SECONDS = 1.0  # Slack takes about one post a second. Meanwhile, pages gather for the next.
_LONGEST_WAIT_SECONDS = 30.0


@attrs.frozen
class Destination:
    """A URL or a room that takes pages."""

    target: str = attrs.field(repr=False)

    @property
    def is_room(self) -> bool:
        return room_named(self.target) is not None

    @property
    def most_chars(self) -> int:
        return _SHORT_POST_CHARS if self.is_room or is_discord(self.target) else LONG_POST_CHARS


def destination_of(config: Config, address: str) -> Destination | None:
    """Where an address's pages go, if anywhere. This is the only place that chooses."""
    agent = config.agents.get(agent_of(address))
    url = (agent and agent.page_to) or config.host.alert_webhook
    return Destination(url) if url else None


class PageLine:
    """Owns the pages that wait for one destination. It has no limit, and never gives up."""

    def __init__(
        self,
        destination: Destination,
        announcer: Announcer,
        now: Callable[[], float],
        secrets: Secrets,
        on_arrived: Callable[[Sequence[DuePage]], None],
        watched: Container[str],
    ) -> None:
        self._watched = watched  # A page whose name leaves this has been erased.
        self._destination = destination
        self._announcer = announcer
        self._now = now
        self._secrets = secrets
        self._on_arrived = on_arrived
        self._waiting: dict[str, DuePage] = {}
        self._added = Signal()

    def add(self, pages: Iterable[DuePage]) -> None:
        self._waiting.update({each.page.name: each for each in pages})
        self._added.notify()

    async def run(self) -> None:
        failures, most_chars = 0, self._destination.most_chars
        while True:
            while not self._waiting:
                most_chars = self._destination.most_chars
                await self._added.wait()
            self._waiting = {
                name: it for name, it in self._waiting.items() if name in self._watched
            }
            if not self._waiting:
                continue
            post = next_post(self._next_pages(), most_chars, self._secrets)
            try:
                await self._send(post, was_tried=failures > 0)
            except PostError as error:
                failures += 1
                logger.warning("Could not post a page, and will try again: %s", error)
                if error.status in (400, 413, 422):
                    # The post may be too long, or one page in it may never be taken.
                    most_chars //= 2
                    self._remove(post)
                    self.add(post.pages)
                seconds = backoff_seconds(failures, _GAP_SECONDS, _LONGEST_WAIT_SECONDS)
                await trio.sleep(max(seconds, error.retry_after_seconds or 0.0))
            else:
                failures = 0
                self._remove(post)
                self._on_arrived(post.pages)
                await trio.sleep(_GAP_SECONDS)

    def _next_pages(self) -> Collection[DuePage]:
        """In a room, a page starts its address's thread, so addresses do not share a post."""
        pages = self._waiting.values()
        if not self._destination.is_room or len(pages) > _MOST_THREADS:
            return pages
        first = next(iter(pages)).page.address
        return [each for each in pages if each.page.address == first]

    async def _send(self, post: Post, *, was_tried: bool) -> None:
        names = "".join(each.page.name for each in post.pages)
        announcement = Announcement(
            key=f"page_{hashlib.sha256(names.encode()).hexdigest()[:32]}",
            at=min(each.page.since for each in post.pages),
            address=post.address,
            is_own_topic=False,
            body=post.webhook_body(self._now()),
        )
        await self._announcer.post(self._destination.target, announcement, was_tried=was_tried)

    def _remove(self, post: Post) -> None:
        for each in post.pages:
            del self._waiting[each.page.name]
