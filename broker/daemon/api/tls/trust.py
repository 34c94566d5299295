"""The TLS listener's certificates, revocation lists and grid-mapfile, reloaded when their files change."""

import asyncio
import logging
import os
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from broker.config.tables import Remote
from broker.daemon.api.tls.gridmap import Gridmap
from broker.model.errors import UnavailableError
from broker.staging.threads import in_thread

log = logging.getLogger(__name__)

T = TypeVar("T")


class ReloadingValue(Generic[T]):
    """This value is rebuilt when its files change. While they are faulty, reading it raises."""

    def __init__(self, make: Callable[[], T], *paths: str | None) -> None:
        self._make, self._paths = make, [Path(path) for path in dict.fromkeys(paths) if path]
        self._stamp: object = None
        self._value: T

    def get(self) -> T:
        try:
            files = [each for path in self._paths for each in (path.iterdir() if path.is_dir() else [path])]
            stamp = {(it.st_ino, it.st_size, it.st_ctime_ns) for it in map(os.stat, files)}
            if stamp != self._stamp:
                self._value, self._stamp = self._make(), stamp
        except OSError as error:
            culprit = error.filename or " or ".join(map(str, self._paths))
            raise UnavailableError(
                f"remote clients are refused, since {culprit} cannot be used ({error.strerror}); "
                "the administrator has to mend it, or [remote] in the config"
            ) from None
        return self._value


class _AlertingSSLObject(ssl.SSLObject):
    """asyncio drops the alert that says why a handshake failed. Asking for more input makes it send that."""

    _failure: ssl.SSLError | None = None

    def do_handshake(self) -> None:
        if self._failure:
            raise self._failure
        try:
            super().do_handshake()
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            raise
        except ssl.SSLError as error:
            if isinstance(error, ssl.SSLCertVerificationError):
                log.warning("a remote client is refused: %s", error.verify_message)
            self._failure = error
            raise ssl.SSLWantReadError from None


class Trust:
    """The files are looked at in a thread, and one at a time, because they may lie on a slow file system."""

    def __init__(self, remote: Remote) -> None:
        # A context never drops a CRL, so each change makes a new one.
        self._context = ReloadingValue(
            lambda: _context(remote), remote.certificate, remote.key, remote.ca, remote.crl
        )
        self._gridmap = ReloadingValue(lambda: _gridmap(remote.gridmap), remote.gridmap)
        self._looking = asyncio.Lock()

    async def context(self) -> ssl.SSLContext:
        async with self._looking:
            return await in_thread(self._context.get)

    async def gridmap(self) -> Gridmap:
        async with self._looking:
            return await in_thread(self._gridmap.get)

    async def context_for_handshake(self) -> ssl.SSLContext:
        try:
            return await self.context()
        except UnavailableError as error:
            log.error("%s", error)
            return _closed()


def _closed() -> ssl.SSLContext:
    """Return a context without a certificate, with which no handshake can succeed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sslobject_class, context.verify_mode = _AlertingSSLObject, ssl.CERT_REQUIRED
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.num_tickets = 0  # A resumed session would not be verified.
    return context


def _context(remote: Remote) -> ssl.SSLContext:
    context = _closed()
    context.load_cert_chain(remote.certificate, remote.key, password="")
    for path in filter(None, (remote.ca, remote.crl)):
        context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
    context.verify_flags |= ssl.VERIFY_ALLOW_PROXY_CERTS
    if remote.crl:  # The whole chain is checked, or the proxy of a revoked certificate would pass.
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    return context


def _gridmap(path: str) -> Gridmap:
    gridmap = Gridmap(Path(path).read_bytes(), path)
    for fault in gridmap.faults:
        log.warning("%s", fault)
    return gridmap
