"""Shells on this machine, and the channel to any local process."""

import asyncio
import contextlib
import os
from asyncio.subprocess import PIPE, STDOUT, Process, SubprocessStreamProtocol
from typing import cast

from broker.model.units import MIB
from broker.remote.transports.base import Channel, LoginError

_EXIT_WAIT_S = 1


class ProcessChannel:
    def __init__(self, transport: asyncio.SubprocessTransport, process: Process) -> None:
        assert process.stdin and process.stdout
        self._transport = transport
        self._process = process
        self._stdin = process.stdin
        self._stdout = process.stdout

    @classmethod
    async def start(cls, *command: str, cwd: str) -> "ProcessChannel":
        """In a session of its own, so that a Ctrl-C meant for the daemon reaches no job."""
        loop = asyncio.get_running_loop()
        try:
            transport, protocol = await loop.subprocess_exec(
                lambda: SubprocessStreamProtocol(MIB, loop),
                *command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=STDOUT,
                cwd=cwd,
                start_new_session=True,
            )
        except OSError as error:
            raise LoginError(f"cannot start {command[0]}: {error}") from None
        return cls(transport, Process(transport, protocol, loop))

    async def read(self) -> bytes:
        return await self._stdout.read(MIB)

    async def write(self, data: bytes) -> None:
        self._stdin.write(data)
        await self._stdin.drain()

    def write_eof(self) -> None:
        self._stdin.write_eof()

    def at_eof(self) -> bool:
        return self._stdout.at_eof()

    async def close(self) -> None:
        if not self._stdin.is_closing():
            self._stdin.transport.abort()
        cast(asyncio.ReadTransport, self._transport.get_pipe_transport(1)).close()
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _EXIT_WAIT_S)
        finally:
            self._transport.close()  # kills the process if it is still there
        await self._process.wait()


class LocalConnection:
    async def open(self) -> Channel:
        return await ProcessChannel.start("sh", cwd=os.sep)  # the shell goes home by itself, if it can

    async def wait_lost(self) -> str:
        return await asyncio.Future[str]()

    async def close(self) -> None:
        """Nothing is held but the shells."""
