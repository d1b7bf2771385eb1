"""One model of one agent, and whether calls may go to it now.

All the agent's addresses share it, so an outage costs one call for each wait and not one for each
address. Until several addresses have failed, only those are held: the fault may be theirs.
"""

from collections.abc import Callable

import attrs

from tarry.actors.alerts import Alerts
from tarry.actors.ports import ModelError
from tarry.actors.runtime.retry import backoff_seconds
from tarry.messages.codec import from_json, to_json
from tarry.store.facts import SetFact

ALERT_FAILURES = 5
_FIRST_SECONDS = 0.5
_MOST_SECONDS = 60.0
_MOST_BILLED_SECONDS = 1_800.0  # Each of these failures costs as much as an answer.
_REFUSED_SECONDS = 5.0
_OUTAGE_ADDRESSES = 3


def pause_seconds(failures: int, *, billed: bool) -> float:
    """How long to wait after so many failed calls in a row."""
    most_seconds = _MOST_BILLED_SECONDS if billed else _MOST_SECONDS
    return backoff_seconds(failures, _FIRST_SECONDS, most_seconds)


@attrs.define
class BreakerState:
    """A run of failures. It is stored, so that a restart brings no fresh allowance of retries."""

    failures: int = 0
    until: float = 0.0  # No call may be made before this time.
    pause_seconds: float = 0.0  # After that time, one trial call may be made in each such pause.
    longest_seconds: float = 0.0  # A clock that is put back cannot make the wait longer than this.
    reason: str = ""
    addresses: list[str] = attrs.Factory(list)
    is_general: bool = False  # Every address waits, and not only those that have failed.
    alerted: bool = False


class Breaker:
    """Owns one model's run of failures. The caller commits the `SetFact`s that it returns."""

    def __init__(
        self, agent: str, model: str, fact_name: str, alerts: Alerts, now: Callable[[], float]
    ) -> None:
        self.state: BreakerState | None = None
        self.fact_name = fact_name
        self._agent = agent
        self._model = model
        self._alerts = alerts
        self._now = now

    @property
    def failures(self) -> int:
        return self.state.failures if self.state else 0

    def restore(self, body: str | None) -> None:
        self.state = from_json(body, BreakerState) if body else None

    def wait_seconds(self, address: str) -> float:
        state = self.state
        if state and (state.is_general or address in state.addresses):
            now = self._now()
            longest_seconds = max(state.longest_seconds, state.pause_seconds)
            state.until = min(state.until, now + longest_seconds)
            return max(0.0, round(state.until - now, 3))
        return 0.0

    def admit(self, address: str) -> bool:
        """Whether a call may go now. In a run of failures it is the trial, and others wait."""
        if state := self.state:
            if self.wait_seconds(address):
                return False
            state.until = max(state.until, self._now() + state.pause_seconds)
        return True

    def succeed(self) -> SetFact | None:
        """End the run of failures, if there is one."""
        state, self.state = self.state, None
        return SetFact(self.fact_name, None) if state else None

    def fail(self, address: str, error: ModelError, failures_before: int, billed: bool) -> SetFact:
        """Calls that were in flight together count as one failure."""
        state = self.state = self.state or BreakerState()
        is_refusal = error.kind == "auth"
        state.failures = max(state.failures, failures_before + 1)
        state.pause_seconds = max(
            pause_seconds(state.failures, billed=billed), _REFUSED_SECONDS * is_refusal
        )
        seconds = max(state.pause_seconds, error.retry_after_seconds or 0.0)
        if failures_before + 1 < state.failures:  # A later call has set a wait already.
            seconds = max(seconds, min(state.until - self._now(), state.longest_seconds))
        state.until, state.longest_seconds = self._now() + seconds, seconds
        verb = "refuses the agent's requests" if is_refusal else "is failing"
        state.reason = f"{self._model} {verb}: {error}"
        if address not in state.addresses and not state.is_general:
            state.addresses.append(address)
        if is_refusal or error.retry_after_seconds or len(state.addresses) >= _OUTAGE_ADDRESSES:
            state.is_general = True
        if is_refusal or state.failures >= ALERT_FAILURES:
            self.alert(error)
        # A restart may bring a new key, which is worth trying at once.
        return SetFact(self.fact_name, None if is_refusal else to_json(state).decode())

    def alert(self, error: ModelError) -> None:
        """Raise an alert, unless this run of failures has had one."""
        state = self.state
        if state and not state.alerted:
            state.alerted = True
            self._alerts.alert(
                "model-refused" if error.kind == "auth" else "model-unavailable",
                f"{state.reason.rstrip('.')}. No work is lost, and the model is tried again "
                "until it answers.",
                agent=self._agent,
                data={"model": self._model},
            )
