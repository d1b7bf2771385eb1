"""The journal's loop: which requests go into the next commit, and what to do when it fails.

Whatever has arrived while one commit was syncing makes up the next, so there is no timer, and
a sync is shared by as many senders as there are.

All state lives on the objects and changes between checkpoints, so `run` may crash and start
again. It then treats the commit that was in flight like any other of unknown outcome.
"""

from collections.abc import Sequence

import tenacity
import trio

from tarry.actors.hostmode.gate import Gate
from tarry.actors.journal.answers import Answers
from tarry.actors.journal.link import COMMIT_SECONDS
from tarry.actors.journal.mailbox import Mailbox
from tarry.actors.journal.paths import Paths
from tarry.actors.journal.rejections import Rejected, store_by_halves
from tarry.actors.journal.requests import Commit, Offer
from tarry.actors.retry import retrying
from tarry.actors.slot import Bell, Slot
from tarry.messages.errors import BootError, StoreRejectedError
from tarry.messages.writes import Write
from tarry.store.admission import Withdraw
from tarry.store.store import ContendedError
from tarry.store.transaction import Committed

_GLANCE_SECONDS = 0.05  # How long intake waits for a store that is probably still down.
_HELD_PER_BATCH = 256  # For each address.


def _rejection(cause: Exception) -> StoreRejectedError:
    error = StoreRejectedError(f"The store rejected it: {cause!r}")
    error.__cause__ = cause
    return error


