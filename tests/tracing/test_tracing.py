"""Traces as a collector on loopback gets them."""

import json
import logging
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import trio
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import tarry
from tarry.actors.ports import ModelError
from tarry.messages.history import Usage
from tarry.testing import MemoryStore, ScriptedModel, call, open_test_host
from tarry.tracing import export, traceparent
from tarry.tracing.collector import Collector
from tests.processes import HostProcess, wait_until

TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SECRET = "sk-0123456789abcdefghij"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.headers[self.path] = self.headers
        if self.path == "/v1/traces":
            self.server.bytes += body
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.spans += resource.scope_spans[0].spans
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def _no_other_collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def collector(monkeypatch):
    monkeypatch.setattr(export, "LAST_EXPORT_SECONDS", 30)  # The machine may be busy.
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.spans, server.bytes, server.headers = [], b"", {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.url)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def named(collector, name):
    return [span for span in collector.spans if span.name == name]


def attributes(span):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in span.attributes}


def sent_in(number, flags="01"):
    span = traceparent.parse(f"00-{number:032x}-{number:016x}-{flags}")
    return trace.use_span(trace.NonRecordingSpan(span))


async def look_up(order: str) -> str:
    """Find an order."""
    raise ValueError(f"private: no {order}")


def config(*script, **agents):
    agent = tarry.AgentConfig(model=ScriptedModel(*script), tools=[look_up])
    return tarry.Config(agents={"a": agent, **agents})


def test_one_trace_runs_from_a_webhook_to_the_reply(tmp_path, collector):
    toml = f"""[agents.oncall]\nmodel = "offline"\nreply_url = "{collector.url}/reply"
        [webhooks.ci]\nagent = "oncall"\nscheme = "bearer"\nsecret = "{SECRET}"
        delivery_id = "{{{{ body.id }}}}"\ntext = "{{{{ body.id }}}}"\n"""
    env = {"OTEL_BSP_SCHEDULE_DELAY": "10", "OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue"}
    with HostProcess(tmp_path, toml, env=env) as host:

        def deliver(parent):
            headers = {"authorization": f"Bearer {SECRET}", "traceparent": parent}
            body = {"id": "private", "large": "x" * 200_000}  # It is read on a thread.
            return host.request("POST", "/hooks/ci", body, headers=headers).body

        deliver(f"00-{TRACE}-{SPAN}-01")
        wait_until(lambda: named(collector, "deliver reply_url"))
        retry = deliver("00-malformed")
        assert retry["duplicate"]
        assert not retry.get("contentDiffers")
        wait_until(lambda: len(named(collector, "webhook ci")) == 2)
    first, second = named(collector, "webhook ci")
    [turn], [post] = named(collector, "invoke_agent oncall"), named(collector, "deliver reply_url")
    assert {span.trace_id.hex() for span in (first, turn, post)} == {TRACE}
    assert first.parent_span_id.hex() == SPAN
    assert (turn.parent_span_id, post.parent_span_id) == (first.span_id, turn.span_id)
    assert not second.parent_span_id
    assert collector.headers["/reply"]["traceparent"] == f"00-{TRACE}-{post.span_id.hex()}-01"
    assert collector.headers["/v1/traces"]["x-team"] == "blue"
    assert b"private" not in collector.bytes


@pytest.mark.trio
async def test_a_turn_after_a_restart_has_its_first_sender_as_parent_and_links_the_rest(collector):
    store = MemoryStore()
    async with open_test_host(config(), store) as host:
        await host.quiesce()
        for number in (1, 2):
            with sent_in(number):
                await host.send("a", "Hi", id=str(number))
    with sent_in(9):
        async with open_test_host(config(), store) as host:
            await host.resume()
            await host.wait_for_reply("a", "2")
    [turn] = named(collector, "invoke_agent a")
    assert int.from_bytes(turn.parent_span_id) == 1
    assert [int.from_bytes(link.span_id) for link in turn.links] == [2]


@pytest.mark.trio
@pytest.mark.parametrize("is_captured", [False, True])
async def test_text_is_sent_only_on_request_and_secrets_never(collector, monkeypatch, is_captured):
    monkeypatch.setenv("SOME_API_KEY", SECRET)
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", str(is_captured))
    script = call("look_up", order=SECRET), call("private_name"), "private answer"
    async with open_test_host(config(*script)) as host:
        await host.ask("a", f"private question {SECRET}")
    [turn], [tool] = named(collector, "invoke_agent a"), named(collector, "execute_tool look_up")
    assert tool.parent_span_id == turn.span_id
    assert attributes(tool)["error.type"] == "tool_error"
    assert SECRET.encode() not in collector.bytes
    assert (b"private" in collector.bytes) == is_captured
    if is_captured:
        [message] = json.loads(attributes(turn)["gen_ai.input.messages"])
        assert message["parts"][0]["content"] == "private question [hidden]"


