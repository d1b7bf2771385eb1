"""Bugs to plant in the product, each with the check that has to catch it.

A plant takes `patch(owner, name, value)`. Like `adapter`, this module follows the internals.
"""

import math

import attrs
import trio

import tarry
from tarry.actors.agent import turn
from tarry.actors.agent.turn import TurnRunner
from tarry.actors.host_mode.canceller import Canceller
from tarry.actors.host_mode.gate import Gate
from tarry.actors.outbox.actor import Outbox
from tarry.actors.ports import PostError
from tarry.approvals.guard import Guard
from tarry.chats.connection import Connection
from tarry.mcp.mcpl.outbound import ChannelClient
from tarry.messages import results
from tarry.messages.writes import Receipt
from tarry.store import alarms, approvals, calls, outbox, queue, reads, subjects, timers
from tarry.store.admission import Accept
from tarry.store.cancel import CancelFile
from tarry.store.marks import Reset
from tarry.store.recovery import RecoveryFile
from tarry.store.schema import Place
from tarry.store.transaction import Transaction
from tarry.supervisor.flushes.connection import StoreConnection
from tarry.supervisor.flushes.pending import PendingRequests
from tarry.supervisor.flushes.supervisor import FlushSupervisor
from tarry.tools.workers import worker
from tarry.tools.workers.pool import WorkerPool
from tests.faults import FaultyDisk
from tests.simulator import features

PLANTS = []


@attrs.frozen
class Plant:
    apply: object
    checks: tuple  # Any one of them may catch it.
    features: tuple  # The seeds that look for it all have these.


def caught_by(checks, *needed):
    def register(function):
        PLANTS.append(Plant(function, tuple(checks.split()), needed))
        return function

    return register


# Writes.


@caught_by("durable")
def acknowledge_before_the_commit(patch):
    next_accepts = PendingRequests.next_accepts

    def answer_at_once(self):
        accepts = next_accepts(self)
        for accept in accepts:
            write = accept.write
            accept.reply_to.answer(Receipt(write.id, write.address, "queued", True, None))
        return accepts

    patch(PendingRequests, "next_accepts", answer_at_once)


@caught_by("durable", features.DiskFaults)
def acknowledge_before_the_file_is_synced(patch):
    sync = FaultyDisk.sync
    patch(FaultyDisk, "sync", lambda self, path: path.suffix == ".jsonl" or sync(self, path))


@caught_by("once-in-order", features.DiskFaults)
def drop_the_file_unread(patch):
    patch(RecoveryFile, "read", lambda *arguments: iter(()))


@caught_by("once-in-order")
def drop_writes_deferred_behind_a_turn(patch):
    _drop_queued_writes(patch, lambda tx, address: address.pending.turn)


@caught_by("once-in-order", features.Quiesce)
def drop_writes_deferred_by_a_quiesce(patch):
    _drop_queued_writes(patch, lambda tx, address: not tx.serving)


def _drop_queued_writes(patch, applies):
    place = queue.place

    def place_and_remove(tx, address, write, outcome):
        state = place(tx, address, write, outcome)
        if applies(tx, address):
            queue.remove(tx, address, queue.find(tx, address.name, write.id), Place.RETRACTED)
        return state

    patch(queue, "place", place_and_remove)


@caught_by("rendered", features.Renders)
def drop_writes_deferred_for_a_render(patch):
    apply = subjects.Materialize.apply
    patch(subjects.Materialize, "apply", lambda self, tx: apply(attrs.evolve(self, content=()), tx))


@caught_by("same-id")
def take_other_content_for_a_retry(patch):
    patch(reads, "content_differs", lambda *arguments: False)


@caught_by("settling", features.DiskFaults)
def settle_in_mid_append(patch):
    settle = StoreConnection.settle

    async def without_waiting(self, *arguments):
        self._commit = None
        return await settle(self, *arguments)

    patch(StoreConnection, "settle", without_waiting)


@caught_by("bounded", features.DiskFaults)
def wait_for_the_store_before_answering(patch):
    async def never(self):
        await trio.sleep(60)

    patch(FlushSupervisor, "_file_next", never)


@caught_by("audit")
def miscount_the_queue(patch):
    dequeue = queue.Address.dequeue
    patch(queue.Address, "dequeue", lambda self, size: dequeue(self, size + 1))


# Turns.


