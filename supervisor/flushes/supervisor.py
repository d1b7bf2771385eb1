"""The flush supervisor: which requests go into the next commit, and what to do when it fails.

Whatever has arrived while one commit was syncing makes up the next, so there is no timer, and
a sync is shared by as many senders as there are.

All state lives on the objects and changes between checkpoints, so `run` may crash and start
again. It then treats the commit that was in flight like any other of unknown outcome.
"""

import math
from collections.abc import Callable, Sequence
from typing import assert_never

import attrs
import tenacity
import trio

from tarry.actors.host_mode.gate import Gate
from tarry.actors.mailbox import ReplyTo, Signal
from tarry.actors.runtime.retry import retrying
from tarry.messages.errors import BootError, ConflictError, StoreRejectedError
from tarry.messages.pages import Page
from tarry.messages.protocol.flushes import (
    AcceptWrite,
    Commit,
    FlushMessage,
    HeldReport,
    PersistHeld,
)
from tarry.messages.turns import StepResult
from tarry.messages.writes import AT_ONCE, Write
from tarry.store.admission import Withdraw
from tarry.store.steps import BeginTurn
from tarry.store.store import ContendedError
from tarry.store.transaction import Committed
from tarry.supervisor.flushes.connection import COMMIT_SECONDS, OutcomeUnknown
from tarry.supervisor.flushes.held_retries import HELD_PER_BATCH, store_held
from tarry.supervisor.flushes.rejections import Rejected, store_by_halves
from tarry.supervisor.flushes.state import FlushState

_GLANCE_SECONDS = 0.05  # A write waits this long for a store that is probably still down.


def _rejection(cause: Exception) -> StoreRejectedError:
    error = StoreRejectedError(f"The store rejected it: {cause!r}")
    error.__cause__ = cause
    return error


