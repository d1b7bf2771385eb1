"""A server as a child process, spoken to in lines.

The SDK's own stdio transport stops only the process that it started, and only while the host
lives. Here each server has a process group, led by a small shell that waits on a pipe from the
host. However the host ends, the pipe closes, and the shell stops the whole group.
"""

import os
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

import trio
from mcp.client.stdio import get_default_environment

from tarry.mcp.log import ServerLog, shorten
from tarry.mcp.rpc import ServerError
from tarry.messages import limits
from tarry.messages.config import ServerConfig

_GRACE_SECONDS = 1.0
_LAST_OUTPUT_SECONDS = 2.0  # To read what is left in the pipe of a server that has gone.
_WARDEN = ["/bin/sh", "-c", 'trap "" TERM; read _; kill -TERM 0; sleep 1; kill -KILL 0']
_STDERR_PAUSE_SECONDS = 0.002  # Between reads, so that a flood there takes little of the loop.


class ProcessWire:
    """The pipes of a running server. Its output is read to the end, however the server ends."""

    def __init__(self, process: trio.Process, group: int, log: ServerLog) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._group = group
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._log = log
        self._partial = bytearray()
        self._last_words = ""
        self._stderr_ended = trio.Event()
        self._output_ended = trio.Event()

    async def receive(self) -> Sequence[bytes | str]:
        while chunk := await self._stdout.receive_some():
            self._partial += chunk
            if len(self._partial) > limits.REQUEST_BYTES:
                raise ServerError(f"it sent a line of more than {limits.REQUEST_BYTES} bytes")
            if b"\n" in chunk:
                *lines, rest = bytes(self._partial).split(b"\n")
                self._partial = bytearray(rest)
                return lines
        if self._partial:  # The last line needs no line break.
            last, self._partial = bytes(self._partial), bytearray()
            return [last]
        self._output_ended.set()
        await trio.sleep(_GRACE_SECONDS)
        if self._process.returncode is not None:
            await trio.sleep_forever()  # `watch` is about to give a better reason.
        raise ServerError("it closed its output")

    async def send(self, frames: Sequence[str]) -> None:
        # If it has died, `watch` says why.
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await self._stdin.send_all("\n".join((*frames, "")).encode())

    async def watch(self) -> None:
        status = await self._process.wait()
        with trio.move_on_after(_GRACE_SECONDS / 4):
            await self._stderr_ended.wait()
        words = f", after: {self._last_words}" if self._last_words else ""
        if not self._output_ended.is_set():  # A child may be holding the pipe open.
            await self._end_group()
            with trio.move_on_after(_LAST_OUTPUT_SECONDS):
                await self._output_ended.wait()
        raise ServerError(f"it exited with status {status}{words}")

    async def drain_stderr(self) -> None:
        with trio.CancelScope(shield=True), suppress(trio.ClosedResourceError):  # `stop` ends it.
            async for chunk in self._stderr:
                for line in filter(str.strip, chunk.decode(errors="replace").splitlines()[-100:]):
                    self._log.note(line)
                    self._last_words = shorten(line.strip())
                await trio.sleep(_STDERR_PAUSE_SECONDS)
        self._stderr_ended.set()

    async def close(self) -> None:
        """End its input, and if it does not exit then, end it."""
        await self._stdin.aclose()
        with trio.move_on_after(_GRACE_SECONDS):
            await self._process.wait()
        await self._end_group()

    async def stop(self) -> None:
        await self.close()
        await self._stdout.aclose()
        await self._stderr.aclose()
        await self._process.wait()

    async def _end_group(self) -> None:
        """TERM, then KILL. Its stderr ends once it and its children have all gone."""
        _signal(self._group, signal.SIGTERM)
        with trio.move_on_after(_GRACE_SECONDS):
            await self._stderr_ended.wait()
            await self._process.wait()
        _signal(self._group, signal.SIGKILL)
        self._process.kill()  # In case it has left the group.


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


@asynccontextmanager
async def _process_group() -> AsyncIterator[int]:
    warden = await trio.lowlevel.open_process(
        _WARDEN, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0
    )
    try:
        yield warden.pid
    finally:
        _signal(warden.pid, signal.SIGKILL)
        assert warden.stdin
        with trio.CancelScope(shield=True):
            await warden.stdin.aclose()
            await warden.wait()


@asynccontextmanager
async def open_process(
    config: ServerConfig, folder: Path, log: ServerLog
) -> AsyncIterator[ProcessWire]:
    """The server gets `env` and a few harmless variables, and so none of the host's secrets."""
    assert config.command
    async with _process_group() as group, trio.open_nursery() as nursery:
        try:
            process = await trio.lowlevel.open_process(
                [config.command, *config.args],
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                cwd=folder,
                env=get_default_environment() | dict(config.env),
                process_group=group,
            )
        except OSError as error:
            raise ServerError(f"{config.command} cannot be run: {error.strerror}") from None
        wire = ProcessWire(process, group, log)
        nursery.start_soon(wire.drain_stderr)
        try:
            yield wire
        finally:
            with trio.CancelScope(shield=True):
                await wire.stop()
