"""The daemon's end of each user's worker, which is started when it is first needed, and again if it ends."""

import asyncio
import logging
import os
import pwd
import socket
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from broker.daemon.multiuser.accounts import Accounts
from broker.daemon.multiuser.rpc import RpcChannel
from broker.daemon.multiuser.spawner import is_person
from broker.model.errors import BrokerError, ForbiddenError
from broker.staging.executor import LocalExecutor, PeerLostError
from broker.staging.servers.url_buffer import UrlBuffer
from broker.staging.threads import in_thread
from broker.staging.user_store import URL_BUFFER
from broker.tasks import SupervisedTasks

log = logging.getLogger(__name__)

PING_S, SILENCE_S = 10, 60  # A user can stop their own worker, which must not hold up others.
RESTART_S = 2
MOST_LOGGED_LINES = 200


def _existing(entry: pwd.struct_passwd | None, user: str) -> pwd.struct_passwd:
    if not entry:
        raise PeerLostError(f"the account {user} is gone; cancel its jobs")
    return entry


class WorkerExecutor:
    def __init__(self, spawner: socket.socket, accounts: Accounts, user: str, installation: str) -> None:
        account = _existing(accounts.entries.get(user), user)
        if not is_person(account.pw_uid) or account.pw_uid == os.geteuid():
            raise ForbiddenError(f"{user} is a system account, and can have no jobs; use your own")
        self.directory = f"{account.pw_dir}/.local/state/broker/{installation}"
        self.url_buffer = UrlBuffer(f"{self.directory}/{URL_BUFFER}")
        self._spawner, self._accounts, self._user = spawner, accounts, user
        self._name = f"the worker of {user}"
        self._is_dismissed = False
        self._groups: set[int] = set()
        self._channel: RpcChannel | None = None
        self._starting = asyncio.Lock()
        self._next_start = 0.0
        self._tasks = SupervisedTasks(self._name)

    async def run(self, task: Callable[..., Any], /, *arguments: Any, **_: Any) -> Any:
        async with self._starting:
            if self._is_dismissed and (cause := self._accounts.barred.get(self._user)):
                raise PeerLostError(cause)
            if not self._channel or self._channel.lost.is_set():
                await asyncio.sleep(self._next_start - time.monotonic())
                self._next_start = time.monotonic() + RESTART_S
                self._channel = await self._start()
        return await self._channel.call(task, *arguments)

    in_thread = run  # The worker runs a function in a thread unless it is a coroutine function.

    def set_dismissed(self, is_dismissed: bool) -> None:
        """A dismissed worker ends, and does not start again while its user is barred."""
        self._is_dismissed = is_dismissed
        if is_dismissed and self._channel:
            self._channel.close()

    async def end_if_outdated(self) -> None:
        """A process keeps the uid and the groups that it started with, so it must not outlast either."""
        if (channel := self._channel) and not channel.lost.is_set():
            with suppress(PeerLostError):
                if self._groups <= (await in_thread(self._identity))[1]:
                    return
            channel.close()

    def _identity(self) -> tuple[int, set[int]]:
        entry = _existing(self._accounts.entry_of(self._user), self._user)
        return entry.pw_uid, set(os.getgrouplist(entry.pw_name, entry.pw_gid))

    async def _start(self) -> RpcChannel:
        uid, self._groups = await in_thread(self._identity)
        (ours, theirs), (heard, said) = socket.socketpair(), socket.socketpair()
        try:
            with theirs, said:
                socket.send_fds(self._spawner, [b"%d" % uid], [theirs.fileno(), said.fileno()])
        except OSError as error:
            ours.close()
            heard.close()
            raise PeerLostError(
                f"the spawner does not answer ({error.strerror}); restart the service"
            ) from None
        streams = await asyncio.open_unix_connection(sock=ours, limit=2**21)
        streams[1].write(os.fsencode(self.directory) + b"\0")
        channel = RpcChannel(streams, self._name)
        for work in (channel.listen(), self._log(heard), self._watch(channel)):
            self._tasks.start(work)
        return channel

    async def _log(self, errors: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=errors)
        with closing(writer), suppress(OSError, ValueError):
            for _ in range(MOST_LOGGED_LINES):
                if line := await reader.readline():
                    log.warning("%s: %.500r", self._name, line.decode(errors="replace").rstrip())

    async def _watch(self, channel: RpcChannel) -> None:
        with suppress(BrokerError), closing(channel):
            while True:
                await asyncio.sleep(PING_S)
                limit = asyncio.get_running_loop().call_later(SILENCE_S, channel.close)
                await channel.call(ping)
                limit.cancel()


async def ping(executor: LocalExecutor) -> None:
    pass
