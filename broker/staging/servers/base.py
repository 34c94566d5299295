"""The interface of a URL protocol, and the helpers that the protocols share."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

from broker.model.errors import BrokerError, InvalidError, UnavailableError
from broker.remote.shell import Sink
from broker.staging.urls import Address

SILENCE_S = 60
SETTLED_S = 2  # A file that is newer could change again without getting another time.


class AbsentError(InvalidError):
    """The server shows no such file."""


class Resumption(NamedTuple):
    """The gateway has the first `offset` bytes of this version of a file.

    A version is a text that changes whenever the file does. A file without one is never resumed.
    """

    version: str | None
    offset: int
    restart: Callable[[str | None], Awaitable[None]]  # This drops those bytes, and notes the new version.

    async def offset_in(self, version: str | None) -> int:
        if version and version == self.version:
            return self.offset
        await self.restart(version)
        return 0


def version_by_time(size: int, mtime: float, now: float) -> str | None:
    return f"{size} {mtime}" if now - mtime >= SETTLED_S else None


class Server(Protocol):
    """One connection. A permanent failure raises InvalidError, and a temporary one UnavailableError."""

    async def open(self, address: Address) -> None: ...

    async def listing(self, address: Address) -> list[str] | None:
        """Return the names in a directory, or None if the address is not a directory."""

    async def read(self, address: Address, sink: Sink, resumption: Resumption) -> None:
        """Pass on the rest of the file, or else restart and pass on all of it."""

    async def write(self, address: Address, chunks: AsyncIterator[bytes], size: int) -> None:
        """Write the file whole or not at all, and create the directories above it."""

    async def close(self) -> None: ...

    def classify(self, error: Exception) -> BrokerError | None:
        """Translate an exception of the library. Its text may hold a password, so it is not passed on."""


def credentials(address: Address) -> tuple[str | None, str | None]:
    parts = urlsplit(f"//{address.authority}")
    return parts.username and unquote(parts.username), parts.password and unquote(parts.password)


def classify_connection_error(error: BaseException) -> BrokerError | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        return InvalidError(
            f"its certificate is not trusted ({error.verify_message}); "
            "check the URL, or name its authority in the daemon's SSL_CERT_FILE"
        )
    if isinstance(error, socket.gaierror):
        if error.errno == socket.EAI_NONAME:
            return InvalidError("no server has this name; correct the URL")
        return UnavailableError(f"the server's name cannot be looked up ({error.strerror})")
    if isinstance(error, TimeoutError):
        return UnavailableError(f"the server was silent for {SILENCE_S} s")
    if isinstance(error, ssl.SSLError):
        return UnavailableError(f"TLS failed ({error.reason})")
    if isinstance(error, OSError | asyncio.IncompleteReadError):
        return UnavailableError(os.strerror(getattr(error, "errno", None) or errno.ECONNRESET))
    return None


def shell_path(address: Address) -> str:
    """A path that starts with `/~/` is relative to the home directory."""
    return f".{address.path[2:]}" if f"{address.path}/".startswith("/~/") else address.path


def temporary_beside(path: str) -> str:
    """The name is the same on every try, so that the next try replaces what a crash left."""
    directory, slash, name = path.rpartition("/")
    return f"{directory}{slash}.{name[:50]}.broker-part"
