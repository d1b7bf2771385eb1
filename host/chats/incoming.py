"""From a chat's events to writes: who is heard, at which address, and whether that wakes the agent.

A write's id follows from its message's, so an event that comes twice is stored once. The writes go
to disk first, then the rows that say where each message belongs, and only then may a cursor move.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, assert_never

import attrs

from tarry.chats.adapter import (
    Adapter,
    Deleted,
    Echo,
    Edited,
    Encrypted,
    Event,
    Malformed,
    Missed,
    Pressed,
    Said,
)
from tarry.chats.content import content_of
from tarry.chats.controls import Control, Controls, control_in
from tarry.chats.names import Names, digest
from tarry.chats.outgoing import approval_asked_by, item_id_of
from tarry.chats.people import is_listed
from tarry.chats.trouble import Trouble
from tarry.messages import limits
from tarry.messages.errors import (
    InvalidInputError,
    NotDurableError,
    UnknownAgentError,
)
from tarry.messages.history import Block, Channel, Message, Text
from tarry.messages.text import clean
from tarry.messages.work import Outgoing
from tarry.messages.writes import Keyed, Receipt, Write
from tarry.plugin import Intake, Reader, ReplyTo, Writer, subject_name
from tarry.store import chats, erased, outbox, reads
from tarry.store.atomic import Atomic
from tarry.store.chats import ChatMessage, NoteMessages
from tarry.store.database import Database
from tarry.store.operation import Operation

logger = logging.getLogger("tarry.chats")

_ID_CHARS = 255
_UNSTORED_BYTES = 16 * limits.MIB  # With this much on its way to disk, no more is downloaded.
_EDITED = Text("[An earlier message, which the header names, has been edited. It now says:]")
_DELETED = Text("[An earlier message, which the header names, has been deleted.]")


@attrs.frozen(kw_only=True)
class Incoming:
    """What one chat needs to take events in."""

    names: Names
    allow: Sequence[str]
    adapter: Adapter
    controls: Controls
    trouble: Trouble
    intake: Intake
    writer: Writer
    reader: Reader
    now: Callable[[], float]

    async def take(self, events: Sequence[Event]) -> list[Operation[Any]]:
        """Put the events' writes on disk. Gives what is left to commit before the cursor moves."""
        events = [_checked(event) for event in events]
        events, known, unnoted = await self.reader.read(self._look_up, events)
        batch = _Batch(self, {(each.room, each.id): each for each in (*known, *unnoted)})
        for event in events:
            await batch.add(event)
        await batch.wait_for_writes()
        notes = NoteMessages(unnoted, replaces=False), NoteMessages(batch.noted)
        return [each for each in notes if each.messages]

    def _look_up(
        self, db: Database, events: Sequence[Event]
    ) -> tuple[list[Event], list[ChatMessage], list[ChatMessage]]:
        """The events to take, the messages that they refer to, and posts that have no row yet.

        People can answer a post before the host has stored its id, as when it crashes in between.
        The outbox then still has the item, and the platform has sent the post back first.
        """
        events = self._without_erased(db, events)
        ids = {id for event in events for id in _message_ids(event)}
        known = chats.find_all(db, self.names.chat, ids)
        noted = {(each.room, each.id) for each in known}
        echoes = [it for it in events if isinstance(it, Echo) and (it.room, it.id) not in noted]
        return events, known, [row for echo in echoes if (row := self._row_of(db, echo))]

    def _without_erased(self, db: Database, events: Sequence[Event]) -> list[Event]:
        """An edit or a deletion needs its message's row, so only the message can come back."""
        hashes = [
            erased.hash_of(self.names.chat, it.room, it.id) if isinstance(it, Said) else None
            for it in events
        ]
        found = erased.erased_ids_among(db, [each for each in hashes if each is not None])
        return [event for event, its in zip(events, hashes, strict=True) if its not in found]

    def _row_of(self, db: Database, echo: Echo) -> ChatMessage | None:
        item = outbox.find(db, item_id_of(echo.key))
        if not item or not item.channel:
            return None
        is_direct = self.names.is_direct(item.agent, item.channel)
        return ChatMessage(
            chat=self.names.chat,
            room=echo.room,
            id=echo.id,
            address=item.agent,
            thread=echo.thread or (None if is_direct else echo.id),
            at=self.now(),
            post_key=echo.key,
        )


