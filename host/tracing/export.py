"""Sending spans to a collector in batches, from a thread, so that a dead one delays no turn."""

import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from urllib.error import HTTPError

import trio
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider

from tarry.tracing.collector import Collector
from tarry.tracing.spans import RecordedSpan, Recorder, encode_attributes

logger = logging.getLogger("tarry.tracing")

LAST_EXPORT_SECONDS = 0.5


def _count(environment: Mapping[str, str], name: str, default: int) -> int:
    text = environment.get(name, "").strip() or str(default)
    if not text.isdecimal() or not int(text):
        raise ValueError(f"{name} must be a whole number above 0")
    return int(text)


class Export:
    """Owns the spans that wait and, while `run` runs, the thread that posts them.

    A batch that the collector does not take is dropped. So are the oldest spans of a full queue.
    """

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.collector = Collector.named_by(environment)
        self._delay_seconds = _count(environment, "OTEL_BSP_SCHEDULE_DELAY", 5_000) / 1_000
        self._batch_size = _count(environment, "OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512)
        most_waiting = _count(environment, "OTEL_BSP_MAX_QUEUE_SIZE", 2_048)
        self._waiting: deque[RecordedSpan] = deque(maxlen=most_waiting)
        resource = dict(Resource.create().attributes)
        if str(resource[SERVICE_NAME]).startswith("unknown_service"):
            resource[SERVICE_NAME] = "tarry"
        self._resource = encode_attributes(resource)
        # The SDK's provider is made only to read the variables that choose a sampler.
        self.recorder = Recorder(TracerProvider(shutdown_on_exit=False).sampler, self._add)
        self._is_due = threading.Event()
        self._is_stopping = False
        self._has_failed = False  # This is the outcome of the latest post that has ended.
        self._posting_since: float | None = None

    async def run(self) -> None:
        """When it is cancelled, a collector that is not failing or stuck gets a moment more."""
        thread = threading.Thread(target=self._keep_posting, name="tarry-tracing", daemon=True)
        thread.start()
        try:
            await trio.sleep_forever()
        finally:
            since = self._posting_since
            seconds = LAST_EXPORT_SECONDS - (time.monotonic() - since if since else 0.0)
            self._is_stopping = True
            self._is_due.set()
            if seconds > 0 and not self._has_failed:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(thread.join, seconds)

    def _add(self, span: RecordedSpan) -> None:
        self._waiting.append(span)
        if len(self._waiting) == self._batch_size:
            self._is_due.set()

    def _keep_posting(self) -> None:
        is_last = False
        while not is_last:
            self._is_due.wait(self._delay_seconds)
            self._is_due.clear()
            is_last = self._is_stopping
            if self._waiting:
                self._post_batch()
            while len(self._waiting) >= (1 if is_last else self._batch_size):
                self._post_batch()

    def _post_batch(self) -> None:
        batch = [self._waiting.popleft() for _ in range(min(len(self._waiting), self._batch_size))]
        self._posting_since = time.monotonic()
        try:
            self.collector.post(self._encode(batch))
        except Exception as error:
            why = type(error).__name__  # The message may quote a header.
            if isinstance(error, HTTPError):
                why = f"status {error.code}"
                error.close()
            elif isinstance(error, OSError):
                why = str(error)
            if not self._has_failed:
                logger.warning("Spans are dropped until the collector takes them again: %s", why)
            self._has_failed = True
        else:
            if self._has_failed:
                logger.info("The collector takes spans again")
            self._has_failed = False
        self._posting_since = None

    def _encode(self, batch: list[RecordedSpan]) -> bytes:
        data = TracesData()  # OTLP gives this the same fields as its request to export.
        resource = data.resource_spans.add()
        resource.resource.attributes.extend(self._resource)
        scope = resource.scope_spans.add()
        scope.scope.name = "tarry"
        for span in batch:
            span.add_to(scope)
        encoded: bytes = data.SerializeToString()
        return encoded
