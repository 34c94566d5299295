"""The default transport: SSH inside the daemon, by asyncssh."""

import asyncio
import contextlib
import os

import asyncssh

from broker.model.sites import SiteSettings
from broker.model.units import MIB
from broker.remote.transports.authentication import Authenticator
from broker.remote.transports.base import (
    KEEPALIVES_MISSED,
    START_SH,
    Channel,
    HostKeyError,
    LoginError,
    Prompter,
    keepalive_interval,
)
from broker.remote.transports.kerberos import has_valid_ticket
from broker.remote.transports.login_files import LoginFiles, known_hosts_entry
from broker.remote.transports.ssh_config import Target, config_for_asyncssh, resolve

_MOST_JUMPS = 8
_FOR_KERBEROS = 'for Kerberos, give the site `transport = "openssh"` and run `kinit`'


class _SessionChannel:
    def __init__(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        self._process = process

    async def read(self) -> bytes:
        try:
            return await self._process.stdout.read(MIB)
        except (OSError, asyncssh.Error):
            return b""

    async def write(self, data: bytes) -> None:
        try:
            self._process.stdin.write(data)
            await self._process.stdin.drain()
        except asyncssh.Error as error:
            raise BrokenPipeError from error

    def write_eof(self) -> None:
        self._process.stdin.write_eof()

    def at_eof(self) -> bool:
        return self._process.stdout.at_eof()

    async def close(self) -> None:
        self._process.channel.abort()


class BuiltinConnection:
    """Site logins and `sftp://` URLs connect with this. `password` is never sent to a jump host."""

    def __init__(
        self,
        site: SiteSettings,
        login_files: LoginFiles,
        prompter: Prompter | None,
        password: str | None = None,
    ) -> None:
        self._site, self._login_files = site, login_files
        self._prompter, self._password = prompter, password
        self._hops: list[asyncssh.SSHClientConnection] = []  # jump hosts, then the login node
        self._lost = asyncio.Future[str]()

    async def connect(self, host: str) -> None:
        try:
            await self._reach(host, self._site.port, self._site.user, jumps_left=_MOST_JUMPS)
        except BaseException:
            await self.close()
            raise

    async def open(self) -> Channel:
        try:
            process: asyncssh.SSHClientProcess[bytes] = await self._hops[-1].create_process(
                START_SH, encoding=None, stderr=asyncssh.STDOUT, request_pty=False, x11_forwarding=False
            )
        except (OSError, asyncssh.Error) as error:
            raise LoginError(f"the host refused a session: {error}") from None
        return _SessionChannel(process)

    async def open_sftp(self) -> asyncssh.SFTPClient:
        return await self._hops[-1].start_sftp_client()

    async def wait_lost(self) -> str:
        return await self._lost

    async def close(self) -> None:
        for hop in reversed(self._hops):
            hop.close()
            await hop.wait_closed()

    async def _reach(self, host: str, port: int | None, user: str | None, jumps_left: int) -> None:
        """Connect to jump hosts here, not in asyncssh, so that each gets the same checks and prompts."""
        target = await resolve(host, port, user, self._site.ssh_config)
        if target.jumps and not self._hops:
            if not jumps_left:
                raise LoginError(f"ProxyJump for {host} leads in a circle; correct ssh_config")
            for jump in target.jumps:
                await self._reach(*jump, jumps_left - 1)
        await self._log_in(host, target, is_login_node=jumps_left == _MOST_JUMPS)

    async def _log_in(self, host: str, target: Target, is_login_node: bool) -> None:
        account = f"{target.user}@{host}"
        chosen = self._site.known_hosts if is_login_node else None
        files = ([chosen] if chosen else target.known_hosts) + target.global_known_hosts
        await asyncio.to_thread(self._login_files.host_key_files.add, files)
        trusted = await asyncio.to_thread(_read_known_hosts, files)
        client = await self._authenticator(account, target, self._site.key if is_login_node else None)
        try:
            async with config_for_asyncssh(target, self._site.ssh_config) as config:
                hop = await asyncssh.connect(
                    host,
                    target.port,
                    username=target.user,
                    password=self._password if is_login_node else None,
                    config=config,
                    tunnel=self._hops[-1] if self._hops else None,
                    client_factory=lambda: client,
                    client_keys=None,
                    known_hosts=trusted,
                    encryption_algs=() if target.names_ciphers else "^aes128-gcm@openssh.com",
                    compression_algs=["none"],
                    login_timeout=0,  # The caller has a deadline, which stops while a person types.
                    keepalive_interval=keepalive_interval(self._site),
                    keepalive_count_max=KEEPALIVES_MISSED,
                )
        except asyncssh.HostKeyNotVerifiable as error:
            raise self._host_key_error(host, target, trusted, files[0]) from error
        except (OSError, asyncssh.Error) as error:
            if isinstance(error, asyncssh.PermissionDenied) or "authentication failures" in str(error):
                details = f" ({'; '.join(client.obstacles)})" if client.obstacles else ""
                # asyncssh does not tell which other methods the host has offered.
                needs_ssh = not client.was_asked or await asyncio.to_thread(has_valid_ticket)
                cause, advice = f"{account} refused the login{details}", _FOR_KERBEROS if needs_ssh else None
                raise await self._login_files.refused(cause, advice) from error
            raise LoginError(f"cannot reach {host} on port {target.port}: {_cause(error)}") from error
        self._hops.append(hop)
        self._lost = client.lost

    async def _authenticator(self, account: str, target: Target, key: str | None) -> Authenticator:
        keys = [key] if key else target.keys
        return Authenticator(
            account,
            keys=keys,
            certificates=await asyncio.to_thread(self._login_files.use, keys, target.certificates),
            agent_path=target.agent,
            only_these_keys=bool(key) or target.only_these_keys,
            prompter=self._prompter,
        )

    def _host_key_error(
        self, host: str, target: Target, trusted: asyncssh.SSHKnownHosts, file: str
    ) -> HostKeyError:
        port = None if target.port == 22 else target.port
        if any(trusted.match(target.host_key_alias or target.hostname, "", port)):
            entry = known_hosts_entry(target.hostname, target.port, target.host_key_alias)
            return self._login_files.changed_host(host, entry, file)
        return self._login_files.unknown_host(host, target.port, file)


def _read_known_hosts(files: list[str]) -> asyncssh.SSHKnownHosts:
    """Skip missing files and damaged lines, as ssh does."""
    trusted = asyncssh.SSHKnownHosts()
    for path in files:
        with contextlib.suppress(OSError), open(path, encoding="utf-8-sig", errors="replace") as file:
            for line in file:
                with contextlib.suppress(ValueError):
                    trusted.load(line)
    return trusted


def _cause(error: Exception) -> str:
    """asyncio's own text for a failed connect leaves out why it failed."""
    number = getattr(error, "errno", None) or 0
    return os.strerror(number) if number > 0 else str(error) or type(error).__name__
