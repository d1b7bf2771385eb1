"""The steps of RFC-006's conformance vectors, on a real host with its store in memory.

The vectors want no inference between steps, so the host is quiesced except during a turn.
"""

import json
from functools import partial

import attrs
import trio

import tarry
from tarry.actors.coalescer import render
from tarry.actors.ports import ModelError
from tarry.messages.codec import to_json, to_plain
from tarry.messages.config.server import CoalescingConfig, ServerConfig
from tarry.messages.config.wake import WakeRule
from tarry.messages.status import ModeRecord
from tarry.store.operation import Operation
from tarry.testing import MemoryStore, ScriptedModel, open_test_host
from tests.servers.fake import GRANT, SILENT, Error, text

BOUND_SECONDS = 0.6  # The longest wait of each debounce rule.
MAX_SUBJECTS = 8
TICK = 0.001
# The config that meets each requirement. The others hold by default.
PROFILES = {
    "conservative-recovery": {"across_restarts": False},
    "hard-subject-limit": {"max_subjects": MAX_SUBJECTS},
}


def debounce(tags, quiet_ms):
    seconds = {"quiet_seconds": quiet_ms / 1000, "longest_wait_seconds": BOUND_SECONDS}
    return WakeRule(wake="debounce", tags=tags, **seconds)


@attrs.frozen
class DropWakes(Operation):
    address: str

    @property
    def addresses(self):
        return (self.address,)

    def apply(self, tx):
        tx.address(self.address).pending.alarms.clear()
        tx.entries("UPDATE entries SET wake = NULL WHERE address = ?", (self.address,))


