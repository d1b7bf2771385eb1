"""A chat message's text and files, as the content of a write."""

from base64 import b64encode

import tenacity

from tarry.chats.adapter import Adapter, ChatError, File, Said
from tarry.messages import json, limits
from tarry.messages.history import Block, Document, Image, Text
from tarry.messages.text import clean
from tarry.plugin import retrying

FILES_BYTES = 11 * limits.MIB  # In base64, this much still fits in a write.
_MOST_FILES = 20
_ATTEMPTS = 4


async def content_of(said: Said, adapter: Adapter) -> tuple[Block, ...]:
    """A file that cannot be had gets a marker, so that it holds up no message."""
    blocks: list[Block] = [Text(said.text)] if said.text.strip() else []
    bytes_left = FILES_BYTES
    for number, file in enumerate(said.files):
        try:
            if number >= _MOST_FILES or (file.size_bytes or 0) > bytes_left:
                raise ChatError("rejected", "it is more than a message may bring")
            data = await _download(adapter, file, bytes_left)
        except ChatError as error:
            name = json.to_text(_name_of(file) or "")
            blocks.append(Text(f"[The file {name} could not be fetched: {error}.]"))
        else:
            bytes_left -= len(data)
            blocks.append(_block_of(file, data))
    return tuple(blocks)


async def _download(adapter: Adapter, file: File, most_bytes: int) -> bytes:
    def may_pass(error: BaseException) -> bool:
        return isinstance(error, ChatError) and error.kind in ("unreachable", "too_fast")

    retry = retrying(
        first_seconds=1, attempts=_ATTEMPTS, retry=tenacity.retry_if_exception(may_pass)
    )
    data: bytes = await retry(adapter.download, file, most_bytes)
    return data


def _name_of(file: File) -> str | None:
    return file.name and clean(file.name[: limits.FILE_NAME_CHARS])


def _block_of(file: File, data: bytes) -> Block:
    kind, encoded = file.media_type[: limits.MEDIA_TYPE_CHARS], b64encode(data).decode()
    if not (kind.isascii() and kind.isprintable()):
        kind = "application/octet-stream"
    if kind.startswith("image/"):
        return Image(kind, encoded)
    return Document(kind, encoded, _name_of(file))
