"""One model of one agent, and whether calls may go to it now.

All the agent's addresses share it, so an outage costs one call for each wait and not one for each
address. Until several addresses have failed, only those are held: the fault may be theirs.
"""

import zlib

import attrs

from tarry.actors.core import Core
from tarry.actors.models.base import Model, ModelError
from tarry.actors.slot import Bell
from tarry.messages.codec import from_json, to_json
from tarry.store.facts import SetFact

ALERT_FAILURES = 5
_FIRST_SECONDS = 0.5
_MOST_SECONDS = 60.0
_MOST_BILLED_SECONDS = 1_800.0  # Each of these failures costs as much as an answer.
_REFUSED_SECONDS = 5.0
_OUTAGE_ADDRESSES = 3


def backoff_seconds(failures: int, *, billed: bool) -> float:
    most = _MOST_BILLED_SECONDS if billed else _MOST_SECONDS
    return min(most, _FIRST_SECONDS * 2.0 ** min(failures - 1, 30))


@attrs.define
class Trouble:
    """A run of failures. It is stored, so that a restart brings no fresh allowance of retries."""

    failures: int = 0
    until: float = 0.0  # No call before this time,
    pause_seconds: float = 0.0  # and then one for each such pause.
    longest_seconds: float = 0.0  # A clock that is put back cannot make the wait longer than this.
    reason: str = ""
    addresses: list[str] = attrs.Factory(list)
    is_general: bool = False
    alerted: bool = False


class Breaker:
    def __init__(self, core: Core, agent: str, model: Model, place: int, recovered: Bell) -> None:
        self.trouble: Trouble | None = None
        config = core.config.agents[agent]
        # A restart with any of these changed may have mended the fault, and owes no wait.
        setup = (
            (config.base_url, config.fallback_base_url)[place],
            config.stream_idle_seconds,
            config.stream_total_seconds,
        )
        self.fact_name = f"breaker/{agent}/{place}/{model.name}/{zlib.crc32(ascii(setup).encode())}"
        self._core = core
        self._agent = agent
        self._model = model
        self._recovered = recovered

    @property
    def failures(self) -> int:
        return self.trouble.failures if self.trouble else 0

    def restore(self, body: str | None) -> None:
        self.trouble = from_json(body, Trouble) if body else None

    def wait_seconds(self, address: str) -> float:
        trouble = self.trouble
        if trouble and (trouble.is_general or address in trouble.addresses):
            now = self._core.now()
            longest_seconds = max(trouble.longest_seconds, trouble.pause_seconds)
            trouble.until = min(trouble.until, now + longest_seconds)
            return max(0.0, round(trouble.until - now, 3))
        return 0.0

    def admit(self, address: str) -> bool:
        """Whether a call may go now. In a run of failures it is the trial, and others wait."""
        if trouble := self.trouble:
            if self.wait_seconds(address):
                return False
            trouble.until = max(trouble.until, self._core.now() + trouble.pause_seconds)
        return True

    def succeed(self) -> None:
        if self.trouble:
            self.trouble = None
            self._core.journal.commit_nowait(SetFact(self.fact_name, None))
            self._recovered.ring()

    def fail(self, address: str, error: ModelError, failures_before: int, billed: bool) -> SetFact:
        """Calls that were in flight together count as one failure."""
        trouble = self.trouble = self.trouble or Trouble()
        is_refusal = error.kind == "auth"
        trouble.failures = max(trouble.failures, failures_before + 1)
        trouble.pause_seconds = max(
            backoff_seconds(trouble.failures, billed=billed), _REFUSED_SECONDS * is_refusal
        )
        seconds = max(trouble.pause_seconds, error.retry_after_seconds or 0.0)
        if failures_before + 1 < trouble.failures:  # A later call has set a wait already.
            seconds = max(seconds, min(trouble.until - self._core.now(), trouble.longest_seconds))
        trouble.until, trouble.longest_seconds = self._core.now() + seconds, seconds
        verb = "refuses the agent's requests" if is_refusal else "is failing"
        trouble.reason = f"{self._model.name} {verb}: {error}"
        if address not in trouble.addresses and not trouble.is_general:
            trouble.addresses.append(address)
        if is_refusal or error.retry_after_seconds or len(trouble.addresses) >= _OUTAGE_ADDRESSES:
            trouble.is_general = True
        if is_refusal or trouble.failures >= ALERT_FAILURES:
            self.alert(error)
        # A restart may bring a new key, which is worth trying at once.
        return SetFact(self.fact_name, None if is_refusal else to_json(trouble).decode())

    def alert(self, error: ModelError) -> None:
        """Once in a run of failures."""
        trouble = self.trouble
        if trouble and not trouble.alerted:
            trouble.alerted = True
            self._core.alerts.alert(
                "model-refused" if error.kind == "auth" else "model-unavailable",
                f"{trouble.reason.rstrip('.')}. No work is lost, and the model is tried again "
                "until it answers.",
                agent=self._agent,
                data={"model": self._model.name},
            )
