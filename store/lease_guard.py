"""Keeping a host's lease while its loop is too busy to.

A heartbeat waits for the loop, and then in the line of commits. If the lease lapsed meanwhile,
another host would take over healthy turns, and pay for their model calls again. So a thread renews
a lease whose heartbeat is late. A host that is killed or frozen has no thread left to do that.
"""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from tarry.store import leases, schema
from tarry.store.database import Database

LATE_SECONDS = 1.5
CHECK_SECONDS = 0.5
PATIENCE_SECONDS = 30.0  # A host that has had no heartbeat for this long is stuck, and not busy.


class LeaseGuard:
    """Owns a thread, and a connection for as long as the heartbeat is late."""

    def __init__(self, connect: Callable[[], Database], host: str) -> None:
        self._connect = connect
        self._host = host
        self._beat_at = time.monotonic()
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="tarry lease", daemon=True).start()

    def note_heartbeat(self) -> None:
        self._beat_at = time.monotonic()

    def stop(self) -> None:
        self._stopped.set()

    def _is_needed(self) -> bool:
        return LATE_SECONDS < time.monotonic() - self._beat_at < PATIENCE_SECONDS

    def _run(self) -> None:
        while not self._stopped.wait(CHECK_SECONDS):
            if self._is_needed():
                # The flush supervisor reports whatever is wrong with the store.
                with suppress(Exception), closing(self._connect()) as db:
                    self._stand_in(db)

    def _stand_in(self, db: Database) -> None:
        """Each statement commits by itself, so a host that freezes here holds no lock."""
        while self._is_needed() and not self._stopped.is_set():
            schema.check_version(db, "the store")  # A host that is fenced must lose its turns.
            leases.extend(db, self._host)
            self._stopped.wait(CHECK_SECONDS)
