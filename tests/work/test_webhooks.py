import base64
import hmac
import json
from urllib.parse import urlencode

import pytest
import trio

import tarry
from tarry.testing import ScriptedModel, call, open_test_host
from tarry.webhooks.schemes import UnauthorizedError
from tests.work.helpers import CHAT, alerts, config, crashing, github_headers, texts, writes

JSON, FORM = "application/json", "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data; boundary=x"
PART = '--x\r\nContent-Disposition: form-data; name="note"\r\n\r\ncafé\r\n'.encode()
KEY = b"0123456789abcdef"


def hook(scheme="bearer", secret="s3cret", **options):
    return tarry.WebhookConfig(agent="oncall", scheme=scheme, secret=secret, **options)


def open_hook(store, **options):
    return open_test_host(config(webhooks={"in": hook(**options)}), store)


async def deliver(host, body, route="in", kind=JSON, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    headers |= {"Authorization": "Bearer s3cret", "Content-Type": kind}
    return await host.features.webhooks[route].receive(headers, data)


def standard_headers(body, sent, key=KEY):
    signature = hmac.digest(key, b"msg_1.%d.%s" % (sent, body), "sha256")
    return {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(int(sent)),
        "webhook-signature": f"v1,b2xk v1a,x v1,{base64.b64encode(signature).decode()}",
    }


async def test_github_is_checked_by_its_signature(store, autojump_clock):
    body = b'{"action": "opened"}'
    right = github_headers("s3cret", body, "d1", "issues")
    async with open_hook(store, scheme="github") as host:
        receive = host.features.webhooks["in"].receive
        for wrong in ({}, github_headers("other", body), {"X-Hub-Signature-256": "sha256=é"}):
            with pytest.raises(UnauthorizedError):
                await receive(wrong, body)
        with pytest.raises(UnauthorizedError):
            await receive(right, body + b" ")
        assert await writes(host) == []
        await receive(right, body)
        await trio.sleep(1)
        (entry,) = await writes(host)
    assert (entry.write_id, entry.text) == ("webhook:in:d1", body.decode())
    assert (entry.message.source, entry.message.sender) == ("webhook:in", "in (issues)")


async def test_standard_webhooks_are_checked_by_signature_and_age(store, autojump_clock):
    secret, now = f"whsec_{base64.b64encode(KEY).decode()}", store.now()
    async with open_hook(store, scheme="standard", secret=secret) as host:
        receive = host.features.webhooks["in"].receive
        for wrong in (
            standard_headers(b"{}", now, b"other"),
            standard_headers(b"{}", now - 301),
            standard_headers(b"{}", now + 301),
            standard_headers(b"{}", now) | {"webhook-id": "msg_2"},
            standard_headers(b"{}", now) | {"webhook-timestamp": "nan"},
        ):
            with pytest.raises(UnauthorizedError):
                await receive(wrong, b"{}")
        assert not (await receive(standard_headers(b"{}", now - 200), b"{}")).duplicate
        assert (await receive(standard_headers(b"{}", now), b"{}")).duplicate


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer s3cre", "Basic s3cret", "Bearer é€"])
async def test_a_wrong_bearer_token_is_refused(store, autojump_clock, header):
    async with open_hook(store) as host:
        with pytest.raises(UnauthorizedError):
            await host.features.webhooks["in"].receive({"Authorization": header}, b"{}")


async def test_a_delivery_id_counts_once_for_each_route_across_restarts(store, autojump_clock):
    settings = config(webhooks={"a": hook(), "b": hook()})
    async with crashing(settings, store) as host:
        for route in "ab":
            assert not (await deliver(host, {"n": 1}, route, Idempotency_Key="d1")).duplicate
    async with open_test_host(settings, store) as host:
        assert (await deliver(host, {"n": 1}, "a", Idempotency_Key="d1")).duplicate
        assert not (await deliver(host, {"n": 1}, "a", Idempotency_Key="d2" * 999)).duplicate
        await trio.sleep(1)
        assert len(await writes(host)) == 3


async def test_without_an_id_each_delivery_is_a_new_write(store, autojump_clock):
    bodies = [{"door": state} for state in ("open", "shut", "open", "open")]
    async with open_hook(store) as host:
        assert not any([(await deliver(host, body)).duplicate for body in bodies])
        await trio.sleep(1)
        assert [json.loads(entry.text) for entry in await writes(host)] == bodies


@pytest.mark.parametrize("key", ["delivery_id", "coalesce_key"])
@pytest.mark.parametrize("empty", [None, "", " "])
@pytest.mark.parametrize(("prefix", "raised"), [("", []), ("order-", ["webhook-template"])])
async def test_an_empty_field_does_not_make_two_deliveries_one(
    store, autojump_clock, key, empty, prefix, raised
):
    async with open_hook(store, **{key: prefix + "{{ body.id }}"}) as host:
        await host.quiesce()
        for number in (1, 2):
            await deliver(host, {"id": empty, "n": number})
        await host.resume()
        await trio.sleep(1)
        assert (len(await writes(host)), alerts(host)) == (2, raised)


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (JSON, '{"note": "café"}'.encode()),
        ("Application/JSON; charset=utf-8", b'\xef\xbb\xbf{"note": "caf\\u00e9"}\r\n'),
        (FORM, '{"note": "café"}'.encode()),
        ("text/plain", '{"note": "café"}'.encode()),
        (FORM, b"note=caf%C3%A9"),
        (FORM, urlencode({"payload": '{"note": "café"}'}).encode()),
        (MULTIPART, PART + b"--x--\r\n"),
    ],
)
async def test_json_and_forms_read_alike(store, autojump_clock, kind, data):
    async with open_hook(store, address="{{ body.note }}") as host:
        await deliver(host, data, kind=kind)
        await trio.sleep(1)
        (entry,) = await writes(host, "oncall:café")
    assert json.loads(entry.text) == {"note": "café"}


