"""A server's channels, and which of them its agents have opened or closed.

Both are stored, since servers differ in whether they register again after a reconnect. Being
registered gives no authority: each use is checked against the policy of the moment.
"""

from fnmatch import fnmatchcase
from typing import Any

import trio

from tarry.mcp import rpc
from tarry.mcp.log import ServerLog
from tarry.mcp.mcpl.descriptors import features_of
from tarry.mcp.mcpl.policy import Policy
from tarry.mcp.mcpl.schemas import ChannelChanges
from tarry.mcp.rpc import Json, RpcError
from tarry.messages import json, limits
from tarry.messages.errors import StoreUnavailableError
from tarry.plugin import Reader, Signal, Writer, retrying
from tarry.store.facts import SetFact, fact

MOST_CHANNELS = 10_000
_DESCRIPTOR_BYTES = 4_096
_KEPT_MEMBERS = ("id", "type", "label", "direction", "address")
_LOAD_SECONDS = 2.0


class Channels:
    """Owns one server's list of channels, and stores each change of it."""

    def __init__(self, binding: str, log: ServerLog, writer: Writer, reader: Reader) -> None:
        self.registered: dict[str, Json] = {}  # It has each channel's descriptor, by id.
        self.confirmed: set[str] = set()  # The server has named these on this connection.
        self.open: set[str] = set()  # The server has opened these on this connection.
        self.changed = Signal()
        self._choices: dict[str, bool] = {}  # True if an agent last opened that channel.
        self._writer = writer
        self._reader = reader
        self._fact_name = f"channels {binding}"
        self._log = log
        self._loaded = trio.Event()
        self._unsaved = False

    async def run(self) -> None:
        """Load the stored channels, and then store each change. What changed meanwhile stands."""
        if not self._loaded.is_set():
            read = retrying(StoreUnavailableError, most_seconds=2)
            found: str | None = await read(self._reader.read, fact, self._fact_name)
            if found:
                stored = json.loads(found)
                self.registered = stored["registered"] | self.registered
                self._choices = stored["choices"] | self._choices
            self._loaded.set()
            self.changed.notify()
        while True:
            while not self._unsaved:
                await self.changed.wait()
            body = self._take_unsaved()
            await self._writer.commit(SetFact(self._fact_name, body))
            await trio.sleep(len(body) / limits.MIB)  # A long list is rewritten less often.

    def save_nowait(self) -> None:
        """At a stop, submit the change that `run` has yet to store."""
        if self._unsaved and self._loaded.is_set():
            self._writer.commit_nowait(SetFact(self._fact_name, self._take_unsaved()))

    def _take_unsaved(self) -> str:
        self._unsaved = False
        return json.to_text({"registered": self.registered, "choices": self._choices})

    async def wait_loaded(self) -> None:
        """Wait briefly for the stored channels. While the store is down, give up on them."""
        with trio.move_on_after(_LOAD_SECONDS):
            await self._loaded.wait()

    def require(self, policy: Policy, channel_id: str) -> Json:
        """Return the descriptor of a permitted and registered channel, or raise `RpcError`."""
        policy.require_channel(channel_id)
        if channel_id in self.registered:
            return self.registered[channel_id]
        if not self._loaded.is_set():
            raise RpcError(rpc.UNAVAILABLE, "the host cannot read its store; try again")
        message = f"the channel {channel_id} is not registered"
        raise RpcError(rpc.UNKNOWN_CHANNEL, message, channelId=channel_id)

    def is_wanted(self, policy: Policy, channel_id: str) -> bool:
        """Whether the channel should be open.

        An agent's last choice decides, or else `open_channels` if it is set, or else the server.
        """
        if channel_id in self._choices:
            return self._choices[channel_id]
        if patterns := policy.config.open_channels:
            return any(fnmatchcase(channel_id, each) for each in patterns)
        return "initiallyOpen" in self.registered.get(channel_id, {})

    def choose(self, channel_id: str, *, is_open: bool) -> None:
        self._choices[channel_id] = is_open
        self._note_change()

    def change(self, policy: Policy, changes: ChannelChanges) -> Json:
        """Apply the server's changes, and make its answer. A bad descriptor stops no other."""
        for channel_id in changes.removed:
            self._forget(channel_id)
        described = (*changes.channels, *changes.added, *changes.updated)
        results = [self._register(policy, descriptor) for descriptor in described]
        self._note_change()
        return {"results": results}

    def _register(self, policy: Policy, descriptor: Any) -> Json:
        given = descriptor if isinstance(descriptor, dict) else {}
        kept = {member: given[member] for member in _KEPT_MEMBERS if member in given}
        channel_id = kept.get("id")
        is_name = isinstance(channel_id, str) and 0 < len(channel_id) <= limits.ID_CHARS
        if not is_name or len(json.dumps(kept)) > _DESCRIPTOR_BYTES:
            reason = "invalid_descriptor"
        elif not policy.permits(kept["id"]):
            reason = "capability_denied"
        elif channel_id not in self.registered and not self._make_room():
            reason = "too_many_channels"
        else:
            self.registered[kept["id"]] = kept | features_of(given)
            self.confirmed.add(kept["id"])
            return {"id": channel_id, "accepted": True}
        self._log.warn(f"refused the channel {channel_id}: {reason}")
        return {"id": channel_id, "accepted": False, "reason": reason}

    def _make_room(self) -> bool:
        """At the limit, the channels that only an earlier connection named give way."""
        if len(self.registered) >= MOST_CHANNELS > len(self.confirmed):
            self.registered = {name: self.registered[name] for name in self.confirmed}
        return len(self.registered) < MOST_CHANNELS

    def _forget(self, channel_id: str) -> None:
        self.registered.pop(channel_id, None)
        self._choices.pop(channel_id, None)
        self.confirmed.discard(channel_id)

    def _note_change(self) -> None:
        self._unsaved = True
        self.changed.notify()
