"""Serving a request in the trace of its sender. A host that does not trace never comes here."""

from tarry.actors.tracer import Tracer
from tarry.http.connection import Handler
from tarry.http.request import Request
from tarry.http.responses import Response


async def answer_in_trace(tracer: Tracer, handler: Handler, request: Request) -> Response | None:
    """Only a POST counts. The header of a WebSocket would put all its writes in one trace."""
    header = request.head.headers.get(b"traceparent")
    if header is None or request.head.method != "POST":
        return await handler(request)
    with tracer.continuing(header.decode("latin-1")):
        return await handler(request)