@caught_by("whole-turns", features.DiskFaults)
def repeat_a_commit_of_unknown_outcome(patch):
    settle = FlushSupervisor._settle

    async def forgetfully(self, seconds):
        self._in_doubt = []
        await settle(self, seconds)

    patch(FlushSupervisor, "_settle", forgetfully)


@caught_by("read-is-final")
def replace_what_was_read(patch):
    patch(queue.Stored, "is_unread", lambda self, mark: self.place not in (2, 3))


@caught_by("wake")
def forget_wakes(patch):
    patch(alarms, "owes_turn", alarms.read_causes)


@caught_by("bounded", features.WakeRules, features.ClockJumps)
def spin_on_an_alarm_of_a_wrong_clock(patch):
    patch(alarms, "follow_clock", lambda *arguments: None)


@caught_by("wake", features.WakeRules, features.ClockJumps)
def wait_for_an_alarm_of_a_wrong_clock(patch):
    add_cause = alarms.add_cause

    def without_its_date(pending, wake, now):
        add_cause(pending, wake, now)
        pending[wake.group].set_at = 0.0

    patch(alarms, "add_cause", without_its_date)


@caught_by("wake once-in-order", features.TwoHosts)
def never_take_over_a_turn(patch):
    patch(Transaction, "is_elsewhere", lambda self, owner: owner != self.host)


@caught_by("no-blind-repeat", features.HostCrashes)
def run_every_tool_again(patch):
    patch(TurnRunner, "_may_repeat", lambda self, call: True)


@caught_by("no-blind-repeat", features.HostCrashes)
def repeat_a_fatal_call_for_ever(patch):
    patch(turn, "MOST_REPEATS", 10)


@caught_by("second-thoughts")
def start_calls_with_a_write_unread(patch):
    patch(calls, "MOST_HOLDS", 0)


@caught_by("still", features.Quiesce)
def ignore_the_gate(patch):
    patch(Gate, "is_open", property(lambda self: not self.stopping))


@caught_by("rejection", features.Rejections)
def hide_a_rejected_answer(patch):
    async def as_silence(self, reason):
        return await self._end(tarry.Message("notice", (tarry.Text(reason),)), "silent")

    patch(TurnRunner, "_stop", as_silence)


# Cancels and approvals.


@caught_by("cancel", features.Cancels)
def cancel_does_nothing(patch):
    async def say_yes(self, address):
        return True

    patch(tarry.Host, "cancel", say_yes)


@caught_by("cancel", features.Cancels)
def cancel_finds_no_turn(patch):
    async def say_no(self, address):
        return False

    patch(tarry.Host, "cancel", say_no)


@caught_by("cancel", features.Cancels, features.Quiesce)
def abandon_does_nothing(patch):
    async def spare(self, turns):
        await trio.lowlevel.checkpoint()

    patch(Canceller, "abandon", spare)
    patch("tarry.actors.host_mode.actor.ABANDON_SECONDS", 0)


@caught_by("cancel", features.Cancels, features.DiskFaults, features.HostCrashes)
def forget_cancels_at_a_restart(patch):
    patch(CancelFile, "read", lambda self: frozenset())


@caught_by("cancel", features.Cancels, features.Approvals)
def leave_approved_calls_at_a_cancel(patch):
    patch(approvals, "withdraw", lambda *arguments: [])


@caught_by("approval", features.Approvals, features.Channels)
def leave_channel_tools_unguarded(patch):
    is_guarded = Guard.is_guarded

    def only_others(self, tool):
        return tool.spec.name != "channel_publish" and is_guarded(self, tool)

    patch(Guard, "is_guarded", only_others)


@caught_by("trust", features.Trust)
def forget_where_text_came_from_when_it_is_passed_on(patch):
    def only_its_own(message):
        return (message.source,) if message.source.startswith("server:") else ()

    patch(tarry.Message, "all_origins", property(only_its_own))


@caught_by("reset", features.Trust)
def clear_the_mark_and_keep_showing_the_text(patch):
    change = Reset.change

    def keep_the_floor(self, tx, address):
        through, pending = change(self, tx, address), address.pending
        pending.view = attrs.evolve(pending.view, floor=0) if through else pending.view
        return through

    patch(Reset, "change", keep_the_floor)


