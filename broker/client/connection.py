"""Blocking HTTP on the daemon's socket, in plain bytes. `http.client` takes longer to import than to use."""

import _socket  # `socket` adds nothing that is needed here, and a tenth to the time of `broker ps`
import json
import os
import time
from collections.abc import Iterable, Iterator
from io import BufferedReader

from broker.client.lazy_typing import TYPE_CHECKING, Any
from broker.client.wire import ConnectionLostError, Request, about_jobs, refusal
from broker.config.paths import Paths, SocketAddress, locate
from broker.model.errors import UnavailableError

if TYPE_CHECKING:
    from broker.client.tls import TlsEndpoint

RESTART_GRACE_S = 5  # left to whoever restarts a daemon, before a client starts one itself
PATIENCE_S = 60  # for a daemon that the client may not start
RETRY_S = 0.05
MAX_REPEATS = 5


def dial(path: str) -> _socket.socket | None:
    """A connection, or None when no daemon listens."""
    peer = _socket.socket(_socket.AF_UNIX)
    peer.setblocking(True)  # whatever default timeout the program has set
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
    """The way to one daemon. A socket carries one request at a time, so threads may share this."""

    def __init__(self, paths: Paths | None = None, *, autostart: bool = True) -> None:
        self._spare: dict[int, _socket.socket] = {}  # by process, so that a forked child leaves it alone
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
        from broker.client.autostart import start_daemon

        start_daemon(self)

    @property
    def patience_s(self) -> float:
        return RESTART_GRACE_S if self.autostart else PATIENCE_S

    def await_restart(self, seconds: float | None = None) -> None:
        deadline = time.monotonic() + (seconds or self.patience_s)
        time.sleep(RETRY_S)
        while not self.is_up() and time.monotonic() < deadline:
            time.sleep(RETRY_S)

    def chunks(self, request: Request) -> Iterator[bytes]:
        """The reply's body as it comes. One try: ConnectionLostError unless it comes whole."""
        # The daemon may close a spare socket at any moment, so it is only for what can be sent again.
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
        """Unless it has something to read, which can only be its end."""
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
        """The whole reply. A request that is safe to repeat outlasts a restart of the daemon."""
        for _ in range(MAX_REPEATS if request.repeatable else 0):
            try:
                return b"".join(self.chunks(request))
            except ConnectionLostError:
                self.await_restart()
        return b"".join(self.chunks(request))

    def json(self, request: Request) -> Any:
        return json.loads(self.fetch(request) or b"null")

    def records(self, request: Request) -> Iterator[Any]:
        """The values of an NDJSON stream."""
        rest = b""
        for chunk in self.chunks(request):
            *lines, rest = (rest + chunk).split(b"\n")
            yield from (json.loads(line) for line in lines if line.strip())

    def pinned(self, ids: Iterable[str]) -> list[str]:
        """The ids with `last` resolved, so that a later submit does not change what they mean."""
        return [self.json(Request("GET", "jobs", each))["id"] if each == "last" else each for each in ids]

    def progress(self, ids: Iterable[str]) -> Iterator[Any]:
        """Each `Progress` until the jobs have ended, across restarts."""
        request = about_jobs("waits", ids=self.pinned(ids))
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
        """A job's output, each byte once, across restarts."""
        [job] = self.pinned([job])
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
        """Each `Transition` once, across restarts. An onlooker never revives a daemon that was stopped."""
        ids = self.pinned(ids)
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
        pass  # a service that has turned us away says why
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
