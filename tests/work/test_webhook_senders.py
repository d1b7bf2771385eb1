"""Deliveries as Svix, GitLab and Stripe send them, and compressed ones."""

import base64
import gzip
import hmac
import zlib

import pytest
import trio

import tarry
from tarry.messages.errors import TooLargeError
from tarry.webhooks.schemes import UnauthorizedError
from tests.work.helpers import github_headers, writes
from tests.work.test_webhooks import KEY, deliver, open_hook, standard_headers

EVENT = b'{"id": "evt_1", "type": "invoice.paid"}'
PACKED = gzip.compress(EVENT, mtime=0)


def svix_headers(body, sent, key=KEY):
    headers = standard_headers(body, sent, key)
    return {name.replace("webhook", "Svix"): value for name, value in headers.items()}


def stripe_headers(body, sent, *secrets):
    signed = b"%d.%s" % (sent, body)
    fields = [f"v1={hmac.digest(secret, signed, 'sha256').hex()}" for secret in secrets]
    return {"Stripe-Signature": ",".join([f"t={int(sent)}", *fields, "v0=00"])}


async def refuses_all(receive, body, *all_headers):
    for headers in all_headers:
        with pytest.raises(UnauthorizedError):
            await receive(headers, body)


async def test_svix_is_the_standard_scheme_under_other_names(store, autojump_clock):
    secret, now = f"whsec_{base64.b64encode(KEY).decode()}", store.now()
    text = "{{ headers['svix-signature'] | default('hidden') }}"
    async with open_hook(store, scheme="standard", secret=secret, text=text) as host:
        receive = host.features.webhooks["in"].receive
        await refuses_all(
            receive,
            EVENT,
            svix_headers(EVENT, now, b"other"),
            svix_headers(EVENT, now - 301),
            svix_headers(EVENT, now) | {"Svix-id": "msg_2"},
            svix_headers(EVENT, now) | {"webhook-id": "unsigned"},
        )
        assert not (await receive(svix_headers(EVENT, now - 200), EVENT)).duplicate
        assert (await receive(svix_headers(EVENT, now), EVENT)).duplicate
        await trio.sleep(1)
        assert [(e.write_id, e.text) for e in await writes(host)] == [
            ("webhook:in:msg_1", "hidden")
        ]


async def test_gitlab_is_checked_by_its_token_and_repeats_by_its_key(store, autojump_clock):
    text = "{{ event }}, {{ headers['x-gitlab-token'] | default('hidden') }}"
    right = {"X-Gitlab-Token": "s3cret", "X-Gitlab-Event": "Push Hook", "X-Gitlab-Event-UUID": "u"}
    async with open_hook(store, scheme="gitlab", text=text) as host:
        receive = host.features.webhooks["in"].receive
        await refuses_all(receive, EVENT, {}, {"X-Gitlab-Token": "s3cre"}, {"X-Gitlab-Token": "€"})
        keys = [{"Idempotency-Key": "k"}, {"Idempotency-Key": "k"}, {}, {}]
        repeats = [(await receive(right | key, EVENT)).duplicate for key in keys]
        assert repeats == [False, True, False, False]
        await trio.sleep(1)
        assert [entry.text for entry in await writes(host)] == ["Push Hook, hidden"] * 3


async def test_stripe_is_checked_by_any_signature_and_repeats_by_its_event(store, autojump_clock):
    key, now = b"whsec_abcd", store.now()
    right = stripe_headers(EVENT, now, key)["Stripe-Signature"]
    text = "{{ event }}, {{ headers['stripe-signature'] | default('hidden') }}"
    async with open_hook(store, scheme="stripe", secret=key.decode(), text=text) as host:
        receive = host.features.webhooks["in"].receive
        await refuses_all(
            receive,
            EVENT,
            {},
            stripe_headers(EVENT, now, b"other"),
            stripe_headers(b"{}", now, key),
            stripe_headers(EVENT, now - 301, key),
            stripe_headers(EVENT, now + 301, key),
            *({"Stripe-Signature": bad} for bad in ("t", "t=,v1", right.replace("v1", "v0"))),
        )
        assert not (await receive(stripe_headers(EVENT, now - 200, b"old", key), EVENT)).duplicate
        assert (await receive(stripe_headers(EVENT, now, key, b"new"), EVENT)).duplicate
        await trio.sleep(1)
        (entry,) = await writes(host)
        assert (entry.write_id, entry.text) == ("webhook:in:evt_1", "invoice.paid, hidden")
        for body in (b"[]", b'{"id": 7, "type": null}'):
            assert not (await receive(stripe_headers(body, now, key), body)).duplicate


