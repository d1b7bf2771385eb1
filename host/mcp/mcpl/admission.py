"""From a server's events to writes, one for each agent that lists it, and back to its answers."""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
from msgspec import UNSET

from tarry.mcp import rpc
from tarry.mcp.content import content_of
from tarry.mcp.log import ServerLog
from tarry.mcp.mcpl import schemas
from tarry.mcp.mcpl.channels import Channels
from tarry.mcp.mcpl.identity import Identity
from tarry.mcp.mcpl.policy import Policy, log_refusal
from tarry.mcp.rpc import Json, RpcError
from tarry.messages import limits
from tarry.messages.codec import to_plain
from tarry.messages.errors import InvalidInputError, NotDurableError
from tarry.messages.history import Channel, Message
from tarry.messages.writes import Coalesced, Keyed, Notice, Receipt, Write
from tarry.plugin import Intake, subject_name

# Where agents differ, the server is told the first of these that applies to any.
_CAUTION = ("noted", "consumed", "appended", "replaced", "first", "retracted")
_REASONS = {
    rpc.CHANNEL_NOT_PERMITTED: "channel_not_permitted",
    rpc.UNKNOWN_CHANNEL: "unknown_channel",
    rpc.INVALID_PARAMS: "invalid_message",
}


@attrs.frozen
class Admitted:
    """A request that has passed its checks. `result` takes the receipts of its writes."""

    writes: Sequence[Write]
    result: Callable[[Sequence[Receipt]], Json]


def _accepted(receipts: Sequence[Receipt]) -> Json:
    for receipt in receipts:
        if not receipt.durable:
            raise RpcError(rpc.UNAVAILABLE, str(NotDurableError(receipt)), reason="not_durable")
    answers = [receipt.coalesce for receipt in receipts if receipt.coalesce]
    if not answers:
        return {"accepted": True}
    outcome = min([answer.outcome for answer in answers], key=_CAUTION.index)
    priors = {answer.prior_event_id for answer in answers}
    merged = Coalesced(outcome, priors.pop() if len(priors) == 1 else None)
    return {"accepted": True, "coalesce": to_plain(merged)}


def _refused(error: RpcError) -> Json:
    if error.number not in _REASONS:
        raise error
    of_coalesce = str(error.data.get("field")).startswith("coalesce")
    return {
        "accepted": False,
        "reason": "coalesce_invalid" if of_coalesce else _REASONS[error.number],
    }


