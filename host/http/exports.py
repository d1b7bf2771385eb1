"""Sending a whole export as one answer, with only a page of it in memory at a time."""

from collections.abc import Awaitable, Callable

from tarry.http.request import Request
from tarry.http.responses import JSON, Response
from tarry.messages.transfer import Export, ExportWriter

_MARKDOWN = b"content-type: text/markdown; charset=utf-8\r\nx-content-type-options: nosniff\r\n"


async def send_export(
    request: Request, page: Export, read_after: Callable[[int], Awaitable[Export]]
) -> Response | None:
    """If a later page fails, the answer is cut off, so it cannot pass for the whole history."""
    is_json = page.markdown is None
    writer, headers = (
        ExportWriter("json" if is_json else "markdown"),
        JSON if is_json else _MARKDOWN,
    )
    part = writer.part(page.messages, page.markdown)
    if page.next is None or request.head.method == "HEAD":
        return Response(200, part + writer.end(), headers)
    async with request.stream(headers) as write:
        while page.next is not None:
            await write(part)
            page = await read_after(page.next)
            part = writer.part(page.messages, page.markdown)
        if rest := part + writer.end():
            await write(rest)
    return None
