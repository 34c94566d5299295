"""Connect to a daemon on another machine over TLS, with the certificates that grid tools use."""

import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from io import BufferedReader
from typing import Any
from urllib.parse import urlsplit

from broker.model.errors import BrokerError, ForbiddenError, InvalidError, UnavailableError

CONNECT_TIMEOUT_S = 30

_ALERTS = {
    "CERTIFICATE_EXPIRED": "it has expired, or else the gateway's revocation list has; renew it",
    "CERTIFICATE_REVOKED": "it has been revoked; ask your certificate authority for a new one",
    "UNKNOWN_CA": "the gateway does not trust its issuer, or has no revocation list from it; "
    "ask the administrator which authorities it accepts",
}


class TlsEndpoint:
    def __init__(self, url: str) -> None:
        host = port = None
        with suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme == "https" and not (parts.path.strip("/") or parts.query or parts.username):
                host, port = parts.hostname, parts.port or 443
        if not host or not port:
            raise InvalidError(f"BROKER_URL is {url!r}; write ssh://HOST or https://HOST:PORT, or unset it")
        self.url, self.host, self.port = f"https://{parts.netloc}", host, port
        self.certificate, self._key = _identity()

    @cached_property
    def context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusted = os.environ.get("X509_CERT_DIR")
        try:
            if not trusted:
                context.load_default_certs()
                trusted = "/etc/grid-security/certificates"
                context.load_verify_locations(capath=trusted)
            else:
                context.load_verify_locations(*((None, trusted) if os.path.isdir(trusted) else (trusted,)))
        except OSError as error:
            raise InvalidError(
                f"X509_CERT_DIR: cannot use {trusted} ({error.strerror}); correct it"
            ) from None
        try:
            context.load_cert_chain(self.certificate, self._key)
        except OSError as error:
            raise InvalidError(
                f"cannot use the certificate {self.certificate} with the key {self._key} ({error.strerror}); "
                "set X509_USER_PROXY, or X509_USER_CERT and X509_USER_KEY"
            ) from None
        return context

    def dial(self) -> ssl.SSLSocket | None:
        """Connect, or return None if no daemon listens."""
        context = self.context
        try:
            with socket.create_connection((self.host, self.port), CONNECT_TIMEOUT_S) as plain:
                plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                peer = context.wrap_socket(plain, server_hostname=self.host)
        except (ConnectionError, ssl.SSLEOFError):
            return None
        except OSError as error:
            raise self._explain(error) from None
        peer.settimeout(None)
        return peer

    @contextmanager
    def exchange(self, peer: Any, message: bytes) -> Iterator[BufferedReader]:
        """Send the request. Under TLS 1.3, a refusal of the client's certificate arrives as the reply."""
        with suppress(OSError):
            peer.sendall(message)
        try:
            with peer.makefile("rb") as reply:
                yield reply
        except OSError as error:
            if "_ALERT_" in str(error):
                raise self._explain(error) from None
            raise EOFError from None

    def _explain(self, error: OSError) -> BrokerError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return ForbiddenError(
                f"the certificate of {self.url} is not trusted ({error.verify_message}); "
                "check BROKER_URL, and that X509_CERT_DIR holds its authority"
            )
        _, _, alert = (getattr(error, "reason", None) or "").partition("_ALERT_")
        if alert in _ALERTS or "CERTIFICATE" in alert:
            why = _ALERTS.get(alert, f"{alert.lower().replace('_', ' ')}; the daemon's log says more")
            return ForbiddenError(f"{self.url} refuses the certificate {self.certificate}: {why}")
        return UnavailableError(
            f"cannot reach {self.url} ({error.strerror or error}); check BROKER_URL, or ask its administrator"
        )


def _identity() -> tuple[str, str]:
    """Return the paths of the certificate and its key. The variables win over the default locations."""
    if proxy := os.environ.get("X509_USER_PROXY"):
        return proxy, proxy
    if certificate := os.environ.get("X509_USER_CERT"):
        return certificate, os.environ.get("X509_USER_KEY") or certificate
    usual = f"/tmp/x509up_u{os.getuid()}"
    with suppress(OSError):
        if os.lstat(usual).st_uid == os.getuid():  # Anyone can put a file into /tmp.
            return usual, usual
    return os.path.expanduser("~/.globus/usercert.pem"), os.path.expanduser("~/.globus/userkey.pem")
