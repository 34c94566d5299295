"""The daemon's two doors: the owner's socket, and the port for Prometheus."""

import os
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from broker.config.paths import SocketAddress
from broker.daemon.context import Daemon
from broker.daemon.routes import health
from broker.daemon.routes.routing import refusal
from broker.daemon.routes.service import ALL_ROUTES, application
from broker.model.errors import BrokerError, UnavailableError

_CREDENTIALS = struct.Struct("3I")  # pid, uid, gid
_LAST_REPLIES_S = 0.1


@web.middleware
async def _owner_only(request: web.Request, handler: Handler) -> web.StreamResponse:
    """The socket's mode keeps others out already. This holds even if someone loosens that."""
    peer = request.get_extra_info("socket")
    _, uid, _ = _CREDENTIALS.unpack(peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    if uid not in (os.geteuid(), 0):
        return refusal(BrokerError("this daemon is another user's; unset BROKER_HOME to use your own"))
    return await handler(request)


@asynccontextmanager
async def _running(app: web.Application) -> AsyncIterator[web.AppRunner]:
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
    app.middlewares.append(_owner_only)
    async with _running(app) as runner:
        await web.SockSite(runner, inherited or _bind(path), backlog=4096).start()
        try:
            yield
        finally:
            if not inherited:
                with suppress(OSError):
                    os.unlink(path)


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
    async with _running(application(daemon, health.routes)) as runner:
        if address := daemon.agents.settings.metrics_listen:
            try:
                await web.TCPSite(runner, *address).start()
            except OSError as error:
                raise UnavailableError(
                    f"cannot serve metrics on {address[0]}:{address[1]} ({error.strerror}); "
                    f"change `listen` under [metrics] in {daemon.paths.config}"
                ) from None
            daemon.metrics_address = "{}:{}".format(*runner.addresses[0])
        yield
