"""Listen on the API's Unix socket, and on the port for Prometheus."""

import asyncio
import os
import socket
import struct
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, closing, suppress

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from msgspec.structs import replace

from broker.client.connection import dial
from broker.config.paths import SocketAddress
from broker.daemon.api.application import ALL_ROUTES, application
from broker.daemon.api.router import CALLER, refusal
from broker.daemon.api.routes import health
from broker.daemon.context import Daemon
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.model.errors import BrokerError, UnavailableError, WrongStateError
from broker.model.views import Problem

_CREDENTIALS = struct.Struct("3I")  # pid, uid, gid
_LAST_REPLIES_S = 0.1
_BACKLOG = 4096
SPARE_CONNECTIONS = 200  # Each user has this many beyond `max_open`. The metrics port has this many in all.
_PROBLEM = msgspec.json.encode(
    Problem("unavailable", "too many connections are open; close some, or end the program that holds them")
)
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%s" % (len(_PROBLEM), _PROBLEM)
)


def _pid_and_uid(connection: asyncio.BaseTransport | web.Request) -> tuple[int, int]:
    peer: socket.socket = connection.get_extra_info("socket")
    credentials = peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return _CREDENTIALS.unpack(credentials)[:2]


def _uid_of(connection: asyncio.BaseTransport) -> int:
    return _pid_and_uid(connection)[1]


def _by_peer(daemon: Daemon) -> Middleware:
    """The kernel says who is calling. A personal daemon keeps others out, whatever its socket's mode."""

    @web.middleware
    async def identify(request: web.Request, handler: Handler) -> web.StreamResponse:
        pid, uid = _pid_and_uid(request)
        try:
            if isinstance(daemon.agents, MultiuserRegistry):
                request[CALLER] = replace(await daemon.agents.identify(uid), pid=pid)
            elif uid in (os.geteuid(), 0):
                request[CALLER] = replace(daemon.owner, pid=pid)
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
    """An inherited socket stays in place afterwards, so that clients queue there for the next daemon."""
    path = daemon.paths.socket
    app = application(daemon, ALL_ROUTES)
    app.middlewares.append(_by_peer(daemon))

    def most() -> int:
        service = daemon.settings.service
        return service.max_open + SPARE_CONNECTIONS if service else sys.maxsize

    async with running(app) as runner:
        factory = limit_connections(runner, _uid_of, most) if daemon.settings.service else runner.server
        assert factory
        server = await asyncio.get_running_loop().create_server(
            factory, sock=inherited or _bind(path), backlog=_BACKLOG
        )
        try:
            yield
        finally:
            server.close()
            if not inherited:
                with suppress(OSError):
                    os.unlink(path)


def bind_for_all(path: str) -> socket.socket:
    """Bind a service's socket. Root does so before the state is locked, and the socket outlives a stop."""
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
            os.unlink(path)  # This daemon holds the lock, so the socket is a killed daemon's.
        with SocketAddress(path) as address:
            listener.bind(address)
        os.chmod(path, 0o600)  # This is in time, because nobody can connect before `listen`.
    except OSError as error:
        listener.close()
        raise UnavailableError(
            f"cannot make the socket {path} ({error.strerror}); set BROKER_HOME elsewhere"
        ) from None
    return listener


@asynccontextmanager
async def metrics_port(daemon: Daemon) -> AsyncIterator[None]:
    if not (address := daemon.settings.metrics_listen):
        yield
        return
    async with running(application(daemon, health.routes)) as runner:
        factory = limit_connections(runner, lambda _: "anyone", lambda: SPARE_CONNECTIONS)
        try:
            server = await asyncio.get_running_loop().create_server(factory, *address)
        except OSError as error:
            raise UnavailableError(
                f"cannot serve metrics on {address[0]}:{address[1]} ({error.strerror}); "
                f"change `listen` under [metrics] in {daemon.paths.config}"
            ) from None
        with closing(server):
            daemon.metrics_address = "{}:{}".format(*server.sockets[0].getsockname())
            yield


def limit_connections(
    runner: web.AppRunner, client_of: Callable[[asyncio.Transport], Hashable], most: Callable[[], int]
) -> Callable[[], asyncio.Protocol]:
    """Return a protocol factory that refuses a client's surplus connections, even those that stay silent."""
    held: defaultdict[Hashable, list[asyncio.Transport]] = defaultdict(list)

    class Limiter(asyncio.Protocol):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            assert isinstance(transport, asyncio.Transport) and runner.server
            theirs = held[client_of(transport)]
            # A closing connection keeps its descriptor until its reply has been read.
            theirs[:] = [each for each in theirs if not each.is_closing() or each.get_write_buffer_size()]
            if len(theirs) >= most():
                transport.write(_REFUSAL)
                transport.close()
                return
            theirs.append(transport)
            transport.set_protocol(handler := runner.server())
            handler.connection_made(transport)

    return Limiter
