"""A server on loopback that receives what Apprise sends to a `json://` URL."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.cli.driver import until

TOKEN = "t0ken-in-the-path"


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (status := self.server.status) == 200:
            self.server.received.append(message | {"path": self.path, "uid": self._peer_uid()})
        self.send_response(status)
        self.end_headers()

    def _peer_uid(self):
        ends = [f"0100007F:{port:04X}" for port in (self.client_address[1], self.server.server_port)]
        sockets = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        return next(int(fields[7]) for fields in sockets if fields[1:3] == ends)

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.received = 200, []
        self.url = f"json://127.0.0.1:{self.server_port}/{TOKEN}"

    def messages(self, count):
        return until(lambda: len(self.received) >= count and self.received)


@contextmanager
def receiving():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
