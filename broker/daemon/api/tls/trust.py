"""The TLS listener's certificates, revocation lists and grid-mapfile, reloaded when their files change."""

import logging
import os
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from broker.config.tables import Remote
from broker.daemon.api.tls.gridmap import Gridmap
from broker.model.errors import UnavailableError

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


class Trust(ssl.SSLContext):
    """Each connection is handed to a context with the latest files, because a context never drops a CRL."""

    def use(self, remote: Remote) -> None:
        context = ReloadingValue(
            lambda: _context(remote), remote.certificate, remote.key, remote.ca, remote.crl
        )
        gridmap = ReloadingValue(lambda: _gridmap(remote.gridmap), remote.gridmap)
        context.get(), gridmap.get()
        self.context, self.gridmap = context, gridmap

    def wrap_bio(self, *arguments: Any, **keywords: Any) -> ssl.SSLObject:
        try:
            context = self.context.get()
        except UnavailableError as error:
            log.error("%s", error)
            context = _closed()
        return context.wrap_bio(*arguments, **keywords)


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
