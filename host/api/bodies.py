"""The JSON forms of a message that is sent and of an entry that is read."""

from base64 import b64encode
from typing import Annotated, Any

from tarry.commands.command import Params, documented
from tarry.messages import limits
from tarry.messages.codec import iso_time, to_plain
from tarry.messages.history import Block, Document, Entry, Image, Text
from tarry.messages.writes import Coalesce, Draft

Address = Annotated[
    str, documented("An agent, or agent:key, in printable text.", maxLength=limits.ADDRESS_CHARS)
]


class TextBody(Params, tag="text"):
    """A block of text."""

    text: str

    def block(self) -> Block:
        return Text(self.text)


class ImageBody(Params, tag="image"):
    """An image, with its data in base64."""

    media_type: str
    data: bytes

    def block(self) -> Block:
        return Image(self.media_type, b64encode(self.data).decode())


class DocumentBody(Params, tag="document"):
    """A PDF or a text file, with its data in base64."""

    media_type: str
    data: bytes
    name: str | None = None

    def block(self) -> Block:
        return Document(self.media_type, b64encode(self.data).decode(), self.name)


class CoalesceBody(Params):
    """Asks that the message replace, or retract, the unread one that has the same key."""

    key: str
    retract: bool = False
    initial: bool = False


class MessageBody(Params):
    """A message. It has either `text` or `content`. Sending an `id` again is the same write."""

    text: str | None = None
    content: str | list[TextBody | ImageBody | DocumentBody] | None = None
    id: str | None = None
    sender: str | None = None
    wake: bool | None = None
    tags: list[str] | None = None
    coalesce: CoalesceBody | None = None
    urgent: bool | None = None
    output_schema: (
        Annotated[dict[str, Any], documented("A JSON Schema that the reply's `output` will fit.")]
        | None
    ) = None

    def draft(self) -> Draft:
        content, keyed = self.content, self.coalesce
        if isinstance(content, str):
            content = [TextBody(content)]
        return Draft(
            self.text,
            None if content is None else [each.block() for each in content],
            self.id,
            self.sender,
            self.wake,
            self.tags or (),
            Coalesce(keyed.key, keyed.retract, keyed.initial) if keyed else None,
            bool(self.urgent),
            self.output_schema,
        )


def plain_entry(entry: Entry) -> dict[str, Any]:
    """An entry with its message's fields beside its own."""
    fields = to_plain(entry)
    message = fields.pop("message")
    if entry.write_id:  # The default source is named too, so that no reader has to guess.
        message["source"] = entry.message.source
    return {**fields, "content": [], **message, "text": entry.text, "at": iso_time(entry.at)}