@pytest.mark.trio
async def test_a_trace_that_is_not_sampled_gives_no_spans(collector):
    async with open_test_host(config(call("look_up", order="1"))) as host:
        with sent_in(1, flags="00"):
            await host.ask("a", "Hi")
    assert not collector.spans


@pytest.mark.trio
async def test_a_program_with_a_provider_gets_the_spans_of_agents_that_talk(monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    was_asked = trio.Event()
    sender = ScriptedModel(call("message_agent", agent="b", text="Hi"))
    agents = {
        "a": tarry.AgentConfig(model=sender, may_message=["b"]),
        "b": tarry.AgentConfig(model=ScriptedModel(lambda _: was_asked.set() or "Done.")),
    }
    async with open_test_host(tarry.Config(agents=agents)) as host:
        with provider.get_tracer("shop").start_as_current_span("checkout"):
            await host.ask("a", "Hi")
        await was_asked.wait()
    spans = {span.name: span for span in exporter.get_finished_spans()}
    chain = ["checkout", "invoke_agent a", "execute_tool message_agent", "invoke_agent b"]
    parents = [spans[name].parent.span_id for name in chain[1:]]
    assert parents == [spans[name].context.span_id for name in chain[:-1]]


@pytest.mark.trio
async def test_a_collector_that_never_answers_holds_up_no_turn_and_no_stop(monkeypatch):
    monkeypatch.setattr(export, "LAST_EXPORT_SECONDS", 0.01)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        async with open_test_host(config()) as host:
            assert [(await host.ask("a", "Hi")).text for _ in range(3)] == ["Done."] * 3


@pytest.mark.trio
@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({}, "Install tarry[otel]"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "only http/protobuf"),
        ({"OTEL_BSP_SCHEDULE_DELAY": "soon"}, "OTEL_BSP_SCHEDULE_DELAY must be"),
        ({"OTEL_EXPORTER_OTLP_HEADERS": "Authorization: private"}, "name=value"),
        ({"OTEL_SDK_DISABLED": "true"}, ""),
    ],
)
async def test_a_host_that_cannot_trace_still_runs(
    collector, monkeypatch, caplog, variables, warning
):
    if not variables:
        monkeypatch.setitem(sys.modules, "tarry.tracing.export", None)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with caplog.at_level(logging.WARNING):
        async with open_test_host(config()) as host:
            assert (await host.ask("a", "Hi")).text == "Done."
    assert warning in caplog.text
    assert "private" not in caplog.text
    assert not collector.spans


def test_a_password_in_the_endpoint_is_sent_as_basic_authentication(collector):
    url = collector.url.replace("//", "//ada:p%40ss@")
    named = Collector.named_by({"OTEL_EXPORTER_OTLP_ENDPOINT": url})
    assert named.url == f"{collector.url}/v1/traces"
    named.post(b"")
    assert collector.headers["/v1/traces"]["authorization"] == "Basic YWRhOnBAc3M="


@pytest.mark.parametrize(
    "value",
    ["", f"ff-{TRACE}-{SPAN}-01", f"00-{'0' * 32}-{SPAN}-01", f"00-{TRACE}-{SPAN}-01-more"],
)
def test_a_malformed_traceparent_is_ignored(value):
    assert traceparent.parse(value) is None


@pytest.mark.trio
async def test_model_calls_carry_their_tokens_and_errors(collector):
    answer = tarry.Message("assistant", (tarry.Text("Hi"),), usage=Usage(30, 4, 20))
    async with open_test_host(config(answer, ModelError("refused", "private words"))) as host:
        await host.ask("a", "Hi")
        await host.ask("a", "Hi")
    answered, refused = named(collector, "chat scripted")
    turn = named(collector, "invoke_agent a")[0]
    assert answered.parent_span_id == turn.span_id
    assert attributes(answered)["gen_ai.usage.cache_read.input_tokens"] == 20
    assert attributes(turn)["gen_ai.usage.input_tokens"] == 30
    assert attributes(refused)["error.type"] == "refused"
    assert b"private" not in collector.bytes


@pytest.mark.trio
async def test_the_turn_that_reads_a_decision_continues_the_trace(collector):
    model = ScriptedModel(call("look_up", order="1"))
    agent = tarry.AgentConfig(model=model, tools=[look_up], approve=["look_up"])
    async with open_test_host(tarry.Config(agents={"a": agent})) as host:
        await host.ask("a", "Hi")
        [approval] = await host.features.approvals.pending()
        await host.features.approvals.decide(approval.id, "approve")
        await host.wait_for_reply("a", f"approval:{approval.id}:approved")
    asking, _ = named(collector, "execute_tool look_up")
    assert named(collector, "invoke_agent a")[1].parent_span_id == asking.span_id
