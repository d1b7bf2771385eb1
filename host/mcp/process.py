"""A server as a child process, with one frame on each line of its standard input and output.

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
_LAST_OUTPUT_SECONDS = 2.0  # The host reads an exited server's pipe for at most this long.
_GROUP_LEADER = ["/bin/sh", "-c", 'trap "" TERM; read _; kill -TERM 0; sleep 1; kill -KILL 0']
_STDERR_PAUSE_SECONDS = 0.002  # This pause after each read keeps a flood from slowing the host.


class ProcessWire:
    """Owns a server's process and its pipes. The output is read to its end, however that comes."""

    def __init__(self, process: trio.Process, group: int, log: ServerLog) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._group = group
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._log = log
        self._unfinished_line = bytearray()
        self._last_stderr_line = ""
        self._stderr_ended = trio.Event()
        self._output_ended = trio.Event()

    async def receive(self) -> Sequence[bytes | str]:
        while chunk := await self._stdout.receive_some():
            self._unfinished_line += chunk
            if len(self._unfinished_line) > limits.REQUEST_BYTES:
                raise ServerError(f"it sent a line of more than {limits.REQUEST_BYTES} bytes")
            if b"\n" in chunk:
                *lines, rest = bytes(self._unfinished_line).split(b"\n")
                self._unfinished_line = bytearray(rest)
                return lines
        if self._unfinished_line:  # The last line needs no line break.
            last, self._unfinished_line = bytes(self._unfinished_line), bytearray()
            return [last]
        self._output_ended.set()
        await trio.sleep(_GRACE_SECONDS)
        if self._process.returncode is not None:
            await trio.sleep_forever()  # `watch` is about to give a better reason.
        raise ServerError("it closed its output")

    async def send(self, frames: Sequence[str]) -> None:
        # If the server has died, `watch` reports why.
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            await self._stdin.send_all("\n".join((*frames, "")).encode())

    async def watch(self) -> None:
        status = await self._process.wait()
        with trio.move_on_after(_GRACE_SECONDS / 4):
            await self._stderr_ended.wait()
        after = f", after: {self._last_stderr_line}" if self._last_stderr_line else ""
        if not self._output_ended.is_set():  # A child may be holding the pipe open.
            await self._end_group()
            with trio.move_on_after(_LAST_OUTPUT_SECONDS):
                await self._output_ended.wait()
        raise ServerError(f"it exited with status {status}{after}")

    async def drain_stderr(self) -> None:
        """Log what the server writes to stderr. This ignores cancellation, and `stop` ends it."""
        with trio.CancelScope(shield=True), suppress(trio.ClosedResourceError):
            async for chunk in self._stderr:
                for line in filter(str.strip, chunk.decode(errors="replace").splitlines()[-100:]):
                    self._log.note(line)
                    self._last_stderr_line = shorten(line.strip())
                await trio.sleep(_STDERR_PAUSE_SECONDS)
        self._stderr_ended.set()

    async def close(self) -> None:
        """Close the server's input, give it a moment to exit, and then end its process group."""
        await self._stdin.aclose()
        with trio.move_on_after(_GRACE_SECONDS):
            await self._process.wait()
        await self._end_group()

    async def stop(self) -> None:
        """End the server, and release its pipes."""
        await self.close()
        await self._stdout.aclose()
        await self._stderr.aclose()
        await self._process.wait()

    async def _end_group(self) -> None:
        """Send TERM, then KILL. The end of stderr shows that the server's children have gone."""
        _signal(self._group, signal.SIGTERM)
        with trio.move_on_after(_GRACE_SECONDS):
            await self._stderr_ended.wait()
            await self._process.wait()
        _signal(self._group, signal.SIGKILL)
        self._process.kill()  # The server may have left the group.


def _signal(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


@asynccontextmanager
async def _process_group() -> AsyncIterator[int]:
    """Give the id of a new process group, which is killed when the block or the host ends."""
    leader = await trio.lowlevel.open_process(
        _GROUP_LEADER, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0
    )
    try:
        yield leader.pid
    finally:
        _signal(leader.pid, signal.SIGKILL)
        assert leader.stdin
        with trio.CancelScope(shield=True):
            await leader.stdin.aclose()
            await leader.wait()


@asynccontextmanager
async def open_process(
    config: ServerConfig, folder: Path, log: ServerLog
) -> AsyncIterator[ProcessWire]:
    """Run a server. It gets its `env` and a few harmless variables, and no secret of the host's."""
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