def _message_ids(event: Event) -> Iterator[str]:
    match event:
        case Said() | Edited():
            said = event if isinstance(event, Said) else event.said
            yield from filter(None, (said.id, said.thread, said.replies_to))
        case Deleted() | Echo():
            yield event.id
        case Pressed():
            yield event.message_id


def _checked(event: Event) -> Event:
    """An event with an id that the store could not take is malformed."""
    ids = [*_message_ids(event), *([event.key] if isinstance(event, Echo) else [])]
    if ids:
        ids.append(event.said.room if isinstance(event, Edited) else getattr(event, "room", ""))
    if all(0 < len(id) <= _ID_CHARS and id.isprintable() for id in ids):
        return event
    return Malformed("an id is empty, too long or not text", ascii(event).encode())


def _digest_of(said: Said) -> str:
    return digest(ascii([said.text, [(file.name, file.size_bytes) for file in said.files]]))


@attrs.define
class _Batch:
    """Owns the state of one `take`: what is known of its messages, and its writes in flight."""

    _chat: Incoming
    _known: dict[tuple[str, str], ChatMessage]  # The key is the room and the message's id.
    noted: list[ChatMessage] = attrs.Factory(list)
    _is_latest_ours: dict[str, bool] = attrs.Factory(dict)  # The key is an address.
    _in_flight: list[tuple[Write, ReplyTo[Receipt]]] = attrs.Factory(list)
    _in_flight_bytes: int = 0

    async def add(self, event: Event) -> None:
        chat = self._chat
        try:
            match event:
                case Said():
                    await self._said(event)
                case Edited(said, edit_id):
                    await self._edited(said, edit_id)
                case Deleted(room, id):
                    self._deleted(self._known.get((room, id)))
                case Echo(room, id):
                    if post := self._known.get((room, id)):
                        self._is_latest_ours[post.address] = True
                case Pressed():
                    await self._pressed(event)
                case Malformed(problem, raw):
                    await chat.trouble.set_aside(problem, raw)
                case Missed():
                    chat.trouble.note_missed(event)
                case Encrypted():
                    chat.trouble.note_encrypted(event)
                case _:
                    assert_never(event)
        except (InvalidInputError, UnknownAgentError) as error:
            await chat.trouble.set_aside(str(error).rstrip("."), ascii(event).encode())
        if self._in_flight_bytes > _UNSTORED_BYTES:
            await self.wait_for_writes()

    async def wait_for_writes(self) -> None:
        """Raises `NotDurableError` unless each write is on disk, or has been set aside."""
        in_flight, self._in_flight, self._in_flight_bytes = self._in_flight, [], 0
        for write, pending in in_flight:
            try:
                receipt = await pending.wait()
            except InvalidInputError as error:  # The store has rejected its content.
                await self._chat.trouble.set_aside(str(error).rstrip("."), write.body.encode())
                continue
            if not receipt.durable:
                raise NotDurableError(receipt)

    async def _said(self, said: Said) -> None:
        chat = self._chat
        if (said.room, said.id) in self._known:
            return
        if not is_listed(said.author, chat.allow):
            if said.is_direct or said.mentions_us:
                logger.info("chats.%s.allow does not have %r", chat.names.chat, said.author.id)
            return
        address, thread = self._place_of(said)
        row = ChatMessage(
            chat=chat.names.chat,
            room=said.room,
            id=said.id,
            address=address,
            thread=thread,
            at=chat.now(),
            author=said.author.id,
        )
        if control := control_in(said):
            await self._control(control, said, row)
        elif content := await content_of(said, chat.adapter):
            wakes = said.is_direct or said.mentions_us or await self._answers_us(said, address)
            row = attrs.evolve(row, wakes=wakes, has_woken=wakes, digest=_digest_of(said))
            self._write(row, [], content, sender=said.author.label)
            self._is_latest_ours[address] = False

    def _place_of(self, said: Said) -> tuple[str, str | None]:
        """The address that gets a message, and the thread that its answer goes into."""
        names, known = self._chat.names, self._known
        earlier = known.get((said.room, said.thread or said.replies_to or ""))
        if earlier and earlier.address:
            return earlier.address, said.thread or earlier.thread
        if said.is_direct:
            return names.address(said.room), said.thread
        thread = said.thread or (earlier and earlier.thread) or said.id
        return names.address(said.room, thread), thread

    async def _answers_us(self, said: Said, address: str) -> bool:
        """Whether the message answers one of the bot's, or is in a thread that the bot began."""
        earlier = [self._known.get((said.room, id or "")) for id in (said.replies_to, said.thread)]
        if said.answers_us or any(each and each.post_key for each in earlier):
            return True
        if not said.answers_latest:
            return False
        if address not in self._is_latest_ours:
            latest = await self._chat.reader.read(chats.latest_of, address)
            return bool(latest and latest.post_key)
        return self._is_latest_ours[address]

    async def _edited(self, said: Said, edit_id: str) -> None:
        """An edit wakes only in the place of an unread version that would, or by a new mention."""
        chat, row = self._chat, self._known.get((said.room, said.id))
        if not row or not row.write_id or row.author != said.author.id:
            return
        if row.digest == _digest_of(said) or not is_listed(said.author, chat.allow):
            return
        if content := await content_of(said, chat.adapter):
            wakes = said.mentions_us and not row.has_woken
            wakes = wakes or (row.wakes and await self._is_unread(row, row.write_id))
            has_woken = row.has_woken or wakes
            row = attrs.evolve(row, wakes=wakes, has_woken=has_woken, digest=_digest_of(said))
            self._write(row, [edit_id], (_EDITED, *content), sender=said.author.label)

    async def _is_unread(self, row: ChatMessage, write_id: str) -> bool:
        if any(write.id == write_id for write, _ in self._in_flight):
            return True
        receipt, _ = await self._chat.reader.read(reads.find_write, row.address, write_id)
        return receipt is None or receipt.state != "read"

    def _deleted(self, row: ChatMessage | None) -> None:
        if row and row.write_id:
            row = attrs.evolve(row, wakes=False)
            self._write(row, ["deleted"], (_DELETED,), sender=None, retract=True)

    async def _pressed(self, pressed: Pressed) -> None:
        post = self._known.get((pressed.room, pressed.message_id))
        if id := pressed.approval_id or approval_asked_by(post.post_key if post else None):
            await self.wait_for_writes()
            await self._chat.controls.press(pressed, id)

    async def _control(self, control: Control, said: Said, row: ChatMessage) -> None:
        chat = self._chat
        await self.wait_for_writes()
        if row.thread == row.id:  # It is at the top of a room, and so in no conversation.
            text = f"Send `!{control}` in the thread that it is meant for."
        else:
            text = await chat.controls.run(control, said.author, row.address)
        id = f"{control}_{digest(chat.names.write_id(row.room, row.id))}"
        answer = Outgoing(id, row.address, text, chat.now(), channel=self._channel_of(row))
        # This is stored now, since a stop that came again might cancel a later turn.
        await chat.writer.commit_soon(Atomic([NoteMessages([row]), outbox.Post(answer)]))
        self._known[row.room, row.id] = row

    def _write(
        self,
        row: ChatMessage,
        version: list[str],
        content: tuple[Block, ...],
        *,
        sender: str | None,
        retract: bool = False,
    ) -> None:
        """Send a version of a message. It takes the place of any other that is still unread."""
        chat, source = self._chat, self._chat.names.source
        sender = sender and clean(sender[: limits.SENDER_CHARS])
        message = Message("user", content, sender, source, channel=self._channel_of(row))
        keyed = Keyed(subject_name(source, row.room, row.id), retract=retract, initial=not version)
        id = chat.names.write_id(row.room, row.id, *version)
        chat.intake.check_open()
        # A message that is for the bot goes by the agent's wake rules.
        wake = None if row.wakes else False
        write = chat.intake.write(row.address, message, id=id, wake=wake, keyed=keyed)
        self._in_flight.append((write, chat.writer.submit(write)))
        self._in_flight_bytes += write.size
        self._note(attrs.evolve(row, write_id=None if retract else id))

    def _channel_of(self, row: ChatMessage) -> Channel:
        return Channel(self._chat.names.source, row.room, row.id, row.thread)

    def _note(self, row: ChatMessage) -> None:
        self._known[row.room, row.id] = row
        self.noted.append(row)