@pytest.mark.parametrize("signed", [EVENT, PACKED])
async def test_a_gzip_body_may_be_signed_packed_or_unpacked(store, autojump_clock, signed):
    packing = {"Content-Encoding": "gzip"}
    async with open_hook(store, scheme="github") as host:
        receive = host.features.webhooks["in"].receive
        await refuses_all(receive, PACKED, github_headers("other", signed) | packing)
        await refuses_all(receive, gzip.compress(b"{}"), github_headers("s3cret", signed) | packing)
        await receive(github_headers("s3cret", signed) | packing, PACKED)
        await trio.sleep(1)
        assert [entry.text for entry in await writes(host)] == [EVENT.decode()]


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        ("", PACKED),
        ("gzip", gzip.compress(EVENT[:9], mtime=0) + gzip.compress(EVENT[9:], mtime=0)),
        ("gzip", EVENT),
        ("UTF-8", EVENT),
    ],
    ids=["unmarked", "two members", "unpacked on the way", "a character set"],
)
async def test_the_bytes_say_whether_a_body_is_gzip(store, autojump_clock, encoding, data):
    async with open_hook(store) as host:
        await deliver(host, data, Content_Encoding=encoding)
        await trio.sleep(1)
        assert [entry.text for entry in await writes(host)] == [EVENT.decode()]


@pytest.mark.parametrize(
    ("encoding", "data", "cause"),
    [
        ("gzip", PACKED[:-3], "gzip body is cut short"),
        ("gzip", PACKED[:-8] + bytes(8), "gzip body is broken"),
        ("gzip", PACKED + b"more", "gzip body is broken"),
        ("gzip", gzip.compress(b"") * 17, "more than 16 members"),
        ("gzip", gzip.compress(b"{"), "^malformed JSON"),
        ("gzip", b"\xff\xff", "marked as gzip but is not"),
        ("deflate", zlib.compress(EVENT), "'deflate' is not supported"),
    ],
    ids=["cut", "checksum", "trailer", "members", "content", "not gzip", "deflate"],
)
async def test_a_bad_encoding_is_refused_by_its_cause(store, autojump_clock, encoding, data, cause):
    async with open_hook(store) as host:
        with pytest.raises(tarry.InvalidInputError, match=cause):
            await deliver(host, data, Content_Encoding=encoding)


async def test_the_limit_bounds_the_unpacked_size_after_the_token(store, autojump_clock):
    full = gzip.compress(b"x" * 1_000)
    async with open_hook(store, max_body_bytes=1_000) as host:
        assert (await deliver(host, full, kind="text/plain")).durable
        for large in (gzip.compress(b"x" * 500_000), full + gzip.compress(b"x")):
            await refuses_all(host.features.webhooks["in"].receive, large, {})
            with pytest.raises(TooLargeError, match=r"unpacked body .* 1000 bytes"):
                await deliver(host, large)


async def test_an_unrouted_gzip_delivery_is_kept_unpacked(store, autojump_clock):
    async with open_hook(store, address="{{ body.missing }}") as host:
        kept = await deliver(host, PACKED, Content_Encoding="gzip")
    async with open_hook(store) as host:
        assert (await host.features.webhooks["in"].redeliver(kept.id)).outcome == "delivered"
        await trio.sleep(1)
        assert [entry.text for entry in await writes(host)] == [EVENT.decode()]
