"""Opening and closing a host."""

import sys
from collections.abc import AsyncIterator, Container, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial

import trio

from tarry.actors.platform import Platform
from tarry.api.collector import fewer_collections
from tarry.api.commands import host_commands
from tarry.api.forks import ports_kept_from_children
from tarry.api.host import Host
from tarry.api.wiring import Wiring
from tarry.messages.config import Config
from tarry.messages.errors import BootError, ConfigError
from tarry.plugin import Plugin
from tarry.posting import HttpPoster
from tarry.store.database import Backend
from tarry.store.folder import Folder
from tarry.store.sqlite import SqliteBackend
from tarry.tools.workers.process import open_worker

_CLOSE_SECONDS = 5.0


def choose_backend(config: Config) -> Backend:
    if config.host.store is None:
        return SqliteBackend(Folder(config.data_dir).store)
    try:
        from tarry.store.postgres import PostgresBackend
    except ImportError as error:
        raise ConfigError("a PostgreSQL store needs the extra: install tarry[postgres]") from error
    return PostgresBackend(config.host.store)


@contextmanager
def open_platform(config: Config, *, own_modules: Container[str]) -> Iterator[Platform]:
    """The real world, with the data folder locked. Tools of `own_modules` run in this process."""
    backend = choose_backend(config)
    with (
        Folder(config.data_dir).locked() as folder,
        ports_kept_from_children(config.host),
        fewer_collections(),
    ):
        yield Platform(
            backend, folder, HttpPoster(), open_worker=open_worker, own_modules=own_modules
        )


@asynccontextmanager
async def open_host(
    config: Config, *, plugins: Mapping[str, Plugin] | None = None, platform: Platform | None = None
) -> AsyncIterator[Host]:
    """Run a host for the length of the block. It opens no port.

    Leaving the block stops intake and lets each turn reach its next stored step. Cancelling it
    stops at once, which is as safe as any crash. `tarry.testing` makes other platforms.
    `plugins` adds some that are not installed, each under its name.

    Workers import their tools while the block runs. If one cannot, the block is cancelled, and
    `ConfigError` is raised.
    """
    if not trio.lowlevel.in_trio_task():
        raise RuntimeError("tarry.open_host needs trio. Under asyncio, use tarry.aio.open_host.")
    with ExitStack() as stack:
        if platform is None:
            platform = stack.enter_context(open_platform(config, own_modules=sys.modules))
        record = await platform.start_job(platform.folder.read_mode).wait_result()
        wiring = Wiring(config, platform, record, plugins or {})
        failure: BaseException | None = None
        try:
            await _boot(wiring, platform)
            async with trio.open_nursery() as nursery:
                wiring.services.start(nursery)
                nursery.start_soon(wiring.load_tools)  # Intake does not wait for imports.
                try:
                    yield Host(wiring, host_commands)
                except Exception as error:
                    failure = error
                await wiring.services.stop()
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            failure = group.exceptions[0] if len(group.exceptions) == 1 else group
        finally:
            with trio.move_on_after(_CLOSE_SECONDS, shield=True):
                await _close(wiring, platform)
        if failure:  # It is raised out here, so that callers do not get it inside a group.
            raise failure


async def _boot(wiring: Wiring, platform: Platform) -> None:
    folder = platform.folder
    for page in await platform.start_job(wiring.disk.recovery_log.load).wait_result():
        wiring.watchlist.add(page)
    try:
        make_folder = partial(folder.disk.make_folder, folder.recovery_file.parent)
        await platform.start_job(make_folder).wait_result()
    except OSError as error:
        raise BootError(f"The data folder {folder.path} cannot be used: {error}") from error
    await wiring.canceller.load()
    await wiring.flushes.boot()


async def _close(wiring: Wiring, platform: Platform) -> None:
    wiring.gate.stop()
    wiring.events.end()
    wiring.mode.close()
    wiring.replies.close()
    await wiring.disk.close()
    await platform.start_job(wiring.store.close).wait_result()
    for router in wiring.routers():
        for route in router.routes:
            await route.model.aclose()
    await platform.poster.aclose()
