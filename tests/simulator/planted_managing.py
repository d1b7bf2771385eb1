"""Bugs to plant in managing conversations, and in listing, exporting and importing them."""

import attrs

from tarry.actors.agent.inference import Inference
from tarry.actors.agent.window import ContextWindow
from tarry.api import exporting
from tarry.mcp.mcpl import chat_commands
from tarry.messages.history import View
from tarry.store import handover, listing, marks, steps
from tarry.store.address import PendingWork
from tarry.store.branching import StartFork
from tarry.store.seeding import Seed
from tests.simulator.features.desk.chat_commands import ChatCommands
from tests.simulator.features.desk.errands import Errands
from tests.simulator.features.desk.forks import Forks
from tests.simulator.features.desk.handover import Handover
from tests.simulator.features.desk.listing import Listing
from tests.simulator.features.desk.managing import Managing
from tests.simulator.features.desk.recall import Recall
from tests.simulator.features.desk.settings import Settings
from tests.simulator.features.desk.transfer import Transfer
from tests.simulator.planted import caught_by


@caught_by("hidden", Managing)
def show_what_was_hidden(patch):
    patch(ContextWindow, "_mark_over", lambda self, entry: None)


@caught_by("hidden", Recall)
def keep_a_summary_of_what_was_hidden(patch):
    patch(marks, "covers_hidden", lambda *arguments: False)


@caught_by("shown", Managing)
def take_peoples_messages_at_an_undo(patch):
    def over_writes_too(self, entry):
        return next((it for it in self._marks if it.first - 1 <= entry.seq <= it.last), None)

    patch(ContextWindow, "_mark_over", over_writes_too)


@caught_by("withdrawn", Managing, Errands)
def withdraw_nothing_at_an_undo(patch):
    patch(marks._TakingBack, "withdraw", lambda *arguments: None)


@caught_by("fork", Forks)
def let_every_fork_post(patch):
    apply = StartFork.apply
    patch(StartFork, "apply", lambda self, tx: apply(attrs.evolve(self, posts=True), tx))


@caught_by("pause-holds", Handover)
def forget_a_pause_at_an_idle_address(patch):
    is_blank = PendingWork.is_blank.fget
    patch(PendingWork, "is_blank", property(lambda it: is_blank(attrs.evolve(it, is_paused=False))))


@caught_by("say", Handover)
def deliver_no_reply_of_a_person(patch):
    change = handover.Say.change
    patch(
        handover.Say,
        "change",
        lambda self, tx, address: change(attrs.evolve(self, has_reply_url=False), tx, address),
    )


@caught_by("answered-once", Handover)
def answer_again_what_a_person_has_answered(patch):
    change = handover.Say.change

    def and_owe_a_turn(self, tx, address):
        reply = change(self, tx, address)
        steps.owe_turn(tx, address, None)
        return reply

    patch(handover.Say, "change", and_owe_a_turn)


@caught_by("settings", Settings)
def keep_the_old_settings_while_awake(patch):
    patch(Inference, "switch_to", lambda self, agent: None)


@caught_by("listing", Listing)
def repeat_the_last_address_of_a_page(patch):
    names = listing._names

    def from_just_before(db, start, last, after, count):
        return names(db, start, last, after[:-1], count)

    patch(listing, "_names", from_just_before)


@caught_by("export", Transfer)
def leave_the_marks_out_of_markdown(patch):
    as_markdown = exporting._as_markdown
    patch(exporting, "_as_markdown", lambda entry, view: as_markdown(entry, View()))


@caught_by("import", Transfer)
def import_only_the_start(patch):
    of = Seed.of
    patch(Seed, "of", lambda address, entries, **options: of(address, entries[:4], **options))


def _change_chat_commands(patch, name, change):
    command = chat_commands.ChatCommands._command

    def changed(self, asked, given, fields):
        return command(self, asked, given, change(fields) if given == name else fields)

    patch(chat_commands.ChatCommands, "_command", changed)


@caught_by("chat-command", ChatCommands)
def hide_the_entry_after_a_chats_message(patch):
    _change_chat_commands(patch, "agent.hide", lambda fields: {k: v + 1 for k, v in fields.items()})


@caught_by("unstick", ChatCommands)
def unstick_by_hiding_only_the_refusal(patch):
    _change_chat_commands(patch, "agent.hide", lambda fields: fields | {"from": fields["to"]})
