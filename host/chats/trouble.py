"""Telling the operator what goes wrong with one chat."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress

import attrs
import trio

from tarry.chats.adapter import ChatError, Encrypted, Missed
from tarry.chats.names import Names, digest
from tarry.messages import limits
from tarry.messages.codec import iso_time, to_json
from tarry.messages.deliveries import StoredRequest, Unrouted
from tarry.messages.errors import StoreRejectedError
from tarry.messages.secrets import Secrets
from tarry.plugin import Alerts, Writer
from tarry.store.unrouted import Keep

logger = logging.getLogger("tarry.chats")

_QUIET_SECONDS = 15 * 60  # One trouble raises an alert at most this often.
_UNREACHABLE_SECONDS = 60.0  # A shorter break raises none.
_KEPT_BYTES = limits.MIB
_PREVIEW_CHARS = 200


@attrs.define(eq=False)
class Trouble:
    """Owns the pauses between a chat's alerts, and since when it has been out of reach."""

    _names: Names
    _alerts: Alerts
    _writer: Writer
    _secrets: Secrets
    _now: Callable[[], float]
    _alerted_at: dict[str, float] = attrs.Factory(dict)
    _failing_since: float | None = None

    def describe(self, error: Exception) -> str:
        """A platform may quote the token in its error."""
        return self._secrets.mask(str(error)).rstrip(".")

    def note_error(self, error: ChatError) -> None:
        """Raise an alert if the error concerns the whole chat."""
        cause, agent = f"chats.{self._names.chat}: {self.describe(error)}", self._names.agent
        if error.kind == "refused" and self._is_news(error.kind):
            advice = "Nothing is lost. Mend the token, run `tarry check`, and restart."
            self._alerts.alert("chat-refused", f"{cause}. {advice}", agent=agent)
        elif error.kind == "too_fast" and self._is_news(error.kind):
            reason = f"{cause}. The host waits as it is asked to, and nothing is lost."
            self._alerts.alert("chat-rate-limited", reason, agent=agent)

    def note_not_receiving(self, error: ChatError) -> None:
        self.note_error(error)
        cause = f"chats.{self._names.chat} receives nothing: {self.describe(error)}"
        if self._failing_since is None:
            self._failing_since = trio.current_time()
            logger.warning("%s. It will be tried again.", cause)
        is_long = trio.current_time() - self._failing_since >= _UNREACHABLE_SECONDS
        if is_long and error.kind not in ("refused", "too_fast") and self._is_news("unreachable"):
            reason = f"{cause}. The host keeps trying, and will catch up."
            self._alerts.alert("chat-unreachable", reason, agent=self._names.agent)

    def note_receiving(self) -> None:
        if self._failing_since is not None:
            self._failing_since = None
            logger.info("chats.%s receives again", self._names.chat)

    def note_missed(self, missed: Missed) -> None:
        where = f" in {missed.room}" if missed.room else ""
        reason = f"chats.{self._names.chat} may have missed messages{where}. {missed.why}"
        self._alerts.alert("chat-gap", self._secrets.mask(reason), agent=self._names.agent)

    def note_encrypted(self, encrypted: Encrypted) -> None:
        if self._is_news(f"encrypted {encrypted.room}"):
            self._alerts.alert(
                "chat-encrypted",
                f"chats.{self._names.chat} cannot read {encrypted.room}, as that room is "
                "encrypted. Invite the bot to a room without encryption.",
                agent=self._names.agent,
            )

    async def set_aside(self, problem: str, raw: bytes) -> None:
        """Keep an event that cannot be used among the unrouted deliveries."""
        raw, now, source = raw[:_KEPT_BYTES], self._now(), self._names.source
        text = self._secrets.mask(raw.decode(errors="replace"))
        id, problem = digest(source + text)[:16], f"chats.{self._names.chat}: {problem}"
        delivery = Unrouted(id, source, iso_time(now), problem, text[:_PREVIEW_CHARS])
        request = to_json(StoredRequest.of(now, {}, text.encode())).decode()
        outcome = "rejected"
        with suppress(StoreRejectedError):
            outcome = await self._writer.commit_soon(Keep(delivery, request))
        if outcome != "duplicate":
            fate = f"`tarry deliveries {id}` shows it" if outcome == "kept" else "It is not kept"
            reason = f"{problem}. No agent has seen the event. {fate}."
            self._alerts.alert("chat-event-set-aside", reason, agent=self._names.agent)

    def _is_news(self, key: str) -> bool:
        if trio.current_time() - self._alerted_at.get(key, -math.inf) < _QUIET_SECONDS:
            return False
        self._alerted_at[key] = trio.current_time()
        return True
