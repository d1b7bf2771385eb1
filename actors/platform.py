"""All that the actors take from the world outside. Tests and the simulator bring their own."""

import secrets
import time
from collections.abc import Callable, Container

import attrs

from tarry.actors.ports import OpenWorker, Poster
from tarry.actors.runtime.jobs import RunPlain, StartJob, run_on_thread, start_on_thread
from tarry.store.database import Backend
from tarry.store.folder import Folder


def _new_run_id() -> str:
    """Sorts by time, so that the ids made from it fall at the end of their index."""
    return f"{time.time_ns() // 1_000_000:x}{secrets.token_hex(5)}"


@attrs.frozen
class Platform:
    """A database, a data folder, a clock, and ways to post, run blocking calls and run tools."""

    backend: Backend
    folder: Folder
    poster: Poster
    start_job: StartJob = start_on_thread
    now: Callable[[], float] = time.time
    run_id: str = attrs.Factory(_new_run_id)  # No other run of any host has this id.
    open_worker: OpenWorker | None = None  # Without it, all tools run in this process.
    own_modules: Container[str] = ()  # The tools of these modules run in this process in any case.
    run_plain: RunPlain = run_on_thread  # It runs the tools that are plain functions.