@pytest.mark.parametrize(
    ("kind", "data", "cause"),
    [
        (JSON, b'{"a": ', "malformed JSON"),
        (JSON, b" \n", "empty"),
        (JSON, b'"caf\xe9"', "UTF-8"),
        (FORM, b"a=caf%E9", "UTF-8"),
        (JSON, b"[" * 900, "malformed JSON|nested"),
        (MULTIPART, PART, "cut short"),
        (JSON, b'"%s"' % (b"x" * 1_000), "limit of 1000 bytes"),
    ],
)
async def test_a_bad_body_is_refused_by_its_cause(store, autojump_clock, kind, data, cause):
    async with open_hook(store, max_body_bytes=1_000) as host:
        with pytest.raises(tarry.InvalidInputError, match=cause):
            await deliver(host, data, kind=kind)


async def test_templates_filter_route_coalesce_and_shape(store, autojump_clock):
    options = {
        "filter": "body.action != 'labeled' and not body.draft",
        "address": "pr-{{ body.number }}",
        "coalesce_key": "state",
        "text": "{{ body.action }}: {{ body.items }} {{ body.why }}"
        "{{ headers.authorization | default('.') }}",
    }
    async with open_hook(store, **options) as host:
        await host.quiesce()
        rest = {"number": 7, "items": ["<{{ 7 * 7 }}>"], "why": None}
        assert await deliver(host, {"action": "labeled", **rest}) is None
        for action in ("opened", "closed"):
            await deliver(host, {"action": action, **rest})
        await host.resume()
        await trio.sleep(1)
        assert [e.text for e in await writes(host, "oncall:pr-7")] == [
            'closed: ["<{{ 7 * 7 }}>"] .'
        ]


@pytest.mark.parametrize(
    "options",
    [
        {"text": "{{ body.missing }}"},
        {"text": "{{ body.values }}"},
        {"text": "{{ body.n / 0 }}", "coalesce_key": "same"},
        {"text": "{{ body.__class__.__mro__ }}"},
        {"coalesce_key": "{{ body.missing }}"},
        {"delivery_id": "{{ body.missing }}"},
    ],
)
async def test_a_shaping_template_that_fails_loses_nothing_and_alerts_once(
    store, autojump_clock, options
):
    bodies = [{"n": n} for n in (1, 2)]
    async with open_hook(store, **options) as host:
        await host.quiesce()
        for body in bodies:
            await deliver(host, body)
        await host.resume()
        await trio.sleep(1)
        assert [json.loads(entry.text) for entry in await writes(host)] == bodies
        assert alerts(host) == ["webhook-template"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"secret": " "}, "secret must not be empty"),
        ({"scheme": "standard", "secret": "whsec_not base64!"}, "base64"),
        ({"text": "{{ body.a"}, r"webhooks.in.text, line 1"),
        ({"text": "{{ body | nosuch }}"}, "nosuch"),
        ({"filter": "payload.a"}, "uses 'payload'"),
    ],
)
async def test_a_bad_route_refuses_the_boot(store, autojump_clock, options, cause):
    with pytest.raises(tarry.ConfigError, match=cause):
        async with open_hook(store, **options):
            pass


async def test_a_turn_cut_between_two_tools_is_finished_and_answered(store, autojump_clock):
    ran = []

    async def step(name: str) -> str:
        ran.append(name)
        return name

    def settings(*script):
        model = ScriptedModel(*script, seconds=10)
        return config(model, tools=[step], reply_url=CHAT, webhooks={"in": hook()})

    async with crashing(settings(call("step", name="one")), store) as host:
        receipt = await deliver(host, {"task": "both"})
        await trio.sleep(15)
    async with open_test_host(settings(call("step", name="two"), "Both done."), store):
        await trio.sleep(30)
    assert (ran, texts(store)) == (["one", "two"], ["Both done."])
    assert store.posts[0].body["inReplyTo"] == [receipt.id]
