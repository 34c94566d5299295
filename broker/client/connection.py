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
    from broker.client.tls import TlsEndpoint

RESTART_GRACE_S = 5  # A client leaves this long to whoever restarts a daemon, before it starts one itself.
PATIENCE_S = 60  # A client waits this long for a daemon that it may not start.
RETRY_S = 0.05
MAX_REPEATS = 5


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
        self.paths = paths or locate()
        self.autostart = autostart and not self.paths.are_shared
        self.gateway: TlsEndpoint | None = None
        if not paths and (url := os.environ.get("BROKER_URL")):
            from broker.client import tls

            self.gateway, self.autostart = tls.TlsEndpoint(url), False

    def __del__(self) -> None:
        for peer in self._spare.values():
            peer.close()

    def _dial(self) -> _socket.socket | None:
        return self.gateway.dial() if self.gateway else dial(self.paths.socket)

    def lost(self) -> ConnectionLostError:
        return ConnectionLostError(f"the log of {self.gateway.url}" if self.gateway else self.paths.log)

    def is_up(self) -> bool:
        if peer := self._dial():
            peer.close()
        return peer is not None

    def ensure_daemon(self) -> None:
        if self.is_up():
            return
        if self.gateway:
            raise UnavailableError(f"no daemon listens at {self.gateway.url}; check BROKER_URL")
        if self.paths.are_shared:
            raise UnavailableError(
                f"the service on {self.paths.socket} is not running; tell its administrator"
            )
        if not self.autostart:
            raise UnavailableError(f"no daemon listens on {self.paths.socket}; start one with `broker serve`")
        from broker.client.start import start_daemon

        start_daemon(self.paths, self.is_up)

    @property
    def patience_s(self) -> float:
        return RESTART_GRACE_S if self.autostart else PATIENCE_S

    def await_restart(self, seconds: float | None = None) -> None:
        deadline = time.monotonic() + (seconds or self.patience_s)
        time.sleep(RETRY_S)
        while not self.is_up() and time.monotonic() < deadline:
            time.sleep(RETRY_S)

    def chunks(self, request: Request) -> Iterator[bytes]:
        """Yield the reply's body as it comes, without retrying. Raise ConnectionLostError if it is cut."""
        # The daemon may close a spare socket at any moment, so only repeatable requests use one.
        peer = (self._take_spare() if request.repeatable else None) or self._dial()
        if not peer:
            self.ensure_daemon()
            peer = self._dial()
        if not peer:
            raise self.lost()
        is_kept = False
        try:
            message = _encode(request, last=bool(self.gateway))
            with (self.gateway.exchange if self.gateway else _exchange)(peer, message) as reply:
                status, headers = _read_head(reply)
                if status >= 400:
                    raise refusal(status, b"".join(_read_body(reply, headers)))
                yield from _read_body(reply, headers)
            is_kept = not self.gateway and self._spare.setdefault(os.getpid(), peer) is peer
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
        peer.sendall(message, _socket.MSG_NOSIGNAL)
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
