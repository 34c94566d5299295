"""The daemon's end of each user's worker, which is started when it is first needed, and again if it ends."""

import asyncio
import logging
import os
import pwd
import socket
import time
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from typing import Any, cast

from broker.daemon.shared.peer import Peer
from broker.daemon.shared.spawner import is_person
from broker.model.errors import BrokerError, ForbiddenError
from broker.staging.executor import LocalExecutor, PeerLostError, UserExecutor
from broker.staging.url_buffer import UrlBuffer
from broker.staging.user_store import URL_BUFFER

log = logging.getLogger(__name__)

PING_S, SILENCE_S = 10, 60  # its user can stop a worker, and must not hold up others with that
RESTART_S = 2
MOST_LOGGED = 200  # lines


class Workers:
    def __init__(self, spawner: socket.socket, installation: str) -> None:
        self._spawner, self._installation = spawner, installation
        self._workers: dict[str, Worker] = {}

    def of(self, user: str) -> UserExecutor:
        if user not in self._workers:
            try:
                account = pwd.getpwnam(user)
            except KeyError:
                raise PeerLostError(f"the account {user} is gone; cancel its jobs") from None
            if not is_person(account.pw_uid) or account.pw_uid == os.geteuid():
                raise ForbiddenError(f"{user} is a system account, and can have no jobs; use your own")
            directory = f"{account.pw_dir}/.local/state/broker/{self._installation}"
            self._workers[user] = Worker(self._spawner, account, directory)
        return cast(UserExecutor, self._workers[user])


class Worker:
    def __init__(self, spawner: socket.socket, account: pwd.struct_passwd, directory: str) -> None:
        self.directory, self.url_buffer = directory, UrlBuffer(f"{directory}/{URL_BUFFER}")
        self._spawner, self._uid, self._name = spawner, account.pw_uid, f"the worker of {account.pw_name}"
        self._peer: Peer | None = None
        self._starting = asyncio.Lock()
        self._next_start = 0.0
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self, task: Callable[..., Any], /, *arguments: Any, **_: Any) -> Any:
        async with self._starting:
            if not self._peer or self._peer.lost.is_set():
                await asyncio.sleep(self._next_start - time.monotonic())
                self._next_start = time.monotonic() + RESTART_S
                self._peer = await self._start()
        return await self._peer.call(task, *arguments)

    async def in_thread(self, task: Callable[..., Any], *arguments: Any) -> Any:
        return await self.run(task, *arguments)

    briefly = in_thread

    async def _start(self) -> Peer:
        (ours, theirs), (heard, said) = socket.socketpair(), socket.socketpair()
        try:
            with theirs, said:
                socket.send_fds(self._spawner, [b"%d" % self._uid], [theirs.fileno(), said.fileno()])
        except OSError as error:
            ours.close()
            heard.close()
            raise PeerLostError(
                f"the spawner does not answer ({error.strerror}); restart the service"
            ) from None
        streams = await asyncio.open_unix_connection(sock=ours, limit=2**21)
        streams[1].write(os.fsencode(self.directory) + b"\0")
        peer = Peer(streams, self._name)
        for work in (peer.listen(), self._log(heard), self._watch(peer)):
            self._keep(work)
        return peer

    def _keep(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _log(self, errors: socket.socket) -> None:
        reader, writer = await asyncio.open_unix_connection(sock=errors)
        with closing(writer), suppress(OSError, ValueError):
            for _ in range(MOST_LOGGED):
                if line := await reader.readline():
                    log.warning("%s: %.500r", self._name, line.decode(errors="replace").rstrip())

    async def _watch(self, peer: Peer) -> None:
        with suppress(BrokerError), closing(peer):
            while True:
                await asyncio.sleep(PING_S)
                limit = asyncio.get_running_loop().call_later(SILENCE_S, peer.close)
                await peer.call(ping)
                limit.cancel()


async def ping(executor: LocalExecutor) -> None:
    pass
