"""Reading and writing the W3C `traceparent`, in which a span's identity is sent and stored."""

import re

from opentelemetry.trace import SpanContext, TraceFlags

_FORM = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")


def parse(traceparent: str | None) -> SpanContext | None:
    """Gives None for a value that is missing or malformed."""
    found = _FORM.fullmatch(traceparent.strip(" \t")) if traceparent else None
    if not found or (found[1] == "00" and found[5]):  # Only later versions may have more fields.
        return None
    flags = TraceFlags(int(found[4], 16))
    span = SpanContext(int(found[2], 16), int(found[3], 16), is_remote=True, trace_flags=flags)
    return span if span.is_valid else None


def of(span: SpanContext) -> str | None:
    if not span.is_valid:
        return None
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"
