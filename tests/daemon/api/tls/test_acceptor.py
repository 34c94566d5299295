"""The bounds on idle TLS connections, and where the trust files are read."""

import asyncio
import os
import socket
import ssl
import threading
from contextlib import asynccontextmanager

import pytest

from broker.config.tables import Remote
from broker.daemon.api.tls import acceptor
from broker.daemon.api.tls.trust import Trust
from tests.daemon.api.tls.authority import Identity

CA = Identity("CN=Authority,O=Example")


@pytest.fixture
def trust(tmp_path):
    host = CA.host()
    (pem := tmp_path / "host.pem").write_bytes(host.chain + host.private)
    (ca := tmp_path / "ca.pem").write_bytes(CA.chain)
    (gridmap := tmp_path / "gridmap").touch()
    return Trust(Remote(("127.0.0.1", 0), str(pem), str(pem), str(ca), str(gridmap)))


@pytest.fixture
def client_context(tmp_path):
    alice = CA.issue("Alice")
    (pem := tmp_path / "alice.pem").write_bytes(alice.chain + alice.private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=CA.chain.decode())
    context.load_cert_chain(pem)
    return context


@asynccontextmanager
async def echo_server(trust):
    """It admits a connection at its first bytes."""

    class Echo(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            accepting.admit(self)
            self.transport.write(data)

    accepting, writers = acceptor.Acceptor(Echo, trust.context_for_handshake), []

    async def connect(**settings):
        reader, writer = await asyncio.open_connection(*listener.getsockname(), **settings)
        writers.append(writer)
        return reader, writer

    with socket.create_server(("127.0.0.1", 0)) as listener:
        accepting.listen(listener)
        try:
            yield connect
        finally:
            for writer in writers:
                writer.close()
            await accepting.stop()


async def echoes(reader, writer):
    writer.write(b"x")
    return await reader.read(1) == b"x"


async def test_silent_connections_are_closed_and_a_request_is_not(trust, client_context, monkeypatch):
    async with echo_server(trust) as connect:
        monkeypatch.setattr(acceptor, "IDLE_S", 2)
        assert await echoes(*(busy := await connect(ssl=client_context)))
        (before_handshake, _), (after_handshake, _) = await connect(), await connect(ssl=client_context)
        assert (await before_handshake.read(), await after_handshake.read()) == (b"", b"")
        assert await echoes(*busy)


async def test_the_address_with_the_most_idle_connections_loses_its_oldest(
    trust, client_context, monkeypatch
):
    monkeypatch.setattr(acceptor, "MOST_IDLE", 3)
    async with echo_server(trust) as connect:
        other = await connect(ssl=client_context, local_addr=("127.0.0.2", 0))
        oldest, second, _ = [await connect(ssl=client_context) for _ in range(3)]
        assert await oldest[0].read() == b""
        assert await echoes(*other)
        assert await echoes(*second)


async def test_the_trust_files_are_not_looked_at_on_the_event_loop(trust, monkeypatch):
    threads, stat = set(), os.stat
    monkeypatch.setattr(os, "stat", lambda *a, **k: threads.add(threading.current_thread()) or stat(*a, **k))
    await trust.context(), await trust.gridmap()
    monkeypatch.undo()
    assert threads
    assert threading.current_thread() not in threads
