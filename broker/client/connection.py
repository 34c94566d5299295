"""Speak blocking HTTP to the daemon. It is written by hand, because `http.client` is too slow to import."""

import _socket  # Importing `socket` would add a tenth to the time of `broker ps`.
import json
import os
import time
from collections.abc import Iterable, Iterator
from io import BufferedReader

from broker.client.lazy_typing import TYPE_CHECKING, Any
from broker.client.wire import ConnectionLostError, Request, jobs_request, refusal
from broker.config.paths import Paths, SocketAddress, locate
from broker.model.errors import UnavailableError

if TYPE_CHECKING:
    from broker.client.ssh import SshEndpoint
    from broker.client.tls import TlsEndpoint

RESTART_GRACE_S = 5  # A client leaves this long to whoever restarts a daemon, before it starts one itself.
PATIENCE_S = 60  # A client waits this long for a daemon that it may not start.
RETRY_S, SSH_RETRY_S = 0.05, 0.5
LOGIN_RETRY_S = 5  # A client that has lost its SSH connection tries to log in this often.
MAX_REPEATS = 5

_NO_SIGPIPE = getattr(_socket, "MSG_NOSIGNAL", 0)  # macOS may lack it, and Python ignores the signal anyway.
_BAD_GATEWAY = 502  # The bridge at an SSH gateway answers with this status when it finds no daemon.


def dial(path: str) -> _socket.socket | None:
    """Connect to the socket, or return None if no daemon listens."""
    peer = _socket.socket(_socket.AF_UNIX)
    peer.setblocking(True)  # This overrides any default timeout that the program has set.
    try:
        with SocketAddress(path) as address:
            peer.connect(address)
    except OSError as error:
        peer.close()
        if isinstance(error, FileNotFoundError | ConnectionError):
            return None
        raise UnavailableError(
            f"cannot use the socket {path}: {error.strerror or error}; "
            "set BROKER_HOME to a directory of your own"
        ) from None
    return peer


