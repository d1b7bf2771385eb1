"""Whether a host traces, and where its spans go. This module imports no OpenTelemetry."""

import logging
import sys
from collections.abc import Mapping

import attrs

from tarry.actors.reader import Reader
from tarry.actors.service import Service
from tarry.actors.tracer import Tracer
from tarry.messages.secrets import Secrets

logger = logging.getLogger("tarry.tracing")

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_CAPTURE_IN_SPANS = ("true", "span_only", "span_and_event")


@attrs.frozen
class Tracing:
    """A host's tracer, if it has one, and the service that exports for it, if it needs one."""

    tracer: Tracer | None = None
    services: tuple[Service, ...] = ()


def set_up_tracing(environment: Mapping[str, str], reader: Reader, secrets: Secrets) -> Tracing:
    """Use the program's own provider, or else the collector that the variables name.

    The variables may have been set for another program, so no fault in them stops a host.
    """

    def setting(name: str) -> str:
        return environment.get(name, "").strip().lower()

    if setting("OTEL_SDK_DISABLED") == "true":
        return Tracing()
    services: tuple[Service, ...] = ()
    recorder = None
    if not _program_has_provider():
        variable = next(filter(setting, _ENDPOINTS), None)
        exporters = (setting("OTEL_TRACES_EXPORTER") or "otlp").replace(" ", "").split(",")
        if variable is None or "otlp" not in exporters:
            return Tracing()
        protocol = setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        if (protocol or setting("OTEL_EXPORTER_OTLP_PROTOCOL")) == "grpc":
            return _off(
                "the OTLP protocol is set to grpc, and Tarry sends only http/protobuf. Set that "
                "protocol, and the endpoint to the collector's HTTP port, which is usually 4318"
            )
        try:
            from tarry.tracing.export import Export

            export = Export(environment)
        except ImportError:
            return _off(f"{variable} is set, but the extra is missing. Install tarry[otel]")
        except Exception as error:
            return _off(f"an OTEL_ variable cannot be used: {secrets.mask(str(error))}")
        recorder, services = export.recorder, (Service("tracing", export.run),)

    from tarry.tracing.content import Content
    from tarry.tracing.tracer import OpenTelemetryTracer

    content = Content(reader, secrets) if setting(_CAPTURE) in _CAPTURE_IN_SPANS else None
    return Tracing(OpenTelemetryTracer(recorder, content), services)


def _program_has_provider() -> bool:
    """A program that has set a provider has imported OpenTelemetry to do so."""
    if (trace := sys.modules.get("opentelemetry.trace")) is None:
        return False
    placeholders = trace.ProxyTracerProvider, trace.NoOpTracerProvider
    return not isinstance(trace.get_tracer_provider(), placeholders)


def _off(why: str) -> Tracing:
    logger.warning("No traces are sent, because %s.", why)
    return Tracing()
