"""Serve the API on a TLS port, and tell the routes who is calling."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from broker.daemon.api.application import ALL_ROUTES, application
from broker.daemon.api.listeners import running
from broker.daemon.api.router import CALLER, refusal
from broker.daemon.api.tls.acceptor import Acceptor
from broker.daemon.api.tls.chains import identity_of, verified_chain
from broker.daemon.api.tls.trust import Trust
from broker.daemon.context import Daemon
from broker.daemon.multiuser.registry import MultiuserRegistry
from broker.daemon.multiuser.spawner import is_person
from broker.model.callers import Caller
from broker.model.errors import BrokerError, ForbiddenError, UnavailableError

log = logging.getLogger(__name__)


@asynccontextmanager
async def remote_port(daemon: Daemon) -> AsyncIterator[None]:
    if not (remote := daemon.settings.remote):
        yield
        return
    trust = Trust(remote)
    await trust.context(), await trust.gridmap()
    app = application(daemon, ALL_ROUTES)
    app.middlewares.append(_by_certificate(daemon, trust, lambda protocol: acceptor.admit(protocol)))
    async with running(app) as runner, AsyncExitStack() as opened:
        assert runner.server
        acceptor = Acceptor(runner.server, trust.context_for_handshake)
        try:
            found = await asyncio.get_running_loop().getaddrinfo(*remote.listen, type=socket.SOCK_STREAM)
            listeners = [
                opened.enter_context(socket.create_server(address, family=family))
                for family, *_, address in dict.fromkeys(found)
            ]
        except OSError as error:
            raise UnavailableError(
                f"cannot serve remote clients on {remote.listen[0]}:{remote.listen[1]} ({error.strerror}); "
                f"change `listen` under [remote] in {daemon.paths.config}"
            ) from None
        opened.push_async_callback(acceptor.stop)
        for listener in listeners:
            acceptor.listen(listener)
            log.info("listening for remote clients on %s:%d", *listener.getsockname()[:2])
        yield


def _by_certificate(
    daemon: Daemon, trust: Trust, admit: Callable[[asyncio.BaseProtocol], None]
) -> Middleware:
    @web.middleware
    async def identify(request: web.Request, handler: Handler) -> web.StreamResponse:
        tls = request.get_extra_info("ssl_object")
        try:
            if not tls or tls.context is not await trust.context():
                raise UnavailableError("the service's certificates have changed since you connected; repeat")
            name = identity_of(verified_chain(tls))
            request[CALLER] = await _caller(daemon, name, (await trust.gridmap()).account_of(name))
        except BrokerError as error:
            log.warning("a remote client at %s is refused: %r", request.remote, str(error))
            response: web.StreamResponse = refusal(error)
        else:
            admit(request.protocol)
            response = await handler(request)
        response.force_close()
        return response

    return identify


async def _caller(daemon: Daemon, name: str, account: str | None) -> Caller:
    if account is None:
        raise ForbiddenError(f'"{name}" is not in the grid-mapfile; ask the administrator to add it')
    service = daemon.settings.service
    if isinstance(daemon.agents, MultiuserRegistry):
        caller = await daemon.agents.identify(account)
    elif account == daemon.owner.name:
        caller = daemon.owner
    else:
        raise ForbiddenError(f'"{name}" is mapped to {account}, but this daemon serves only its owner')
    if caller.uid == 0 or (service and (caller.uid == os.geteuid() or not is_person(caller.uid))):
        raise ForbiddenError(
            f'"{name}" is mapped to {account}, which no remote client may be; ask for an account of your own'
        )
    return caller
