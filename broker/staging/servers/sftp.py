"""`sftp://` URLs, with the user's own ssh_config, keys and known_hosts."""

import asyncio
import posixpath
import time
from collections.abc import AsyncIterator
from os import fsdecode, fsencode
from typing import cast
from urllib.parse import urlsplit

import asyncssh

from broker.model.errors import BrokerError, InvalidError, UnavailableError
from broker.model.sites import SiteSettings
from broker.model.units import MIB
from broker.remote.shell import Sink
from broker.remote.transports.base import LoginError
from broker.remote.transports.builtin import BuiltinConnection
from broker.remote.transports.login_files import LoginFiles
from broker.staging.servers.base import (
    SILENCE_S,
    AbsentError,
    Resumption,
    credentials,
    shell_path,
    temporary_beside,
    version_by_time,
)
from broker.staging.urls import Address

_WINDOW = 4 * MIB  # asyncssh reads this much in parallel requests.


class Sftp:
    async def open(self, address: Address) -> None:
        """Connect as a site's login does, so that ssh_config means the same as it does to `ssh`."""
        (user, password), server = credentials(address), urlsplit(f"//{address.authority}")
        # `hostname` is in lower case, but the aliases in ssh_config are case-sensitive.
        as_typed = address.authority.rpartition("@")[2].partition(":")[0]
        host = as_typed if as_typed.lower() == server.hostname else server.hostname or ""
        settings = SiteSettings(name=host, port=server.port, user=user, timeout=SILENCE_S)
        self._connection = BuiltinConnection(settings, LoginFiles(settings), None, password)
        try:
            async with asyncio.timeout(SILENCE_S):
                await self._connection.connect(host)
        except LoginError as error:
            # `classify` translates the library's own error. Without one, the fault is in ssh_config.
            raise error.__cause__ or InvalidError(str(error)) from None
        self._client = await self._connection.open_sftp()

    async def listing(self, address: Address) -> list[str] | None:
        if not await self._client.isdir(path := fsencode(shell_path(address))):
            return None
        return [fsdecode(name) for name in await self._client.listdir(path) if name not in (b".", b"..")]

    async def read(self, address: Address, sink: Sink, resumption: Resumption) -> None:
        async with self._client.open(fsencode(shell_path(address)), "rb", encoding=None) as file:
            status = await file.stat()
            version = (
                version_by_time(status.size, status.mtime, time.time())
                if status.size and status.mtime
                else None
            )
            await file.seek(await resumption.offset_in(version))
            while data := cast(bytes, await file.read(_WINDOW)):
                await sink(data)

    async def write(self, address: Address, chunks: AsyncIterator[bytes], size: int) -> None:
        path = fsencode(shell_path(address))
        temporary = fsencode(temporary_beside(shell_path(address)))
        if not await self._client.isdir(directory := posixpath.dirname(path)):
            await self._client.makedirs(directory, exist_ok=True)
        async with self._client.open(temporary, "wb", encoding=None) as file:
            async for chunk in chunks:
                await file.write(chunk)
        try:
            await self._client.posix_rename(temporary, path)
        except asyncssh.SFTPOpUnsupported:  # The standard's own rename does not replace a file.
            if await self._client.exists(path):
                await self._client.remove(path)
            await self._client.rename(temporary, path)

    async def close(self) -> None:
        await self._connection.close()

    def classify(self, error: Exception) -> BrokerError | None:
        match error:
            case asyncssh.HostKeyNotVerifiable():
                return InvalidError(
                    "its host key is not the one in ~/.ssh/known_hosts; connect once with ssh and check it"
                )
            case asyncssh.PermissionDenied():
                return InvalidError("the server refused the login; check the user, and the key or password")
            case asyncssh.SFTPNoSuchFile() | asyncssh.SFTPNoSuchPath():
                return AbsentError("there is no such file; check the URL")
            case asyncssh.SFTPPermissionDenied():
                return InvalidError("permission was denied; check the URL and its user")
            case asyncssh.Error():
                return UnavailableError(f"SFTP failed ({error.reason})")
            case ValueError():
                return InvalidError(f"~/.ssh cannot be used ({error}); correct it")
        return None
