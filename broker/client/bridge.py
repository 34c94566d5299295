"""The gateway's end of an `ssh://` connection. It joins each stream to the socket of the user's daemon."""

import asyncio
import json
import socket
import sys
from functools import partial

from broker.client.connection import Connection, dial
from broker.client.frame_streams import Stream
from broker.client.multiplexer import GREETING, START, Multiplexer
from broker.config.paths import locate
from broker.model.errors import BrokerError


async def serve_session() -> None:
    sys.stdout.buffer.write(GREETING)
    sys.stdout.buffer.flush()
    session = Multiplexer(sys.stdin.buffer, sys.stdout.buffer)
    await session.run(partial(_accept, session))


async def _accept(session: Multiplexer, stream: Stream, payload: bytes) -> None:
    try:
        peer = await asyncio.to_thread(_reach_daemon, payload == START)
    except BrokerError as error:
        body = json.dumps({"code": error.code, "message": f"at the gateway, {error}"}).encode()
        head = b"HTTP/1.1 502 Bad Gateway\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(body)
        await session.refuse(stream, head + body)
    else:
        await session.carry(stream, *await asyncio.open_unix_connection(sock=peer))


def _reach_daemon(autostart: bool) -> socket.socket:
    # With paths, a connection ignores BROKER_URL, which shared dotfiles may set at the gateway too.
    connection = Connection(locate(), autostart=autostart)
    while not (peer := dial(connection.paths.socket)):
        connection.ensure_daemon()
    return socket.socket(fileno=peer.detach())
