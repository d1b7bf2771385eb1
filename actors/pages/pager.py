"""The pager, which decides when a page is due.

It learns of an urgent write before any disk does, and after a restart from the recovery file and
the store. It asks the store whether a model has answered, and pages if it cannot find out. A page
is recorded only after it has arrived, so a crash can repeat one and cannot lose one.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import assert_never

import attrs
import trio

from tarry.actors.alerts import Alerts
from tarry.actors.announcer import Announcer
from tarry.actors.pages.line import LONG_POST_CHARS, Destination, PageLine, destination_of
from tarry.actors.pages.reasons import STORE_DOWN, Reasons
from tarry.actors.pages.watchlist import LOOK_SECONDS, Watched, Watchlist
from tarry.actors.pages.wording import next_post
from tarry.actors.platform import Platform
from tarry.actors.reader import Reader
from tarry.actors.signals import Signals
from tarry.actors.writer import DiskView, Writer
from tarry.messages.config import Config
from tarry.messages.errors import StoreRejectedError, StoreUnavailableError
from tarry.messages.pages import PAGE_SECONDS, Page
from tarry.messages.secrets import Secrets
from tarry.store import answers, erased, pages
from tarry.store.answers import Failed, InHand, NotStored, Settled, Standing, Unanswered
from tarry.store.database import Database
from tarry.store.pages import ClaimPages, DuePage, ForgetPages, RecordPages

_PAGES_AT_ONCE = 500
_STORE_SECONDS = 2.0  # A page waits no longer than this for a read, or for a commit.
_LOGGED = ". The page was only logged, as neither page_to nor alert_webhook is set"
_GAP_SECONDS = 0.25  # Looks are this far apart, so that a flood is handled in batches.
_DEFER_SECONDS = 3.0  # A host that knows the reason better has this long to page first.


def _standings(db: Database, some: Sequence[Page]) -> list[Standing]:
    """A repeat of an erased write is watched like any other write, and is owed no page."""
    hashes = [erased.hash_of(page.address, page.id) for page in some]
    found = erased.erased_ids_among(db, hashes)
    pairs = zip(hashes, answers.standings(db, some), strict=True)
    return [Settled() if its_hash in found else standing for its_hash, standing in pairs]


@attrs.frozen(kw_only=True)
class Pager:
    """Looks at the watchlist's pages, and hands those that are due to their destinations."""

    _config: Config
    _platform: Platform
    _watchlist: Watchlist
    _reasons: Reasons
    _secrets: Secrets
    _writer: Writer
    _reader: Reader
    _disk: DiskView
    _signals: Signals
    _alerts: Alerts
    _announcer: Announcer

    async def run(self) -> None:
        self._watchlist.look_at_all()
        lines: dict[Destination, PageLine] = {}

        def on_arrived(arrived: Sequence[DuePage]) -> None:
            nursery.start_soon(self._record, arrived)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._signals.watch, pages.PAGES_SIGNAL, self._learn_from_store)
            while True:
                due = await self._look(await self._watchlist.wait_for_looks())
                for destination, its_pages in self._by_destination(due).items():
                    await self._raise_alerts(its_pages)
                    if destination is None:
                        on_arrived([attrs.evolve(it, why=it.why + _LOGGED) for it in its_pages])
                        continue
                    if destination not in lines:
                        line = PageLine(
                            destination,
                            self._announcer,
                            self._platform.now,
                            self._secrets,
                            on_arrived,
                            self._watchlist,
                        )
                        lines[destination] = line
                        nursery.start_soon(line.run)
                    lines[destination].add(its_pages)
                await trio.sleep(_GAP_SECONDS)

    async def _learn_from_store(self) -> None:
        """Watch the writes that an earlier run or another host has accepted."""
        names = await self._reader.read(pages.open_names)
        new = [name for name in names if name not in self._watchlist]
        for start in range(0, len(new), _PAGES_AT_ONCE):
            some = new[start : start + _PAGES_AT_ONCE]
            for page in await self._reader.read(pages.open_pages, some):
                self._watchlist.add(page)
        if names:
            await trio.sleep(1)  # A flood of urgent writes must not cost a read for each.

    async def _look(self, looks: list[Watched]) -> list[DuePage]:
        """Gives the pages that this host is to post now."""
        due: list[DuePage] = []
        can_ask = True
        for start in range(0, len(looks), _PAGES_AT_ONCE):
            some = looks[start : start + _PAGES_AT_ONCE]
            standings = await self._read_standings(some) if can_ask else None
            can_ask = standings is not None
            found: dict[str, Watched] = {}
            its_due, settled = [], []
            for watched, standing in zip_longest(some, standings or ()):
                now = trio.current_time()
                why = self._why_due(watched, standing)
                watched.look_at = now + LOOK_SECONDS
                if isinstance(standing, Settled):
                    settled.append(watched.page)
                elif why and watched.page.name in self._watchlist:
                    found[watched.page.name] = watched
                    its_due.append(DuePage(watched.page, self._secrets.mask(why)))
                elif now < (deadline := self._deadline(watched)):
                    watched.look_at = min(watched.look_at, deadline)
            if settled:
                self._watchlist.remove(settled)
                self._writer.commit_nowait(ForgetPages(settled))
            for each in await self._claim(its_due) if can_ask and its_due else its_due:
                found[each.page.name].look_at = math.inf
                due.append(each)
        return [each for each in due if each.page.name in self._watchlist]

    async def _read_standings(self, some: list[Watched]) -> list[Standing] | None:
        with trio.move_on_after(_STORE_SECONDS), suppress(StoreUnavailableError):
            return await self._reader.read(_standings, [each.page for each in some])
        return None

    def _deadline(self, watched: Watched) -> float:
        is_shared = self._platform.backend.shared
        defers = is_shared and self._reasons.is_another_hosts_work(watched.page.address)
        return watched.due + _DEFER_SECONDS * defers

    def _why_due(self, watched: Watched, standing: Standing | None) -> str | None:
        """The reason for a page, if one is due. With no standing, the store cannot be read."""
        page, reasons = watched.page, self._reasons
        is_late = trio.current_time() >= self._deadline(watched)
        match standing:
            case Settled():
                return None
            case Failed(why):
                return why
            case None:
                return page.problem or (STORE_DOWN if is_late else None)
            case NotStored():
                return reasons.why_not_stored(page.address) if is_late else None
            case Unanswered():
                return reasons.why_unanswered(page.address) if is_late else None
            case InHand():
                is_in_tool = standing.has_running_calls and reasons.is_running(page.address)
                if is_in_tool and self._disk.store_available:
                    return None
                if not is_late or abs(self._platform.now() - standing.last_step_at) < PAGE_SECONDS:
                    return None
                return f"its turn has begun and is stuck: {reasons.why_unanswered(page.address)}"
            case _:
                assert_never(standing)

    async def _claim(self, due: list[DuePage]) -> list[DuePage]:
        """Leave out what another host is posting. A page twice is better than a page late."""
        taken: set[str] = set()
        if self._disk.store_available:
            with trio.move_on_after(_STORE_SECONDS), suppress(StoreRejectedError):
                taken = await self._writer.commit(ClaimPages(due))
        return [each for each in due if each.page.name not in taken]

    def _by_destination(self, due: list[DuePage]) -> dict[Destination | None, list[DuePage]]:
        by_destination = defaultdict(list)
        for each in due:
            by_destination[destination_of(self._config, each.page.address)].append(each)
        return by_destination

    async def _raise_alerts(self, due: list[DuePage]) -> None:
        """The log and the events have every page, whether or not it can be posted."""
        while due:
            post = next_post(due, LONG_POST_CHARS, self._secrets)
            reason = post.text.replace("\n", " ")
            self._alerts.alert("page", reason, agent=post.address, data=post.data, is_page=True)
            due = due[len(post.pages) :]
            await trio.lowlevel.checkpoint()

    async def _record(self, arrived: Sequence[DuePage]) -> None:
        """Until the store has the record, the watchlist keeps the pages from being sent again."""
        now = self._platform.now()
        arrived = [each for each in arrived if each.page.name in self._watchlist]
        for start in range(0, len(arrived), _PAGES_AT_ONCE):
            some = arrived[start : start + _PAGES_AT_ONCE]
            with suppress(StoreRejectedError):
                await self._writer.commit(RecordPages(some, now))
                self._watchlist.remove(each.page for each in some)
