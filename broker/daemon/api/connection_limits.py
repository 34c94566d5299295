"""Bound the connections that one party holds, whether or not they ever carry a request."""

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


def doorway(
    runner: web.AppRunner, party_of: Callable[[asyncio.Transport], Hashable], most: Callable[[], int]
) -> Callable[[], asyncio.Protocol]:
    """A protocol factory that passes connections on to the runner."""
    held: defaultdict[Hashable, list[asyncio.Transport]] = defaultdict(list)

    class Doorway(asyncio.Protocol):
        def connection_made(self, transport: asyncio.BaseTransport) -> None:
            assert isinstance(transport, asyncio.Transport) and runner.server
            theirs = held[party_of(transport)]
            # One that is closing with a reply unread still has its descriptor.
            theirs[:] = [each for each in theirs if not each.is_closing() or each.get_write_buffer_size()]
            if len(theirs) >= most():
                transport.write(_REFUSAL)
                transport.close()
                return
            theirs.append(transport)
            transport.set_protocol(handler := runner.server())
            handler.connection_made(transport)

    return Doorway
