"""Limit the connections that one client holds, whether or not they ever carry a request."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Hashable

import msgspec
from aiohttp import web

from broker.model.views import Problem

_PROBLEM = msgspec.json.encode(
    Problem("unavailable", "too many connections are open; close some, or end the program that holds them")
)
_REFUSAL = (
    b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json\r\n"
    b"Content-Length: %d\r\n\r\n%s" % (len(_PROBLEM), _PROBLEM)
)


def limit_connections(
    runner: web.AppRunner, client_of: Callable[[asyncio.Transport], Hashable], most: Callable[[], int]
) -> Callable[[], asyncio.Protocol]:
    """Return a protocol factory that refuses a client's surplus connections, and serves the rest."""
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
