"""Tracks the keys, certificates and known_hosts files of a login, and words the errors about them."""

import asyncio
import os
import shlex
import time
from collections.abc import Iterable
from contextlib import suppress

import asyncssh

from broker.model.sites import SiteSettings
from broker.remote.transports.base import CredentialsError, HostKeyError
from broker.remote.transports.kerberos import TicketWatch

_FOREVER = 2**63  # A certificate without an end has the largest 64-bit time.


class FileWatch:
    """Notices when files change. Add each file just before it is read."""

    def __init__(self) -> None:
        self._stamps: dict[str, object] = {}

    def add(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._stamps.setdefault(path, _stamp(path))

    def changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode


class LoginFiles:
    """A transport records here the files that it uses as it connects."""

    def __init__(self, site: SiteSettings) -> None:
        self._site = site
        self._certificates: list[str] = []
        self.identity_files = FileWatch()
        self.host_key_files = FileWatch()
        self.ticket: TicketWatch | None = None  # This is set where a new Kerberos ticket could help.

    def watch_ssh_config(self) -> None:
        for watch in (self.identity_files, self.host_key_files):
            watch.add([self._site.ssh_config or os.path.expanduser("~/.ssh/config")])

    def use(self, keys: list[str], certificates: list[str]) -> list[str]:
        """Watch these files, and return every path at which a certificate for the keys may be."""
        found = certificates + [f"{key}-cert.pub" for key in keys]
        self._certificates += found
        self.identity_files.add(keys + found)
        return found

    def expire_at(self) -> float | None:
        # asyncssh offers no public way to the date.
        ends = [getattr(each, "_valid_before", _FOREVER) for each in read_certificates(self._certificates)]
        return float(max(ends)) if ends and max(ends) < _FOREVER else None

    async def refused(self, cause: str, kerberos_advice: str | None = None) -> CredentialsError:
        login = f"run `broker site login {self._site.name}`"
        if self._site.key and not await asyncio.to_thread(os.access, self._site.key, os.R_OK):
            return CredentialsError(f"{cause}: cannot read {self._site.key}; correct `key`, or {login}")
        if (end := await asyncio.to_thread(self.expire_at)) is not None and end <= time.time():
            advice = f"renew it, or {login}"
            return CredentialsError(f"{cause}: the certificate expired at {local_time(end)}; {advice}")
        # Many hosts offer Kerberos to users who have only keys, so that advice never stands alone.
        first = f"{kerberos_advice}; otherwise " if kerberos_advice else ""
        return CredentialsError(f"{cause}; {first}check `user` and `key`, or {login} to answer its prompts")

    def unknown_host(self, host: str, port: int, known_hosts: str) -> HostKeyError:
        command = ["ssh", *(["-F", self._site.ssh_config] if self._site.ssh_config else [])]
        command += ["-p", str(port), "-o", f"UserKnownHostsFile={known_hosts}", host]
        return HostKeyError(
            f"the host key of {host} is not in {known_hosts}; run `{shlex.join(command)}` once, "
            "and accept the key if its fingerprint is the one that the site publishes"
        )

    def changed_host(self, host: str, entry: str, known_hosts: str) -> HostKeyError:
        command = shlex.join(["ssh-keygen", "-f", known_hosts, "-R", entry])
        return HostKeyError(
            f"the host key of {host} has changed from the one in {known_hosts}, so this may be another "
            f"machine; if the site confirms a new key, run `{command}`, then accept the new one with `ssh`"
        )


def known_hosts_entry(host: str, port: int, alias: str | None) -> str:
    return alias or (host if port == 22 else f"[{host}]:{port}")


def read_certificates(paths: list[str]) -> list[asyncssh.SSHCertificate]:
    certificates = []
    for path in paths:
        with suppress(OSError, ValueError):  # Most keys have no certificate.
            certificates.append(asyncssh.read_certificate(path))
    return certificates


def local_time(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(epoch))
