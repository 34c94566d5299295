"""The interface of a transport, and its errors."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from broker.model.errors import UnavailableError
from broker.model.sites import SiteSettings

# This is the only command that the login shell gets. It means the same to sh, csh and fish.
START_SH = "exec sh"
KEEPALIVES_MISSED = 3

Prompter = Callable[[str, bool], Awaitable[str]]  # It takes a prompt, and whether to echo the answer.


class LoginError(UnavailableError):
    """No whole reply came. What happened at the site is unknown."""


class CredentialsError(LoginError):
    """The site wants what only a person can give. Another try could lock the account."""


class HostKeyError(LoginError):
    """The host did not prove who it is, so no credentials were sent."""


class Channel(Protocol):
    """The input of one `sh`, and its output and errors as one stream."""

    async def read(self) -> bytes:
        """Return some bytes, or none once the stream has ended for any reason."""

    async def write(self, data: bytes) -> None:
        """Wait while the other end is behind. Raise OSError once it has gone."""

    def write_eof(self) -> None: ...

    def at_eof(self) -> bool: ...

    async def close(self) -> None: ...


class Connection(Protocol):
    async def open(self) -> Channel:
        """Start another `sh`, or raise LoginError."""

    async def wait_lost(self) -> str:
        """Wait until the connection is lost, and return the cause."""

    async def close(self) -> None: ...


def keepalive_interval(site: SiteSettings) -> int:
    """Choose the seconds so that a silent peer is noticed in about the site's `timeout`."""
    return max(1, min(30, round(site.timeout / (KEEPALIVES_MISSED + 1))))


def output_tail(output: bytes) -> str:
    lines = output[-1000:].decode(errors="replace").splitlines()
    return " / ".join([line.strip() for line in lines if line.strip()][-3:])