@attrs.frozen
class Admission:
    """Checks one server's events against its policy, and makes writes of them."""

    intake: Intake
    run_id: str
    server: str
    agents: Sequence[str]
    identity: Identity
    channels: Channels
    log: ServerLog

    def require_authority(self, policy: Policy, feature_set: str, channel_id: str | None) -> None:
        """What a push needs when it comes, and a deferred one needs again when it is rendered."""
        policy.require_push(feature_set)
        if channel_id:
            policy.require("channels.incoming", rpc.CHANNEL_NOT_PERMITTED)
            self.channels.require(policy, channel_id)

    def push(self, policy: Policy, params: Any) -> Admitted:
        policy.require("pushEvents")
        push = schemas.read(params, schemas.Push)
        content, keyed, channel = push.payload.content, None, None
        if push.coalesce is None:
            policy.require_push(push.feature_set)
            write_id = self.identity.of_plain(push.event_id, content, push.timestamp)
        else:
            coalesce = schemas.read_coalesce(push.coalesce, policy.config.coalescing, pushed=True)
            self.require_authority(policy, push.feature_set, coalesce.channel_id or None)
            channel = Channel(self.server, coalesce.channel_id) if coalesce.channel_id else None
            write_id = self.identity.of_keyed(push.event_id)
            keyed = self._keyed(policy, coalesce, push.event_id, channel, push.feature_set)
            if coalesce.deferred:
                keyed = self._deferred(keyed, push, coalesce)
        writes = self._writes(policy, write_id, content, None, push.tags, channel, keyed)
        return Admitted(writes, _accepted)

    def incoming(self, policy: Policy, params: Any) -> Admitted:
        """Each message is judged alone, so a bad one does not stop the others."""
        policy.require("channels.incoming")
        writes: list[Write] = []
        verdicts: list[tuple[Any, Json | slice]] = []
        for message in schemas.read(params, schemas.IncomingBatch).messages:
            message_id = message.get("messageId") if isinstance(message, dict) else None
            try:
                start = len(writes)
                writes += self._message(policy, schemas.read(message, schemas.IncomingMessage))
                verdicts.append((message_id, slice(start, len(writes))))
            except RpcError as error:
                verdicts.append((message_id, _refused(error)))
                log_refusal(self.log, error)

        def result(receipts: Sequence[Receipt]) -> Json:
            return {
                "results": [
                    {
                        "messageId": name,
                        **(_accepted(receipts[it]) if isinstance(it, slice) else it),
                    }
                    for name, it in verdicts
                ]
            }

        return Admitted(writes, result)

    def _message(self, policy: Policy, it: schemas.IncomingMessage) -> list[Write]:
        self.channels.require(policy, it.channel_id)
        channel = Channel(self.server, it.channel_id, it.message_id, it.thread_id)
        keyed = None
        if it.coalesce is None:
            name = it.event_id or f"{it.channel_id}/{it.message_id}"
            write_id = self.identity.of_plain(name, it.content, it.timestamp)
        elif it.event_id:
            coalesce = schemas.read_coalesce(it.coalesce, policy.config.coalescing, pushed=False)
            write_id = self.identity.of_keyed(it.event_id)
            keyed = self._keyed(policy, coalesce, it.event_id, channel)
        else:
            raise schemas.invalid("coalesce", "the message needs an eventId")
        author = it.author and (it.author.name or it.author.id)
        sender = str(author)[: limits.SENDER_CHARS] if author else None
        return self._writes(policy, write_id, it.content, sender, it.tags, channel, keyed)

    def _keyed(
        self,
        policy: Policy,
        coalesce: schemas.CoalesceParams,
        event_id: str,
        channel: Channel | None,
        feature_set: str = "",
    ) -> Keyed:
        config = policy.config.coalescing
        scope = ("channel", channel.id) if channel else ("featureSet", feature_set)
        run = () if config.across_restarts else (self.run_id,)
        return Keyed(
            subject_name(self.identity.binding, *scope, coalesce.key, *run),
            coalesce.retract,
            coalesce.initial,
            event_id=event_id,
            target=channel,
            most_subjects=config.max_subjects,
            recipients=tuple(self.agents),
        )

    def _deferred(
        self, keyed: Keyed, push: schemas.Push, coalesce: schemas.CoalesceParams
    ) -> Keyed:
        subject = {"featureSet": push.feature_set, "key": coalesce.key}
        if coalesce.channel_id:
            subject["channelId"] = coalesce.channel_id
        data = None if coalesce.data is UNSET else coalesce.data
        context = {"server": self.server, "binding": self.identity.binding, "subject": subject}
        notice = Notice(push.event_id, push.timestamp, data)
        return attrs.evolve(keyed, notice=notice, context=context)

    def _writes(
        self,
        policy: Policy,
        write_id: str,
        blocks: Any,
        sender: str | None,
        tags: list[str] | None,
        channel: Channel | None,
        keyed: Keyed | None,
    ) -> list[Write]:
        if not self.agents:
            raise RpcError(rpc.UNAVAILABLE, "no agent has this server in its servers")
        write, wake = self.intake.write, policy.config.wake
        try:
            content = content_of(blocks)
            if not content:
                if not (keyed and keyed.retract):
                    raise InvalidInputError("it is empty")
                keyed = attrs.evolve(keyed, empty=True)
            source = f"server:{self.server}"
            message = Message("user", content, sender, source, schemas.expand_tags(tags), channel)
            return [write(to, message, id=write_id, policy=wake, keyed=keyed) for to in self.agents]
        except InvalidInputError as error:
            raise schemas.invalid("content", str(error)) from None
