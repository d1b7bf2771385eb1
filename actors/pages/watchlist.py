"""The urgent writes that may need a page, in memory, so that the store may be down."""

import math
from collections.abc import Callable, Collection, Iterable

import attrs
import trio

from tarry.actors.mailbox import Signal
from tarry.messages.history import Reply
from tarry.messages.pages import PAGE_SECONDS, Page, page_name

LOOK_SECONDS = 5.0  # The store is asked this often whether a write has been answered.
# A host that has just started needs a moment to find out what is wrong, and so to say it.
_LEAST_SECONDS = 2.0


@attrs.define
class Watched:
    """One page that is not known to be settled. The times are on trio's clock."""

    page: Page
    due: float
    look_at: float  # This is infinite while the page is being posted.


class Watchlist:
    """Owns the pages that this host watches. Only the pager or an erasure removes one."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.changed = Signal()
        self._now = now
        self._by_name: dict[str, Watched] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._by_name

    def add(self, page: Page) -> None:
        """Watch a write. A repeat of its id changes nothing."""
        if page.name not in self._by_name:
            left = min(max(page.since + PAGE_SECONDS - self._now(), _LEAST_SECONDS), PAGE_SECONDS)
            now, seconds = trio.current_time(), 0.0 if page.problem else left
            self._by_name[page.name] = Watched(
                page, now + seconds, now + min(seconds, LOOK_SECONDS)
            )
            self.changed.notify()

    def note_reply(self, reply: Reply) -> None:
        """Have a turn's writes looked at now, in case the store is down by the next look."""
        if self._by_name:
            for write_id in reply.in_reply_to:
                watched = self._by_name.get(page_name(reply.agent, write_id))
                if watched and watched.look_at < math.inf:
                    watched.look_at = trio.current_time()
                    self.changed.notify()

    def remove(self, pages: Iterable[Page]) -> None:
        for page in pages:
            self._by_name.pop(page.name, None)

    def forget(self, addresses: Collection[str]) -> None:
        """Give up the pages of addresses, and of unrouted deliveries, that are being erased."""
        pages = [each.page for each in self._by_name.values()]
        self.remove(
            it for it in pages if it.address in addresses or (it.problem and it.id in addresses)
        )

    def look_at_all(self) -> None:
        """A pager that has crashed may have been posting any of them."""
        for watched in self._by_name.values():
            watched.look_at = trio.current_time()

    async def wait_for_looks(self) -> list[Watched]:
        """Wait until some pages are to be looked at, and give those, oldest first."""
        while True:
            now = trio.current_time()
            if found := [each for each in self._by_name.values() if each.look_at <= now]:
                return found
            soonest = min((each.look_at for each in self._by_name.values()), default=math.inf)
            with trio.move_on_at(soonest):
                await self.changed.wait()
                await trio.sleep(0.1)  # A flood of writes must not cost a search for each.
