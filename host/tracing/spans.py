"""The spans of a host that exports for itself, and their form in OTLP.

The SDK's spans and its encoder would add a quarter to a turn, mostly by checks and locks that these
do not need. Its samplers are used as they are.
"""

import os
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import attrs
from opentelemetry.context import Context
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2 as otlp
from opentelemetry.sdk.trace.sampling import Decision, Sampler
from opentelemetry.trace import (
    NonRecordingSpan,
    Span,
    SpanContext,
    SpanKind,
    Status,
    StatusCode,
    TraceFlags,
    get_current_span,
)

from tarry.messages.text import clean

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_LONGEST_CACHED_CHARS = 200


class RecordedSpan(NonRecordingSpan):
    """A span that keeps its attributes, links and status. It keeps no events."""

    def __init__(
        self,
        context: SpanContext,
        parent: SpanContext,
        name: str,
        kind: SpanKind,
        *,
        began_ns: int,
        on_end: Callable[["RecordedSpan"], None],
    ) -> None:
        super().__init__(context)
        self._parent, self._name, self._kind = parent, name, kind
        self._began_ns, self._ended_ns = began_ns, 0
        self._on_end = on_end
        self._attributes: dict[str, Any] = {}
        self._links: list[SpanContext] = []
        self._error: str | None = None

    def is_recording(self) -> bool:
        return not self._ended_ns

    def set_attribute(self, key: str, value: Any) -> None:
        if not self._ended_ns:
            self._attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        if not self._ended_ns:
            self._attributes.update(attributes)

    def add_link(self, context: SpanContext, attributes: object = None) -> None:
        self._links.append(context)

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if (status.status_code if isinstance(status, Status) else status) is StatusCode.ERROR:
            self._error = description or ""

    def end(self, end_time: int | None = None) -> None:
        if not self._ended_ns:
            self._ended_ns = end_time or time.time_ns()
            self._on_end(self)

    def add_to(self, scope: otlp.ScopeSpans) -> None:
        own, parent_id = self.get_span_context(), self._parent.span_id
        span = scope.spans.add(
            trace_id=own.trace_id.to_bytes(16),
            span_id=own.span_id.to_bytes(8),
            parent_span_id=parent_id.to_bytes(8) if parent_id else b"",
            name=self._name,
            kind=self._kind.value + 1,  # OTLP has the same order, after a value for "unspecified".
            start_time_unix_nano=self._began_ns,
            end_time_unix_nano=self._ended_ns,
            attributes=encode_attributes(self._attributes),
        )
        for link in self._links:
            span.links.add(trace_id=link.trace_id.to_bytes(16), span_id=link.span_id.to_bytes(8))
        if self._error is not None:
            span.status.code, span.status.message = otlp.Status.STATUS_CODE_ERROR, self._error


@attrs.frozen
class Recorder:
    """Starts spans as an OpenTelemetry tracer does, and passes on each sampled one that ends."""

    _sampler: Sampler
    _on_end: Callable[[RecordedSpan], None]

    def start_span(
        self,
        name: str,
        context: Context | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
        attributes: Mapping[str, Any] | None = None,
        *,
        start_time: int | None = None,
    ) -> Span:
        parent, random = get_current_span(context), os.urandom(24)
        parent_ids = parent.get_span_context()
        trace_id = parent_ids.trace_id or int.from_bytes(random[:16])
        span_id = int.from_bytes(random[16:])
        is_sampled = (
            isinstance(parent, RecordedSpan)
            or self._sampler.should_sample(context, trace_id, name, kind).decision
            is Decision.RECORD_AND_SAMPLE
        )
        if not is_sampled:
            return NonRecordingSpan(SpanContext(trace_id, span_id, is_remote=False))
        ids = SpanContext(trace_id, span_id, is_remote=False, trace_flags=_SAMPLED)
        began_ns = start_time or time.time_ns()
        span = RecordedSpan(ids, parent_ids, name, kind, began_ns=began_ns, on_end=self._on_end)
        span.set_attributes(attributes or {})
        return span


def encode_attributes(attributes: Mapping[str, Any]) -> list[KeyValue]:
    return [
        _cached_attribute(key, value)
        if type(value) is int or (type(value) is str and len(value) <= _LONGEST_CACHED_CHARS)
        else _attribute(key, value)
        for key, value in attributes.items()
    ]


def _attribute(key: str, value: object) -> KeyValue:
    return KeyValue(key=key, value=_value(value))


_cached_attribute = lru_cache(maxsize=4_096)(_attribute)


def _value(value: object) -> AnyValue:
    """A tool may set anything on the span of its call."""
    if isinstance(value, bool):
        return AnyValue(bool_value=value)
    if isinstance(value, int) and value.bit_length() < 64:
        return AnyValue(int_value=value)
    if isinstance(value, float):
        return AnyValue(double_value=value)
    if isinstance(value, list | tuple):
        return AnyValue(array_value=ArrayValue(values=[_value(each) for each in value]))
    return AnyValue(string_value=clean(str(value)))