class Worker:
    """Takes requests from the mailbox to disk, a batch at a time, and answers them."""

    def __init__(
        self, mailbox: Mailbox, paths: Paths, answers: Answers, gate: Gate, *, store_only: bool
    ) -> None:
        self._mailbox = mailbox
        self._paths = paths
        self._answers = answers
        self._held = answers.held
        self._gate = gate
        self._store_only = store_only
        self._troubled = Bell()
        self._in_doubt: list[Commit] = []  # The operations of the commit in flight, or failed.
        self._suspects: set[str] = set()  # The ids of its writes that would not be held.
        # Writes that a failed commit may have stored, though their senders were refused.
        self._withdrawals: list[Withdraw] = []

    async def boot(self) -> None:
        """Raises `BootError` for a store that will never open. One that is away is no error."""
        link = self._paths.link
        await self._settle(COMMIT_SECONDS)
        if not link.up and isinstance(link.error, BootError):
            raise link.error
        await self._import()

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._retry_while_troubled)
                while True:
                    await self._mailbox.take(wait=not self._has_work())
                    await self._work()
                    self._gate.stilled.ring()
                    if self._is_troubled():
                        self._troubled.ring()
        finally:
            self._paths.link.up = False

    def _has_work(self) -> bool:
        mailbox, paths = self._mailbox, self._paths
        if mailbox.offers or mailbox.secures:
            return True
        return paths.link.up and bool(
            mailbox.commits or mailbox.urgent_commits or paths.spool.count
        )

    def _is_troubled(self) -> bool:
        return bool(not self._paths.link.up or self._held or self._paths.spool.owes_tidying)

    async def _retry_while_troubled(self) -> None:
        async def try_again() -> bool:
            await self._mailbox.secure(patient=False)
            return self._is_troubled()

        while True:
            while not self._is_troubled():
                await self._troubled.wait()
            await retrying(retry=tenacity.retry_if_result(bool), most_seconds=1)(try_again)

    async def _work(self) -> None:
        mailbox, paths = self._mailbox, self._paths
        secures = list(mailbox.secures)
        owed = len(mailbox.offers) if secures else 0  # A secure covers the offers before it.
        if secures or not paths.store_available or self._answers.failure:
            await self._recover(asked=bool(secures), patient=any(s.patient for s in secures))
        while True:
            owed -= len(mailbox.offers)
            if paths.store_available:
                await self._commit_next()
            if not paths.store_available:
                mailbox.put_back_contended()  # They go to the file too, ahead of later writes.
                if mailbox.offers:
                    await self._spill_next()
            owed += len(mailbox.offers)
            if owed <= 0:
                break
        for secure in secures:
            mailbox.remove(secure)
            if secure.patient and any(isinstance(r, Offer) for r in mailbox.contention.requests):
                mailbox.contention.add([secure])
            else:
                secure.reply_to.answer(self._answers.shortfall())

    async def _recover(self, *, asked: bool, patient: bool) -> None:
        """Take each step back towards a healthy disk that can be taken now."""
        paths = self._paths
        needs_store = self._store_only or bool(self._held)  # The file is no way out.
        if not paths.link.up and (asked or needs_store):
            await self._settle(COMMIT_SECONDS if patient and needs_store else _GLANCE_SECONDS)
        await self._import()
        if asked and paths.spool.owes_tidying:
            await paths.spool.tidy()
        await self._write_held()

    async def _settle(self, seconds: float) -> None:
        stored = await self._paths.settle(seconds)
        if self._paths.link.up:
            if stored and self._in_doubt:
                self._answer_commits(self._in_doubt, stored)
            # These go before any step that could read them.
            self._mailbox.commits.extendleft(Commit(each, Slot()) for each in self._withdrawals)
            self._in_doubt, self._suspects, self._withdrawals = [], set(), []

    async def _import(self) -> None:
        if self._paths.link.up and self._paths.spool.count:
            await self._paths.import_next(self._answers.set_aside)

    async def _commit_next(self) -> None:
        if batch := self._mailbox.next_batch():
            await store_by_halves(batch, self._attempt, self._reject)

    async def _attempt(self, requests: Sequence[Offer | Commit]) -> Rejected | bool:
        """Commit some requests and answer them. False if the store has gone away."""
        mailbox, held = self._mailbox, self._held
        offers = [request for request in requests if isinstance(request, Offer)]
        commits = [request for request in requests if isinstance(request, Commit)]
        urgent = mailbox.urgent_commits
        if urgent and commits and not commits[-1].urgent and urgent[-1] not in commits:
            return await self._attempt_behind_urgent(requests)
        if not self._paths.store_available:
            return False
        retried, passing = self._line_up(offers, commits) if held else ([], offers)
        outcome = await self._commit(retried, passing, offers, commits)
        if isinstance(outcome, Rejected) and retried:  # A held write may be the one at fault.
            count = len(held)
            await self._write_held()
            if len(held) < count or not self._paths.store_available:
                return await self._attempt(requests)
            # It may still be: one over the cap is never tried alone, and one may fail to be set
            # aside. So the requests are tried without them, and offers stay behind those held.
            passing = [offer for offer in offers if not held.count(offer.write.address)]
            outcome = await self._commit([], passing, offers, commits)
        if isinstance(outcome, ContendedError):
            rest = self._step_aside(outcome, offers, commits)
            return not rest or await store_by_halves(rest, self._attempt, self._reject)
        return outcome

    def _step_aside(
        self, contention: ContendedError, offers: list[Offer], commits: list[Commit]
    ) -> list[Offer | Commit]:
        """Take out of line the requests that wait for another host, and return the others."""
        waiting = self._mailbox.contention
        aside: list[Offer | Commit] = [o for o in offers if o.write.address in contention.names]
        aside += [commits[index] for index in sorted(contention.operations)]
        for request in aside:
            self._mailbox.remove(request)
            overdue = waiting.is_overdue(request)
            if overdue and isinstance(request, Offer):
                self._answers.give_up_waiting(request, contention)
                continue
            waiting.add([request])
            if overdue:
                self._answers.alert_locked(contention.names)
        waiting.add([], contention.names)
        gone = set(aside)
        requests: list[Offer | Commit] = [*offers, *commits]
        return [request for request in requests if request not in gone]

    async def _attempt_behind_urgent(self, requests: Sequence[Offer | Commit]) -> bool:
        """Let in the urgent operations that came while a rejected batch was being narrowed down."""
        offers = [request for request in requests if isinstance(request, Offer)]
        others = [each for each in requests if isinstance(each, Commit) and not each.urgent]
        batch: list[Offer | Commit] = [*offers, *self._mailbox.urgent_commits, *others]
        return await store_by_halves(batch, self._attempt, self._reject)

    async def _commit(
        self, retried: list[Write], passing: list[Offer], offers: list[Offer], commits: list[Commit]
    ) -> Rejected | ContendedError | bool:
        writes = retried + [offer.write for offer in passing]
        self._in_doubt = commits
        operations = [commit.operation for commit in commits]
        reserved = self._mailbox.contention.reserved
        committed = await self._paths.to_store(writes, operations, reserved)
        if committed is None:
            self._suspects = {write.id for write in writes if not write.keep}
            return False
        self._in_doubt = []
        if isinstance(committed, Rejected | ContendedError):
            return committed
        self._answer_commits(commits, committed)
        progress = retried and self._answers.release(retried, committed.receipts)
        receipts = committed.receipts[len(retried) :]
        if passing is not offers:
            by_offer = dict(zip(passing, receipts, strict=True))
            receipts = [by_offer.get(offer) for offer in offers]
        for offer, receipt in zip(offers, receipts, strict=True):
            self._mailbox.offers.remove(offer)
            self._answers.answer(offer, receipt)
        if self._answers.runs.active and any(committed.receipts):
            self._answers.runs.succeeded()
        if progress:
            await self._write_held()
        return True

    async def _reject(self, request: Offer | Commit, error: Exception) -> bool:
        self._mailbox.remove(request)
        if isinstance(request, Commit):
            request.reply_to.fail(_rejection(error))
        else:
            self._answers.reject(request, error)
        return True

    def _line_up(
        self, offers: list[Offer], commits: list[Commit]
    ) -> tuple[list[Write], list[Offer]]:
        """The held writes of each queue that is about to change, and the offers that may follow."""
        held = self._held
        touched = dict.fromkeys(offer.write.address for offer in offers)
        touched.update((name, None) for commit in commits for name in commit.operation.addresses)
        retried = [write for name in touched for write in held.first(name, _HELD_PER_BATCH)]
        return retried, [o for o in offers if held.count(o.write.address) <= _HELD_PER_BATCH]

    def _answer_commits(self, commits: Sequence[Commit], committed: Committed) -> None:
        for commit, result in zip(commits, committed.results, strict=True):
            self._mailbox.remove(commit)
            commit.reply_to.answer(result)

    async def _spill_next(self) -> None:
        answers, held = self._answers, self._held
        offers = self._mailbox.next_offers()
        passing = [offer for offer in offers if not held.count(offer.write.address)]
        filed = await self._paths.to_file([offer.write for offer in passing]) if passing else []
        if isinstance(filed, Exception):
            answers.failure, filed = filed, []
        receipts = dict(zip(map(id, passing), filed, strict=False))
        for offer in offers:
            failed = id(offer) not in receipts and offer.write.address not in held.at_cap
            self._mailbox.offers.popleft()
            receipt = answers.answer(offer, receipts.get(id(offer)), failed=failed)
            if not receipt.durable and receipt.id in self._suspects:
                self._withdrawals.append(Withdraw(receipt.agent, receipt.id))
        if any(filed):
            answers.runs.succeeded()

    async def _write_held(self) -> None:
        """Try every held write, up to the first failure, or to each queue's cap."""
        answers, paths = self._answers, self._paths
        contention = self._mailbox.contention
        failure: Exception | None = None
        locked: Exception | None = None  # It stops only one address, so the others are tried.

        async def attempt(writes: Sequence[Write]) -> Rejected | bool:
            nonlocal failure, locked
            outcome = None
            if paths.store_available:
                outcome = await paths.to_store(writes, (), contention.reserved)
            if isinstance(outcome, ContendedError):
                contention.add([], outcome.names)
                locked = outcome
                return False
            if isinstance(outcome, Rejected):
                return outcome
            receipts = outcome.receipts if outcome else await paths.to_file(writes)
            if isinstance(receipts, Exception):
                failure = receipts
                return False
            if answers.release(writes, receipts):
                answers.runs.succeeded()
            return all(receipts)

        async def reject(write: Write, error: Exception) -> bool:
            nonlocal failure
            if not await answers.set_aside(write, error):
                failure = error
            return failure is None

        for address in list(self._held.addresses):
            while writes := self._held.first(address, _HELD_PER_BATCH):
                count = len(self._held)
                await store_by_halves(writes, attempt, reject)
                if failure:
                    answers.failure = failure
                    return
                if len(self._held) == count:
                    break
        answers.failure = locked
