"""A relay in front of the lab's Grid Engine login, which can stall an upload and cut the connection."""

import socket
import time
from contextlib import contextmanager, suppress
from threading import Thread

from tests.lab import lab

PORT = 2202


class Relay:
    def __init__(self, listener, directory):
        self.allowance = None  # A connection stalls once it has carried this many bytes to the site.
        self._listener, self._sockets = listener, []
        config = lab.SSH_CONFIG.read_text().replace(f"Port {PORT}", f"Port {listener.getsockname()[1]}")
        hosts = (
            (lab.LAB_DIR / "known_hosts").read_text().replace(f":{PORT} ", f":{listener.getsockname()[1]} ")
        )
        (directory / "known_hosts").write_text(hosts)
        (directory / "ssh_config").write_text(config.replace(f"{lab.LAB_DIR}/known", f"{directory}/known"))
        self.site = {"ssh_config": str(directory / "ssh_config")}

    def serve(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                self._sockets += (near, far := socket.create_connection(("127.0.0.1", PORT)))
                for ends in ((near, far), (far, near)):
                    Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        carried = 0
        with suppress(OSError):
            while data := source.recv(2**16):
                while self.allowance and carried > self.allowance:
                    time.sleep(0.02)
                target.sendall(data)
                carried += len(data)

    def cut(self):
        while self._sockets:
            with self._sockets.pop() as each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


@contextmanager
def relay_to_lab(directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        Thread(target=(relay := Relay(listener, directory)).serve, daemon=True).start()
        try:
            yield relay
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            relay.cut()
