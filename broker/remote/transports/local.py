"""The transport for a site on this machine, and the channel to any local process."""

import asyncio
import contextlib
import os
import pwd
from asyncio.subprocess import PIPE, STDOUT, Process, SubprocessStreamProtocol
from collections.abc import Mapping
from typing import cast

from broker.model.units import MIB
from broker.remote.transports.base import Channel, LoginError

_EXIT_WAIT_S = 1
_INHERITED = ("HOME", "PATH", "LANG", "TZ")
_LOGIN_PATH = "/usr/local/bin:/usr/bin:/bin"


class ProcessChannel:
    def __init__(self, transport: asyncio.SubprocessTransport, process: Process) -> None:
        assert process.stdin and process.stdout
        self._transport = transport
        self._process = process
        self._stdin = process.stdin
        self._stdout = process.stdout

    @classmethod
    async def start(cls, *command: str, cwd: str, env: Mapping[str, str] | None = None) -> "ProcessChannel":
        """Start a new session, so that a Ctrl-C meant for the daemon reaches no job."""
        loop = asyncio.get_running_loop()
        try:
            transport, protocol = await loop.subprocess_exec(
                lambda: SubprocessStreamProtocol(MIB, loop),
                *command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=STDOUT,
                cwd=cwd,
                env=env,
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
            self._transport.close()  # This kills the process if it is still running.
        await self._process.wait()


class LocalConnection:
    async def open(self) -> Channel:
        # The shell changes to the home directory by itself, if that exists.
        return await ProcessChannel.start("sh", cwd=os.sep, env=await asyncio.to_thread(_session_environment))

    async def wait_lost(self) -> str:
        return await asyncio.Future[str]()

    async def close(self) -> None:
        """There is no connection to close, and the pool closes the shells."""


def _session_environment() -> dict[str, str]:
    """Imitate sshd. The daemon's other variables come from whoever started it, and may hold secrets."""
    variables = {"PATH": _LOGIN_PATH, "broker_login_path": _LOGIN_PATH}
    with contextlib.suppress(KeyError):  # A container may run under a uid that has no account.
        account = pwd.getpwuid(os.getuid())
        name = account.pw_name
        variables |= {"HOME": account.pw_dir, "USER": name, "LOGNAME": name, "SHELL": account.pw_shell}
    return variables | {name: os.environ[name] for name in _INHERITED if name in os.environ}