class Connection:
    """This sends requests to one daemon. Each request has a socket to itself, so threads may share it."""

    def __init__(self, paths: Paths | None = None, *, autostart: bool = True) -> None:
        # The keys are pids, so a forked child takes no parent's socket.
        self._spare: dict[int, _socket.socket] = {}
        url = None if paths else os.environ.get("BROKER_URL")
        self.paths = paths or locate(personal=bool(url))
        self.autostart = autostart and not self.paths.are_shared
        self.ssh: SshEndpoint | None = None
        self.tls: TlsEndpoint | None = None
        if url and url.lstrip().startswith("ssh:"):
            from broker.client import ssh

            self.ssh, self.autostart = ssh.SshEndpoint(url), autostart
        elif url:
            from broker.client import tls

            self.tls, self.autostart = tls.TlsEndpoint(url), False
        self.gateway = self.ssh or self.tls

    def __del__(self) -> None:
        for peer in self._spare.values():
            peer.close()

    @property
    def socket(self) -> str:
        return self.ssh.socket(autostart=self.autostart) if self.ssh else self.paths.socket

    def _dial(self) -> _socket.socket | None:
        return self.tls.dial() if self.tls else dial(self.socket)

    def lost(self) -> ConnectionLostError:
        return ConnectionLostError(f"the log of {self.gateway.url}" if self.gateway else self.paths.log)

    def _listens(self) -> bool:
        if peer := dial(self.ssh.socket(autostart=False)) if self.ssh else self._dial():
            peer.close()
        return peer is not None

    def is_up(self) -> bool:
        """Tell whether the daemon can be reached, without starting it or logging in."""
        if not self.ssh:
            return self._listens()
        if not (peer := dial(self.ssh.socket(autostart=False))):
            return False
        try:
            with _exchange(peer, _encode(Request("GET", "status"), last=True)) as reply:
                return _read_head(reply)[0] != _BAD_GATEWAY
        except (ConnectionError, EOFError):
            return False
        finally:
            peer.close()

    def ensure_daemon(self) -> None:
        if self.ssh:
            self.fetch(Request("GET", "status"))  # The request logs in, and the bridge starts the daemon.
        else:
            self.ensure_listener()

    def ensure_listener(self) -> None:
        """Start what this machine's requests go to, which is the daemon or the tunnel to its gateway."""
        if self._listens():
            return
        if self.ssh:
            self.ssh.log_in(self._listens)
            return
        if self.tls:
            raise UnavailableError(f"no daemon listens at {self.tls.url}; check BROKER_URL")
        if self.paths.are_shared:
            raise UnavailableError(
                f"the service on {self.paths.socket} is not running; tell its administrator"
            )
        if not self.autostart:
            raise UnavailableError(f"no daemon listens on {self.paths.socket}; start one with `broker serve`")
        from broker.client.start import start_daemon

        start_daemon(self.paths, self.is_up)

    def pause_before_retry(self, waited_s: float, most_s: float | None) -> float:
        """Return how much longer to wait for a daemon that has gone, or 0. A lost SSH login is made again."""
        if self.ssh:
            try:
                self.ensure_listener()
            except UnavailableError:
                return LOGIN_RETRY_S if waited_s < (most_s or PATIENCE_S) else 0
        if self.is_up() or waited_s >= (most_s or (RESTART_GRACE_S if self.autostart else PATIENCE_S)):
            return 0
        return SSH_RETRY_S if self.ssh else RETRY_S

    def await_restart(self, seconds: float | None = None) -> None:
        began, pause = time.monotonic(), RETRY_S
        while pause:
            time.sleep(pause)
            pause = self.pause_before_retry(time.monotonic() - began, seconds)

    def chunks(self, request: Request) -> Iterator[bytes]:
        """Yield the reply's body as it comes, without retrying. Raise ConnectionLostError if it is cut."""
        # The daemon may close a spare socket at any moment, so only repeatable requests use one.
        peer = (self._take_spare() if request.repeatable else None) or self._dial()
        if not peer:
            self.ensure_listener()
            peer = self._dial()
        if not peer:
            raise self.lost()
        is_kept = False
        try:
            message = _encode(request, last=bool(self.tls))
            with (self.tls.exchange if self.tls else _exchange)(peer, message) as reply:
                status, headers = _read_head(reply)
                if status >= 400:
                    raise refusal(status, b"".join(_read_body(reply, headers)))
                yield from _read_body(reply, headers)
            is_kept = not self.tls and self._spare.setdefault(os.getpid(), peer) is peer
        except (ConnectionError, EOFError):
            raise self.lost() from None
        finally:
            if not is_kept:
                peer.close()

    def _take_spare(self) -> _socket.socket | None:
        """Take the idle socket, unless it is readable, which can only mean that the daemon closed it."""
        if peer := self._spare.pop(os.getpid(), None):
            try:
                peer.recv(1, _socket.MSG_DONTWAIT)
            except BlockingIOError:
                return peer
            except OSError:
                pass
            peer.close()
        return None

    def fetch(self, request: Request) -> bytes:
        """Return the whole reply. A request that is safe to repeat outlasts a restart of the daemon."""
        for _ in range(MAX_REPEATS if request.repeatable else 0):
            try:
                return b"".join(self.chunks(request))
            except ConnectionLostError:
                self.await_restart()
        return b"".join(self.chunks(request))

    def json(self, request: Request) -> Any:
        return json.loads(self.fetch(request) or b"null")

    def records(self, request: Request) -> Iterator[Any]:
        """Yield the values of an NDJSON stream."""
        rest = b""
        for chunk in self.chunks(request):
            *lines, rest = (rest + chunk).split(b"\n")
            yield from (json.loads(line) for line in lines if line.strip())

    def resolved(self, ids: Iterable[str]) -> list[str]:
        """Replace `last` by its id, so that a later submit does not change what it means."""
        return [self.json(Request("GET", "jobs", each))["id"] if each == "last" else each for each in ids]

    def progress(self, ids: Iterable[str]) -> Iterator[Any]:
        """Yield each `Progress` until the jobs have ended, across restarts of the daemon."""
        request = jobs_request("waits", ids=self.resolved(ids))
        while True:
            try:
                for progress in self.records(request):
                    yield progress
                    if progress["finished"]:
                        return
            except ConnectionLostError:
                pass
            self.await_restart()

    def log(self, job: str, stream: str, *, follow: bool, offset: int = 0) -> Iterator[bytes]:
        """Yield each byte of a job's output once, across restarts of the daemon."""
        [job] = self.resolved([job])
        while True:
            try:
                for chunk in self.chunks(
                    Request("GET", "jobs", job, "logs", stream=stream, offset=offset, follow=follow)
                ):
                    offset += len(chunk)
                    yield chunk
                return
            except ConnectionLostError:
                self.await_restart()

    def events(self, ids: Iterable[str], *, after: int | None, follow: bool) -> Iterator[Any]:
        """Yield each `Transition` once, across restarts. Following never starts a daemon that was stopped."""
        ids = self.resolved(ids)
        while True:
            try:
                for event in self.records(Request("GET", "events", id=ids, after=after, follow=follow)):
                    after = event["seq"]
                    yield event
                if not follow:
                    return
            except ConnectionLostError:
                pass
            self.await_restart(float("inf") if follow else None)


def _encode(request: Request, *, last: bool) -> bytes:
    head = (
        f"{request.method} {request.target} HTTP/1.1\r\nHost: broker\r\n"
        f"Connection: {'close' if last else 'keep-alive'}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(request.body)}\r\n\r\n"
    )
    return head.encode() + request.body


def _exchange(peer: _socket.socket, message: bytes) -> BufferedReader:
    try:  # noqa: SIM105 (contextlib is slow to import)
        peer.sendall(message, _NO_SIGPIPE)
    except BrokenPipeError:
        pass  # A service that has refused the connection says why in its reply.
    return open(peer.fileno(), "rb", closefd=False)


def _read_head(reply: BufferedReader) -> tuple[int, dict[bytes, bytes]]:
    status = int(_read_line(reply).split()[1])
    headers = {}
    while line := _read_line(reply):
        name, _, value = line.lower().partition(b":")
        headers[name] = value.strip()
    return status, headers


def _read_body(reply: BufferedReader, headers: dict[bytes, bytes]) -> Iterator[bytes]:
    if headers.get(b"transfer-encoding") != b"chunked":
        yield _read_exactly(reply, int(headers.get(b"content-length", 0)))
        return
    while size := int(_read_line(reply), 16):
        yield _read_exactly(reply, size)
        _read_line(reply)


def _read_line(reply: BufferedReader) -> bytes:
    line = reply.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return line.strip()


def _read_exactly(reply: BufferedReader, size: int) -> bytes:
    data = reply.read(size)
    if len(data) < size:
        raise EOFError
    return data
