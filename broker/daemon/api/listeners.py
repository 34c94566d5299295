"""The daemon's two doors: the owner's socket, and the port for Prometheus."""

import asyncio
import os
import socket
import struct
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from broker.client.connection import dial
from broker.config.paths import SocketAddress
from broker.daemon.api.connection_limits import doorway
from broker.daemon.api.identity import CALLER
from broker.daemon.api.routes import health
from broker.daemon.api.routes.router import refusal
from broker.daemon.api.routes.service import ALL_ROUTES, application
from broker.daemon.context import Daemon
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.model.errors import BrokerError, UnavailableError, WrongStateError

_CREDENTIALS = struct.Struct("3I")  # pid, uid, gid
_LAST_REPLIES_S = 0.1
_BACKLOG = 4096
SPARE_CONNECTIONS = 200  # for each user beyond `max_open`, and for the metrics port in all


def _uid_of(connection: asyncio.BaseTransport | web.Request) -> int:
    peer: socket.socket = connection.get_extra_info("socket")
    _, uid, _ = _CREDENTIALS.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return int(uid)


def _by_peer(daemon: Daemon) -> Middleware:
    """The kernel says who is calling. A personal daemon keeps others out, whatever its socket's mode."""

    @web.middleware
    async def identify(request: web.Request, handler: Handler) -> web.StreamResponse:
        uid = _uid_of(request)
        try:
            if isinstance(daemon.agents, MultiuserRegistry):
                request[CALLER] = await daemon.agents.identify(uid)
            elif uid in (os.geteuid(), 0):
                request[CALLER] = daemon.owner
            else:
                raise BrokerError("this daemon is another user's; unset BROKER_HOME to use your own")
        except BrokerError as error:
            return refusal(error)
        return await handler(request)

    return identify


@asynccontextmanager
async def running(app: web.Application) -> AsyncIterator[web.AppRunner]:
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=_LAST_REPLIES_S)
    await runner.setup()
    try:
        yield runner
    finally:
        await runner.cleanup()


@asynccontextmanager
async def api_socket(daemon: Daemon, inherited: socket.socket | None) -> AsyncIterator[None]:
    """An inherited socket stays in place afterwards: clients queue there for the next daemon."""
    path = daemon.paths.socket
    app = application(daemon, ALL_ROUTES)
    app.middlewares.append(_by_peer(daemon))

    def most() -> int:
        service = daemon.agents.settings.service
        return service.max_open + SPARE_CONNECTIONS if service else sys.maxsize

    async with running(app) as runner:
        door = doorway(runner, _uid_of, most) if daemon.agents.settings.service else runner.server
        assert door
        server = await asyncio.get_running_loop().create_server(
            door, sock=inherited or _bind(path), backlog=_BACKLOG
        )
        try:
            yield
        finally:
            server.close()
            if not inherited:
                with suppress(OSError):
                    os.unlink(path)


def bind_for_all(path: str) -> socket.socket:
    """A service's socket. Root makes it, before the state is locked, and it stays when the service stops."""
    if peer := dial(path):
        peer.close()
        raise WrongStateError(f"another daemon answers on {path}; `broker stop` ends it")
    with suppress(OSError):
        os.mkdir(os.path.dirname(path))
        os.chmod(os.path.dirname(path), 0o755)
    listener = _bind(path)
    os.chmod(path, 0o666)
    return listener


def _bind(path: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        with suppress(FileNotFoundError):
            os.unlink(path)  # left by a daemon that was killed: the lock is ours
        with SocketAddress(path) as address:
            listener.bind(address)
        os.chmod(path, 0o600)  # nobody can connect before `listen`
    except OSError as error:
        listener.close()
        raise UnavailableError(
            f"cannot make the socket {path} ({error.strerror}); set BROKER_HOME elsewhere"
        ) from None
    return listener


@asynccontextmanager
async def metrics_port(daemon: Daemon) -> AsyncIterator[None]:
    if not (address := daemon.agents.settings.metrics_listen):
        yield
        return
    async with running(application(daemon, health.routes)) as runner:
        door = doorway(runner, lambda _: "anyone", lambda: SPARE_CONNECTIONS)
        try:
            server = await asyncio.get_running_loop().create_server(door, *address)
        except OSError as error:
            raise UnavailableError(
                f"cannot serve metrics on {address[0]}:{address[1]} ({error.strerror}); "
                f"change `listen` under [metrics] in {daemon.paths.config}"
            ) from None
        with closing(server):
            daemon.metrics_address = "{}:{}".format(*server.sockets[0].getsockname())
            yield