class FlushSupervisor:
    """Takes requests to disk, a batch at a time, and answers them. It owns the commit in doubt."""

    def __init__(
        self,
        state: FlushState,
        gate: Gate,
        on_waking_write: Callable[[str], None],
        *,
        store_only: bool,
    ) -> None:
        self._state = state
        self._inbox = state.mailbox
        self._pending = state.pending
        self._fallback = state.fallback
        self._receipts = state.receipts
        self._held = state.held
        self._gate = gate
        self._on_waking_write = on_waking_write  # What it asks for shares the write's commit.
        self._store_only = store_only
        self._accepts_received = 0
        self._troubled = Signal()
        self._in_doubt: list[Commit] = []  # Their commit is in flight, or has failed.
        self._suspects: set[str] = set()  # These ids are of its writes that would not be held.
        # A failed commit may have stored these writes, though their senders were refused.
        self._refused: list[tuple[str, str]] = []

    async def boot(self) -> None:
        """Raises `BootError` for a store that will never open. One that is away is no error."""
        connection = self._fallback.connection
        await self._settle(COMMIT_SECONDS)
        if not connection.up and isinstance(connection.error, BootError):
            raise connection.error
        await self._import()

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._retry_while_troubled)
                while True:
                    await self._wait_for_work()
                    await self._work()
                    self._gate.stilled.notify()
                    self._state.answered.notify()
                    if self._is_troubled():
                        self._troubled.notify()
        finally:
            self._fallback.connection.up = False

    def _receive(self, message: FlushMessage) -> None:
        pending = self._pending
        match message:
            case AcceptWrite():
                pending.accepts.append(message)
                self._accepts_received += 1
                if message.write.is_urgent:
                    self._state.watchlist.add(Page.of(message.write))
                elif message.write.wake is AT_ONCE:
                    self._on_waking_write(message.write.address)
            case Commit():
                (pending.urgent_commits if message.urgent else pending.commits).append(message)
                if message.accepts:
                    self._on_waking_write(message.accepts.address)
            case PersistHeld():
                pending.persists.append(message)
            case _:
                assert_never(message)

    def _receive_waiting(self) -> None:
        while messages := self._inbox.take_waiting():
            for message in messages:
                self._receive(message)

    async def _wait_for_work(self) -> None:
        """Sort what has arrived into the lines. This is always a checkpoint."""
        retry_at = self._pending.contention.retry_at
        if self._has_work():
            await trio.lowlevel.checkpoint()
        elif retry_at == math.inf:  # A cancel scope would add to the cost of every lone write.
            self._receive(await self._inbox.receive())
        else:
            with trio.move_on_at(retry_at):
                self._receive(await self._inbox.receive())
        if retry_at < math.inf and retry_at <= trio.current_time():
            self._pending.put_back_contended()
        self._receive_waiting()

    def _has_work(self) -> bool:
        pending, fallback = self._pending, self._fallback
        if pending.accepts or pending.persists:
            return True
        return fallback.connection.up and bool(
            pending.commits or pending.urgent_commits or fallback.recovery_log.count
        )

    def _is_troubled(self) -> bool:
        return bool(
            not self._fallback.connection.up
            or self._held
            or self._fallback.recovery_log.owes_tidying
        )

    async def _retry_while_troubled(self) -> None:
        async def try_again() -> bool:
            reply_to: ReplyTo[HeldReport | None] = ReplyTo()
            self._inbox.send(PersistHeld(reply_to, patient=False))
            await reply_to.wait()
            return self._is_troubled()

        while True:
            while not self._is_troubled():
                await self._troubled.wait()
            await retrying(retry=tenacity.retry_if_result(bool), most_seconds=1)(try_again)

    async def _work(self) -> None:
        pending, fallback = self._pending, self._fallback
        persists = list(pending.persists)
        covered = self._accepts_received if persists else 0  # They cover the writes before them.
        if persists or not fallback.store_available or self._receipts.failure:
            await self._recover(asked=bool(persists), patient=any(s.patient for s in persists))
        while True:
            if fallback.store_available and (batch := pending.next_batch()):
                await store_by_halves(batch, self._attempt, self._reject)
            if not fallback.store_available:
                pending.put_back_contended()  # They go to the file too, ahead of later writes.
                if pending.accepts:
                    await self._file_next()
            if self._accepts_received - len(pending.accepts) >= covered:
                break
        for persist in persists:
            pending.remove(persist)
            if persist.patient and any(
                isinstance(r, AcceptWrite) for r in pending.contention.requests
            ):
                pending.contention.add([persist])
            else:
                if persist.abandoning and self._held:
                    self._receipts.durability_alerts.abandoned()
                persist.reply_to.answer(self._receipts.held_report())

    async def _recover(self, *, asked: bool, patient: bool) -> None:
        """Take each step back towards a healthy disk that can be taken now."""
        fallback = self._fallback
        needs_store = self._store_only or bool(self._held)  # The file is no way out.
        if not fallback.connection.up and (asked or needs_store):
            await self._settle(COMMIT_SECONDS if patient and needs_store else _GLANCE_SECONDS)
        await self._import()
        if asked and fallback.recovery_log.owes_tidying:
            await fallback.recovery_log.tidy()
        await store_held(self._state)

    async def _settle(self, seconds: float) -> None:
        stored = await self._fallback.settle(seconds)
        if self._fallback.connection.up:
            begun: set[str] = set()
            if stored and self._in_doubt:
                begun = self._hold_back_turns(stored)
                self._answer_commits(self._in_doubt, stored)
            for address, write_id in self._refused:
                # The withdrawal goes before any step that could read the write.
                withdraw = Withdraw(address, write_id, began_turn=address in begun)
                self._pending.commits.appendleft(Commit(withdraw, ReplyTo()))
            self._in_doubt, self._suspects, self._refused = [], set(), []

    def _hold_back_turns(self, stored: Committed) -> set[str]:
        """Keep from the agents each turn that would read a refused write. Returns the addresses."""
        refused, begun = {address for address, _ in self._refused}, set()
        for commit, result in zip(self._in_doubt, stored.results, strict=True):
            begin = commit.operation
            if (
                isinstance(begin, BeginTurn)
                and begin.address in refused
                and result.status == "done"
            ):
                commit.reply_to.answer(StepResult("idle", result.head, result.view))
                begun.add(begin.address)
        return begun

    async def _import(self) -> None:
        if self._fallback.connection.up and self._fallback.recovery_log.count:
            await self._fallback.import_next(self._receipts.set_aside)

    async def _attempt(self, requests: Sequence[AcceptWrite | Commit]) -> Rejected | bool:
        """Commit some requests and answer them. False if the store has gone away."""
        pending, held = self._pending, self._held
        accepts = [request for request in requests if isinstance(request, AcceptWrite)]
        commits = [request for request in requests if isinstance(request, Commit)]
        self._receive_waiting()  # An urgent operation may have come since the batch was made.
        urgent = pending.urgent_commits
        if urgent and commits and not commits[-1].urgent and urgent[-1] not in commits:
            return await self._attempt_behind_urgent(requests)
        if not self._fallback.store_available:
            return False
        retried, passing = self._line_up(accepts, commits) if held else ([], accepts)
        outcome = await self._commit(retried, passing, accepts, commits)
        if isinstance(outcome, Rejected) and retried:  # A held write may be the one at fault.
            count = len(held)
            await store_held(self._state)
            if len(held) < count or not self._fallback.store_available:
                return await self._attempt(requests)
            # It may still be: one over the cap is never tried alone, and one may fail to be set
            # aside. So the requests are tried without them, and new writes stay behind those held.
            passing = [accept for accept in accepts if not held.count(accept.write.address)]
            outcome = await self._commit([], passing, accepts, commits)
        if isinstance(outcome, ContendedError):
            rest = self._step_aside(outcome, accepts, commits)
            return not rest or await store_by_halves(rest, self._attempt, self._reject)
        return outcome

    def _step_aside(
        self, contention: ContendedError, accepts: list[AcceptWrite], commits: list[Commit]
    ) -> list[AcceptWrite | Commit]:
        """Take out of line the requests that wait for another host, and return the others."""
        waiting = self._pending.contention
        aside: list[AcceptWrite | Commit] = [
            each for each in accepts if each.write.address in contention.names
        ]
        aside += [commits[index] for index in sorted(contention.operations)]
        for request in aside:
            self._pending.remove(request)
            overdue = waiting.is_overdue(request)
            if overdue and isinstance(request, AcceptWrite):
                self._receipts.give_up_waiting(request, contention)
                continue
            waiting.add([request])
            if overdue:
                self._receipts.alert_locked(contention.names)
        waiting.add([], contention.names)
        gone = set(aside)
        requests: list[AcceptWrite | Commit] = [*accepts, *commits]
        return [request for request in requests if request not in gone]

    async def _attempt_behind_urgent(self, requests: Sequence[AcceptWrite | Commit]) -> bool:
        """Let in the urgent operations that came while a rejected batch was being narrowed down."""
        accepts = [request for request in requests if isinstance(request, AcceptWrite)]
        others = [each for each in requests if isinstance(each, Commit) and not each.urgent]
        batch: list[AcceptWrite | Commit] = [*accepts, *self._pending.urgent_commits, *others]
        return await store_by_halves(batch, self._attempt, self._reject)

    async def _commit(
        self,
        retried: list[Write],
        passing: list[AcceptWrite],
        accepts: list[AcceptWrite],
        commits: list[Commit],
    ) -> Rejected | ContendedError | bool:
        writes = retried + [accept.write for accept in passing]
        self._in_doubt = commits
        operations = [commit.operation for commit in commits]
        reserved = self._pending.contention.reserved
        committed = await self._fallback.to_store(writes, operations, reserved)
        if isinstance(committed, OutcomeUnknown):
            self._suspects = {write.id for write in writes if not write.keep}
            return False
        self._in_doubt = []
        if isinstance(committed, Rejected | ContendedError):
            return committed
        self._answer_commits(commits, committed)
        progress = retried and self._receipts.release(retried, committed.receipts)
        receipts = committed.receipts[len(retried) :]
        if passing is not accepts:
            by_accept = dict(zip(passing, receipts, strict=True))
            receipts = [by_accept.get(accept) for accept in accepts]
        for accept, receipt in zip(accepts, receipts, strict=True):
            self._pending.accepts.remove(accept)
            self._receipts.answer(accept, receipt)
        if self._receipts.durability_alerts.active and any(committed.receipts):
            self._receipts.durability_alerts.succeeded()
        if progress:
            await store_held(self._state)
        return True

    async def _reject(self, request: AcceptWrite | Commit, error: Exception) -> bool:
        self._pending.remove(request)
        if isinstance(request, Commit):
            request.reply_to.fail(error if isinstance(error, ConflictError) else _rejection(error))
        else:
            self._receipts.reject(request, error)
        return True

    def _line_up(
        self, accepts: list[AcceptWrite], commits: list[Commit]
    ) -> tuple[list[Write], list[AcceptWrite]]:
        """The held writes of each queue that is to change, and the new ones that may follow."""
        held = self._held
        touched = dict.fromkeys(accept.write.address for accept in accepts)
        touched.update((name, None) for commit in commits for name in commit.operation.addresses)
        retried = [write for name in touched for write in held.first(name, HELD_PER_BATCH)]
        return retried, [
            each for each in accepts if held.count(each.write.address) <= HELD_PER_BATCH
        ]

    def _answer_commits(self, commits: Sequence[Commit], committed: Committed) -> None:
        for commit, result in zip(commits, committed.results, strict=True):
            self._pending.remove(commit)
            commit.reply_to.answer(result)
            if commit.accepts and result:
                self._receipts.writes += not result.duplicate

    async def _file_next(self) -> None:
        held = self._held
        accepts = self._pending.next_accepts()
        passing = [accept for accept in accepts if not held.count(accept.write.address)]
        filed = (
            await self._fallback.to_file([accept.write for accept in passing]) if passing else []
        )
        if isinstance(filed, Exception):
            self._receipts.failure, filed = filed, []
        receipts = dict(zip(map(id, passing), filed, strict=False))
        for accept in accepts:
            failed = id(accept) not in receipts and accept.write.address not in held.at_cap
            self._pending.accepts.popleft()
            receipt = receipts.get(id(accept))
            if accept.write.id in self._suspects:
                self._suspects.remove(accept.write.id)  # Any later write with this id is a retry.
                accept = accept if receipt else self._withdraw_later(accept)
            self._receipts.answer(accept, receipt, failed=failed)
        if any(filed):
            self._receipts.durability_alerts.succeeded()

    def _withdraw_later(self, accept: AcceptWrite) -> AcceptWrite:
        """The refusal gets a new id, as a retry with the withdrawn one would count as a repeat."""
        write = accept.write
        self._refused.append((write.address, write.id))
        return AcceptWrite(attrs.evolve(write, id=f"{write.id}-refused"), accept.reply_to)