class World:
    def __init__(self, variant, new_server, nursery):
        self.setup = setup = variant["setup"]
        self.nursery = nursery
        self.new_server = new_server
        self.store = MemoryStore()
        self.servers = {name: self.make_server(name) for name in setup.get("servers", ["editor"])}
        self.agents = setup.get("agents", ["agent"])
        self.agent_wakes = {}
        self.coalescing = {
            "channel_scoped_push": setup.get("eventCoalescing", {}).get("channelScopedPush", True)
        }
        for flag in variant["requires"]:
            self.coalescing |= PROFILES.get(flag, {})
        self.plan = {"mode": "immediate", "text": "RENDERED"}
        self.requests, self.renders, self.held = [], [], []
        self.failures, self.fail_next = 0, False
        self.turn_ended = None

    # The server, the model and the host.

    def make_server(self, name):
        server = self.new_server()
        server.handlers["push/render"] = partial(self.on_render, name, server)
        return server

    def on_render(self, name, server, request):
        params = request["params"]
        record = {"server": name, "params": params}
        self.renders.append(record)
        plan = self.plan | self.plan.get("byKey", {}).get(params["key"], {})

        def after_inference(response):
            record["inferenceResponse"] = response
            server.reply(request, {"content": text(plan["text"])})

        match plan["mode"]:
            case "immediate":
                return {"content": text(plan["text"])}
            case "empty":
                return {"content": []}
            case "notice-summary":
                return {"content": text(f"DROPPED={params['dropped']}")}
            case "error":
                raise Error(-32000)
            case "held":
                self.held.append(partial(server.reply, request))
            case "inference-request":
                asked = {"featureSet": "doc", "messages": []}
                server.start_call("inference/request", asked, after_inference)
        return SILENT

    def on_request(self, agent, messages):
        plain = [to_plain(message) for message in messages]
        request = {"model": f"fixture-{agent}", "messages": plain, "at": trio.current_time()}
        self.requests.append(request)
        if not self.fail_next:
            return "Noted."
        self.fail_next = False
        self.failures += 1
        self.nursery.start_soon(self.host.cancel, agent)  # In place of a retry.
        return ModelError("transient", "injected")

    def config(self):
        wake = "always"
        if gate := self.setup.get("gate"):
            assert gate["default"] == "skip"
            rules = [(p["match"]["tagsAny"], p["behavior"]["debounce"]) for p in gate["policies"]]
            wake = [*[debounce(*rule) for rule in rules], WakeRule(wake="never")]
        audience = self.agents[:1] if "conversations" in self.setup else self.agents
        agents = {
            name: tarry.AgentConfig(
                model=ScriptedModel(default=partial(self.on_request, name)),
                servers=list(self.servers) if name in audience else [],
                context_tokens=8_000 if self.setup.get("compression") else 128_000,
                wake=self.agent_wakes.get(name, "always"),
            )
            for name in self.agents
        }
        coalescing = CoalescingConfig(**self.coalescing)
        servers = {
            name: ServerConfig(url=server.url, grant=GRANT, wake=wake, coalescing=coalescing)
            for name, server in self.servers.items()
        }
        return tarry.Config(agents=agents, servers=servers)

    async def run_host(self, task_status):
        self.life, self.stop, self.stopped = trio.CancelScope(), trio.Event(), trio.Event()
        with self.life:
            async with open_test_host(self.config(), self.store) as self.host:
                task_status.started()
                await self.stop.wait()
        self.stopped.set()

    async def boot(self):
        self.store.disk.write(self.store.folder.mode_record, 0, to_json(ModeRecord(True)))
        await self.nursery.start(self.run_host)
        await self.until(lambda: all(s["state"] == "ready" for s in self.host.status().servers))

    async def shut_down(self):
        self.stop.set()
        await self.stopped.wait()

    async def until(self, condition):
        with trio.fail_after(120):
            await trio.sleep(TICK)
            while not condition():
                await trio.sleep(50 * TICK)

    def session(self, name="editor"):
        return self.host.features.servers.mcpl[name].session

    def is_idle(self):
        wiring = self.host.wiring
        now = wiring.platform.now()
        owed = [each.wait_seconds(now) == 0 for each in wiring.disk.queues.values()]
        return not (wiring.gate.turns or any(owed) or self.session().renders_in_flight)

    def query(self, sql, *parameters):
        return self.store.backend.db.query(sql, parameters)

    def observe(self):
        sql = "SELECT id, body FROM entries WHERE address = ? AND place IN (0, 1) ORDER BY n"
        contexts = {
            agent: [json.loads(body) | {"id": name} for name, body in self.query(sql, agent)]
            for agent in self.agents
        }
        session = self.session()
        summarized = any(m["role"] == "summary" for each in contexts.values() for m in each)
        editor = {
            "connected": session.server.connection is not None,
            "policyEstablished": "pushEvents" in session.policy.capabilities,
            "binding": session.admission.identity.binding,
            "grant": sorted(session.policy.capabilities),
            "operatorPolicy": repr(session.server.config),
            "enabledFeatures": session.policy.update_params()["enabled"],
        }
        return {
            "requests": list(self.requests),
            "modelCalls": len(self.requests),
            "modelFailures": self.failures,
            "requestText": json.dumps(self.requests[-1]["messages"] if self.requests else []),
            "allRequestText": json.dumps(self.requests),
            "renders": [dict(each) for each in self.renders],
            "contexts": contexts,
            "allContextText": json.dumps(contexts),
            "agents": self.agents,
            "summaryLevel": int(summarized),
            "servers": {"editor": editor},
        }

    async def perform(self, step):
        """Returns what the step adds to its observation."""
        editor = self.servers[step.get("server", "editor")]
        agent, channel = step.get("agent", "agent"), step.get("channel", "chat")
        match step["op"]:
            case "send":
                return {"reply": await editor.call(step["method"], step["params"])}
            case "register":
                assert (await editor.register(channel))["result"]["results"][0]["accepted"]
            case "channelTool":
                outbound = self.host.features.servers.mcpl["editor"].outbound
                await (outbound.open if step["name"] == "channel_open" else outbound.close)(channel)
            case "render":
                self.plan = step["plan"]
            case "waitRender":
                await self.until(lambda: len(self.renders) >= step["count"])
            case "releaseRender":
                self.held.pop(0)({"content": text(step["text"])})
            case "turn":
                await self.turn()
            case "assemble":
                await self.assemble(agent)
            case "startTurn":
                self.turn_ended = trio.Event()
                self.nursery.start_soon(self.turn_in_background)
            case "joinTurn":
                await self.turn_ended.wait()
            case "suppressWake":
                await self.host.wiring.writer.commit(DropWakes(agent))
            case "consumeContext":
                for other in set(self.agents) - {agent}:
                    await self.perform({"op": "suppressWake", "agent": other})
                await self.assemble(agent)
            case "materializeWithoutConsume":
                await render(self.host.wiring.coalescer, agent)
            case "failNextModel":
                self.fail_next = True
            case "compress":  # Only a turn compacts, so turns on filler overflow the context.
                for number in range(30):
                    await self.assemble(agent, f"Filler {number}. " * 150)
            case "grant":
                await self.change_policy(grant=step["leaves"])
            case "disableFeature":
                await self.change_policy(disable=["doc"])
            case "disconnect":
                editor.up = False
                editor.hang_up()
            case "reconnect":
                editor.up = True
                await self.until(lambda: self.session().server.connection)
            case "restart":
                await self.restart()
            case "kill":
                self.life.cancel()
                await self.restart()
            case "restartWithoutHistory":
                await self.shut_down()
                self.query("DELETE FROM subjects")
                await self.boot()
            case "reassign":
                self.servers["editor"] = self.make_server("editor")
                await self.restart()
            case "advertiseWindow" | "reconnectWithWindow":
                self.coalescing["retry_window_seconds"] = step["ms"] // 1000
                await self.restart()
                offer = editor.got("initialize")[-1]["capabilities"]["experimental"]["mcpl"]
                assert offer["eventCoalescing"]["retryWindowMs"] == step["ms"]
            case "wait" | "advanceClock":
                await trio.sleep(step["ms"] / 1000)
            case "fillCapacity":
                return {"capacity": await self.fill(editor, channel)}
            case "continuousReplacements":
                return {"timing": await self.time_replacements(editor, step)}
            case "unrelatedDebounce":
                return {"timing": await self.time_unrelated(editor, step["ordinaryQuietMs"])}
            case op:
                assert op == "observe"
        return {}

    async def restart(self):
        await self.shut_down()
        await self.boot()

    async def turn(self):
        await self.host.resume()
        await self.until(self.is_idle)
        await self.host.quiesce()

    async def turn_in_background(self):
        host = self.host
        await host.resume()
        await self.until(lambda: self.host is not host or self.is_idle())
        if self.host is host:
            await host.quiesce()
        self.turn_ended.set()

    async def assemble(self, agent, words="Look."):
        before = len(self.requests)
        await self.host.send(agent, words, wake=True)
        await self.turn()
        assert len(self.requests) > before

    async def change_policy(self, **changes):
        """A running host takes no new config, so this swaps it, and has the policy renegotiated."""
        server = self.session().server
        server.config = attrs.evolve(server.config, **changes)
        self.servers["editor"].notify("mcpl/manifestChanged")

    async def fill(self, editor, channel):
        for number in range(2 * MAX_SUBJECTS):
            coalesce = {"key": f"fill{number}", "channelId": channel, "initial": True}
            await editor.push(f"fill{number}", "Filler", coalesce=coalesce)
        [(occupied,)] = self.query("SELECT count(*) FROM subjects")
        return {"hard": occupied == MAX_SUBJECTS, "limit": MAX_SUBJECTS, "occupied": occupied}

    async def replace_often(self, editor, count, seconds):
        sent = []
        for number in range(count):
            await editor.push(f"v{number}", f"<{number}>", coalesce={"key": "K"}, tags=["doc:wake"])
            sent.append(trio.current_time())
            await trio.sleep(seconds)
        return sent

    async def wake_delay(self, editor, agent, name, tag):
        began = trio.current_time()
        await editor.push(name, name, tags=[tag])
        await trio.sleep(2 * BOUND_SECONDS)
        own = [each for each in self.requests if each["model"] == f"fixture-{agent}"]
        return next(each["at"] for each in own if name in json.dumps(each)) - began

    async def time_replacements(self, editor, step):
        await self.host.resume()
        baseline = await self.wake_delay(editor, "agent", "BASELINE", "doc:wake")
        self.requests.clear()
        sent = await self.replace_often(editor, step["count"], step["intervalMs"] / 1000)
        await trio.sleep(2 * BOUND_SECONDS)

        def describe(request):  # An update sent in the same instant may fall on either side.
            newest = sum(at < request["at"] - TICK for at in sent) - 1
            words = json.dumps(request)
            current = f"<{newest}>" in words or f"<{newest + 1}>" in words
            return {"after": request["at"] - sent[0], "current": current}

        return {
            "baseline": baseline,
            "bound": BOUND_SECONDS,
            "traffic": sent[-1] - sent[0],
            "requests": [describe(request) for request in self.requests],
            "lastDelivered": f"<{len(sent) - 1}>" in json.dumps(self.requests[-1]),
        }

    async def time_unrelated(self, editor, quiet_ms):
        """The turn that the bound starts reads the ordinary event too, which spends its wake.

        So that agent shows only its stored deadline. A second, which the subject does not wake,
        shows the delay itself.
        """
        ordinary, never = debounce(["ordinary"], quiet_ms), WakeRule(wake="never")
        self.agents = ["agent", "b"]
        self.agent_wakes = {
            "agent": [debounce(["doc:wake"], 300), ordinary],
            "b": [ordinary, never],
        }
        await self.restart()
        await self.host.resume()
        timing = {"baseline": await self.wake_delay(editor, "b", "BASELINE", "ordinary")}

        async def watch_the_bound():
            began = self.store.now()
            await trio.sleep(quiet_ms / 2000 - 10 * TICK)
            [(pending,)] = self.query("SELECT agenda FROM addresses WHERE name = 'agent'")
            timing["deadline"] = (
                max(a["due"] for a in json.loads(pending)["alarms"].values()) - began
            )
            before = len(self.requests)
            await trio.sleep(20 * TICK)
            timing["boundFired"] = len(self.requests) == before + 1

        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.replace_often, editor, 25, 0.04)
            await trio.sleep(BOUND_SECONDS - quiet_ms / 2000)
            nursery.start_soon(watch_the_bound)
            timing["delay"] = await self.wake_delay(editor, "b", "ORDINARY", "ordinary")
        return timing
