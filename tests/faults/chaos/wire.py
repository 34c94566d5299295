"""The network between the daemon and one site, which can be cut in the middle of a transfer."""

import socket
import threading
import time
from contextlib import suppress

from broker.model.units import MIB

BURST, BURST_S = MIB, 2


class Wire:
    def __init__(self, site_port):
        self.bytes = {"up": 0, "down": 0}
        self.traps = {}  # by direction: called during a burst, and true if that is to be cut
        self._site_port = site_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            threading.Thread(target=self._connect, args=self._listener.accept()[:1], daemon=True).start()

    def _connect(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._site_port)) as far:
            upward = threading.Thread(target=self._carry, args=(near, far, "up"), daemon=True)
            upward.start()
            self._carry(far, near, "down")
            upward.join()

    def _carry(self, source, sink, direction):
        burst, since = 0, time.monotonic()
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(256 * 1024):
                if time.monotonic() > since + BURST_S:
                    burst, since = 0, time.monotonic()
                burst += len(data)
                self.bytes[direction] += len(data)
                if burst > BURST and (trap := self.traps.get(direction)) and trap():
                    break
                sink.sendall(data)
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
