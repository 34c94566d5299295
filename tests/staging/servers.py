"""Real servers on loopback, each over one directory. The account is USER with PASSWORD."""

import asyncio
import base64
import subprocess
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from ssl import PROTOCOL_TLS_SERVER, SSLContext
from urllib.parse import quote

import asyncssh
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

USER, PASSWORD = "me", "s3cret/@:x"
LOGIN = f"{USER}:{quote(PASSWORD, safe='')}"


class _Web(SimpleHTTPRequestHandler):
    """`server.faults[path]` is a status, "cut", or an event to wait for."""

    def do_GET(self):
        if self._admit():
            super().do_GET()

    def do_PUT(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if self._admit():
            path = Path(self.translate_path(self.path))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
            self._answer(201)

    def _admit(self):
        self.server.requests.append((self.command, self.path))
        fault = self.server.faults.get(self.path)
        if (
            self.headers["Authorization"]
            != f"Basic {base64.b64encode(f'{USER}:{PASSWORD}'.encode()).decode()}"
        ):
            return self._answer(401)
        if isinstance(fault, threading.Event):
            return fault.wait(200)
        if fault == "cut":
            return self._answer(200, promised=100)
        return self._answer(fault) if fault else True

    def _answer(self, status, promised=0):
        self.send_response(status)
        self.send_header("Content-Length", str(promised))
        self.end_headers()

    def log_message(self, *_):
        pass


def certificate(path):
    """Writes a key and a certificate for 127.0.0.1 into one file."""
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-subj", f"/CN={path.stem}", "-keyout", "-"]
    path.write_bytes(subprocess.run(command, check=True, capture_output=True).stdout)
    return path


@contextmanager
def web(root, pem=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), lambda *given: _Web(*given, directory=root)) as server:
        if pem:
            (context := SSLContext(PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.faults, server.requests = {}, []
        server.url = f"http{'s' if pem else ''}://{LOGIN}@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def ftp(root):
    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0.01

    Handler.authorizer.add_user(USER, PASSWORD, str(root), perm="elradfmw")
    server, stop = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop()), threading.Event()

    def serve():
        while not stop.is_set():
            server.ioloop.loop(0.05, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve, daemon=True)).start()
    try:
        yield f"ftp://{LOGIN}@127.0.0.1:{server.address[1]}"
    finally:
        stop.set()
        thread.join()


class _Account(asyncssh.SSHServer):
    def password_auth_supported(self):
        return True

    def validate_password(self, username, password):
        return (username, password) == (USER, PASSWORD)


@contextmanager
def sftp(root, known_hosts=None):
    key, loop = asyncssh.generate_private_key("ssh-ed25519"), asyncio.new_event_loop()

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            0,
            server_factory=_Account,
            server_host_keys=[key],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(root)),
        )

    server = loop.run_until_complete(listen())
    if known_hosts:
        known_hosts.parent.mkdir(exist_ok=True)
        known_hosts.write_text(f"[127.0.0.1]:{server.get_port()} {key.export_public_key().decode()}")
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    try:
        yield f"sftp://{LOGIN}@127.0.0.1:{server.get_port()}"
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
