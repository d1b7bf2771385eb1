import trio

from tarry.actors.ports import PostError


def raise_alert(host, kind="kind", agent="a", reason="It broke."):
    host.wiring.alerts.alert(kind, reason, agent=agent, data={"n": 1})


def fail_posts(rig, count):
    post, failures = rig.machine.poster.post, iter(range(count))

    class Flaky:
        posts = rig.machine.posts
        aclose = rig.machine.poster.aclose

        async def post(self, *arguments):
            if next(failures, None) is not None:
                raise PostError("HTTP 503", 503)
            await post(*arguments)

    rig.machine.poster = Flaky()


async def test_an_alert_reaches_all_three_sinks(rig, autojump_clock):
    async with rig.open(alert_webhook="http://ops") as host:
        with host.events("ops:alert") as events:
            raise_alert(host)
            assert (await anext(aiter(events))).data.kind == "kind"
        await trio.sleep(1)
        [line] = rig.logged_alerts()
        assert line.pop("at").startswith("2027-")
        assert line == {"agent": "a", "kind": "kind", "reason": "It broke.", "data": {"n": 1}}
        assert [post.url for post in rig.machine.posts] == ["http://ops"]


async def test_a_log_that_fails_stops_neither_the_webhook_nor_later_lines(rig, autojump_clock):
    async with rig.open(alert_webhook="http://ops") as host:
        rig.machine.broken["write failures.log"] = "fail"
        raise_alert(host, "first")
        await trio.sleep(1)
        rig.mend()
        raise_alert(host, "second")
        await trio.sleep(1)
        assert len(rig.machine.posts) == 2
        assert [line["kind"] for line in rig.logged_alerts()] == ["second"]
        assert not any(actor.restarts for actor in host.status().actors)


async def test_the_webhook_gets_one_alert_of_a_kind_and_agent_in_15_minutes(rig, autojump_clock):
    async with rig.open(alert_webhook="http://ops") as host:
        for kind, agent in [("x", "a"), ("x", "a"), ("y", "a"), ("x", "b")]:
            raise_alert(host, kind, agent)
        await trio.sleep(899)
        raise_alert(host, "x")
        await trio.sleep(2)
        assert len(rig.machine.posts) == 3
        raise_alert(host, "x")
        await trio.sleep(1)
        assert (len(rig.machine.posts), len(rig.logged_alerts())) == (4, 6)


async def test_a_failed_post_is_retried_while_the_log_goes_on(rig, autojump_clock):
    fail_posts(rig, 3)
    async with rig.open(alert_webhook="http://ops") as host:
        raise_alert(host)
        await trio.sleep(1)
        assert (len(rig.machine.posts), len(rig.logged_alerts())) == (0, 1)
        await trio.sleep(30)
        assert len(rig.machine.posts) == 1


async def test_a_post_that_never_succeeded_does_not_use_up_the_cooldown(rig, autojump_clock):
    fail_posts(rig, 12)
    async with rig.open(alert_webhook="http://ops") as host:
        raise_alert(host)
        await trio.sleep(700)
        raise_alert(host)
        await trio.sleep(1)
        assert len(rig.machine.posts) == 1


async def test_the_body_suits_slack_and_discord_and_pings_nobody(rig, autojump_clock):
    async with rig.open(alert_webhook="http://ops") as host:
        raise_alert(host, reason="<!channel> @everyone " + "x" * 5_000 + " The advice.")
        await trio.sleep(1)
        body = rig.machine.posts[0].body
        assert "<!channel>" not in body["text"] and body["allowed_mentions"] == {"parse": []}
        assert len(body["content"]) <= 2_000 and body["content"].endswith("The advice.")


async def test_one_fault_at_many_addresses_is_grouped_and_hides_no_other(rig, autojump_clock):
    async with rig.open(alert_webhook="http://ops") as host:
        raise_alert(host, "other")
        for number in range(500):
            raise_alert(host, agent=f"a:{number}")
        await trio.sleep(901)
        _, _, summary = rig.machine.posts
        assert summary.body["data"]["grouped"]["count"] == 499
        assert len(rig.logged_alerts()) == 22
        assert rig.logged_alerts()[-1]["data"]["grouped"]["count"] == 480
        assert host.status().alerts[0].kind == "other"