@caught_by("approval", features.Approvals)
def start_a_call_that_was_denied(patch):
    apply = approvals.Decide.apply

    def only_say_so(self, tx):
        approval = approvals.find(tx.db, self.id).approval
        if approval.state == "approved":
            return attrs.evolve(approval, state=self.verdict.state), False
        return apply(self, tx)

    patch(approvals.Decide, "apply", only_say_so)


# What leaves.


@caught_by("origin", features.Channels, features.WakeRules)
def answer_all_origins_in_one_turn(patch):
    take_next_seq = queue._take_next_seq
    patch(
        queue,
        "_take_next_seq",
        lambda tx, address, group, channel_key: take_next_seq(tx, address, group, None),
    )


@caught_by("origin", features.Channels)
def answer_a_thread_in_its_channel(patch):
    publish = ChannelClient.publish

    async def without_thread(self, channel, *arguments):
        return await publish(self, attrs.evolve(channel, thread_id=None), *arguments)

    patch(ChannelClient, "publish", without_thread)


@caught_by("bad-address", features.Outbox)
def put_all_addresses_in_one_line(patch):
    line_of = outbox.line_of
    patch(outbox, "line_of", lambda item: line_of(attrs.evolve(item, agent=item.agent[0])))


@caught_by("delivery", features.Outbox)
def drop_a_reply_that_failed(patch):
    apply = outbox.Report.apply
    patch(outbox.Report, "apply", lambda self, tx: apply(attrs.evolve(self, state=None), tx))


@caught_by("delivery", features.Outbox)
def post_the_newest_first(patch):
    patch(outbox, "_FRONT", outbox._FRONT.replace("ORDER BY n", "ORDER BY n DESC"))


@caught_by("pause", features.Outbox)
def ignore_retry_after(patch):
    init = PostError.__init__
    patch(PostError, "__init__", lambda self, text, status=None, *_: init(self, text, status))


@caught_by("message", features.Messaging)
def lose_messages_between_agents(patch):
    patch(Accept, "apply", lambda self, tx: None)


# Timers.


def _also_under_another_id(patch, operation):
    apply = operation.apply

    def twice(self, tx):
        if self.write:
            Accept(attrs.evolve(self.write, id=f"{self.write.id} again")).apply(tx)
        return apply(self, tx)

    patch(operation, "apply", twice)


@caught_by("reminder", features.Reminders)
def fire_reminders_twice(patch):
    _also_under_another_id(patch, timers.EndReminder)


@caught_by("schedule", features.Schedules)
def fire_schedules_twice(patch):
    _also_under_another_id(patch, timers.Advance)


# Workers.


@caught_by("worker", features.Workers, features.Cancels, features.Quiesce)
def never_retire_a_worker(patch):
    patch(worker, "GRACE_SECONDS", math.inf)


@caught_by("worker", features.Workers)
def raise_no_alert_for_a_dead_worker(patch):
    patch(WorkerPool, "_report", lambda *arguments: None)


@caught_by("no-blind-repeat", features.Workers)
def repeat_the_calls_of_a_dead_worker(patch):
    call = WorkerPool._call

    async def until_answered(*arguments):
        while (output := await call(*arguments)).content[0].text == results.WORKER_DIED:
            pass
        return output

    patch(WorkerPool, "_call", until_answered)


@caught_by("cancel", features.Workers, features.Cancels)
def stop_a_call_by_message_alone(patch):
    stop = worker.Worker._stop

    def without_the_flag(self, slot):
        stop(self, slot)
        self._process.stop_flags[slot] = 0

    patch(worker.Worker, "_stop", without_the_flag)


# Answers.


@caught_by("ended-well", features.OddAnswers)
def take_a_call_written_as_text_for_a_reply(patch):
    patch(turn, "is_call_as_text", lambda text, tools: False)


@caught_by("delivery", features.OddAnswers)
def tell_nobody_of_a_refusal(patch):
    post_reply = Outbox.post_reply

    def only_replies(self, reply, channel):
        return post_reply(self, reply, channel) if reply.ending != "refused" else ()

    patch(Outbox, "post_reply", only_replies)


# Chats.


@caught_by("chat", features.Chats, features.DiskFaults, features.HostCrashes)
def move_the_cursor_before_the_messages_are_stored(patch):
    take = Connection._take

    async def cursor_first(self, events, cursor):
        await take(self, [], cursor)
        await take(self, events, None)

    patch(Connection, "_take", cursor_first)
