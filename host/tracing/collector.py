"""The collector that the standard variables name, and one post to it by OTLP over HTTP."""

import gzip
import re
import ssl
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPSHandler, OpenerDirector, Request, build_opener

import attrs

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def _parse_headers(setting: str) -> dict[str, str]:
    """OpenTelemetry's own parser logs a header that it cannot read, with the key in it."""
    headers = {}
    for pair in filter(str.strip, setting.split(",")):
        name, equals, value = (unquote(part).strip() for part in pair.partition("="))
        if not (equals and _HEADER_NAME.fullmatch(name)):
            raise ValueError("the OTLP headers must be name=value pairs, with commas between them")
        headers[name.lower()] = value
    return headers


@attrs.frozen(repr=False)
class Collector:
    """Where spans are posted. Its URL and headers may hold secrets."""

    url: str
    headers: Mapping[str, str]
    timeout_seconds: float
    is_compressed: bool
    _opener: OpenerDirector

    @classmethod
    def named_by(cls, environment: Mapping[str, str]) -> "Collector":
        """Raises `ValueError` or `OSError` for a variable that cannot be used."""

        def setting(name: str) -> str:
            for_traces = environment.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}", "").strip()
            return for_traces or environment.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()

        url = setting("ENDPOINT")
        if not environment.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "").strip():
            url = url.rstrip("/") + "/v1/traces"
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise ValueError("the OTLP endpoint must begin with http:// or https://")
        opener = build_opener()
        if parts.scheme == "https":
            tls = ssl.create_default_context(cafile=setting("CERTIFICATE") or None)
            if certificate := setting("CLIENT_CERTIFICATE"):
                tls.load_cert_chain(certificate, setting("CLIENT_KEY") or None)
            opener = build_opener(HTTPSHandler(context=tls))
        headers = _parse_headers(setting("HEADERS"))
        if parts.username is not None:  # urllib would look the password up as part of the host.
            login = unquote(f"{parts.username}:{parts.password or ''}")
            headers.setdefault("authorization", f"Basic {b64encode(login.encode()).decode()}")
            url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        seconds = float(setting("TIMEOUT") or 10)
        return cls(url, headers, seconds, setting("COMPRESSION").lower() == "gzip", opener)

    def post(self, body: bytes) -> None:
        """Blocks until the collector has answered. Raises an error unless it took the spans."""
        headers = {**self.headers, "content-type": "application/x-protobuf"}
        if self.is_compressed:
            body, headers["content-encoding"] = gzip.compress(body, 1), "gzip"
        request = Request(self.url, body)
        for name, value in headers.items():
            request.add_unredirected_header(name, value)  # No key goes to another server.
        self._opener.open(request, timeout=self.timeout_seconds).close()
