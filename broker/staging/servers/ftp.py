"""`ftp://` URLs, in passive mode. A path starts at the login directory, unless it has a second slash."""

import contextlib
import time
from collections.abc import AsyncIterator
from datetime import datetime
from pathlib import PurePosixPath
from urllib.parse import urlsplit

import aioftp

from broker.model.errors import BrokerError, InvalidError, UnavailableError
from broker.remote.shell import Sink
from broker.staging.servers.base import (
    SILENCE_S,
    AbsentError,
    Resumption,
    credentials,
    temporary_beside,
    version_by_time,
)
from broker.staging.tar import CHUNK
from broker.staging.urls import Address


class Ftp:
    async def open(self, address: Address) -> None:
        server, (user, password) = urlsplit(f"//{address.authority}"), credentials(address)
        self._client = aioftp.Client(socket_timeout=SILENCE_S, connection_timeout=SILENCE_S)
        await self._client.connect(server.hostname or "", server.port or 21)
        await self._client.login(user or "anonymous", password or "anonymous@")
        self._home = await self._client.get_current_directory()

    async def listing(self, address: Address) -> list[str] | None:
        if not await self._is_directory(self._path(address)):
            return None
        return [path.name for path, _ in await self._client.list(self._path(address))]

    async def read(self, address: Address, sink: Sink, resumption: Resumption) -> None:
        offset = await resumption.offset_in(await self._version(path := self._path(address)))
        async with self._client.download_stream(path, offset=offset) as stream:
            async for data in stream.iter_by_block(CHUNK):
                await sink(data)

    async def write(self, address: Address, chunks: AsyncIterator[bytes], size: int) -> None:
        path = self._path(address)
        if not await self._is_directory(path.parent):
            for directory in reversed(path.parents):
                with contextlib.suppress(aioftp.StatusCodeError):  # It exists, or the upload will fail.
                    await self._client.command(f"MKD {directory}", "257")
        async with self._client.upload_stream(temporary := temporary_beside(str(path))) as stream:
            async for chunk in chunks:
                await stream.write(chunk)
        await self._client.rename(temporary, path)

    async def close(self) -> None:
        self._client.close()

    def classify(self, error: Exception) -> BrokerError | None:
        if not isinstance(error, aioftp.StatusCodeError):
            garbled = isinstance(error, ValueError)
            return UnavailableError("the server's answer was garbled") if garbled else None
        code = error.received_codes[-1]
        if code == "530":  # The server's text may repeat the password.
            return InvalidError("the server refused the login; check the user and password")
        said = f"the server said {code} {error.info[-1].strip()[:200].rstrip('.')}"
        if not code.startswith("5"):
            return UnavailableError(said)
        return (AbsentError if code == "550" else InvalidError)(f"{said}; check the URL")

    def _path(self, address: Address) -> PurePosixPath:
        return self._home / address.path[1:]

    async def _version(self, path: PurePosixPath) -> str | None:
        """A server may lack any of these commands."""
        answers = []
        for command in ("TYPE I", "REST 0", f"SIZE {path}", f"MDTM {path}"):
            code, lines = await self._client.command(command, ("2xx", "3xx", "5xx"))
            if code.startswith("5"):
                return None
            answers.append(lines[-1].strip())
        try:
            mtime = datetime.strptime(f"{answers[3][:14]}Z", "%Y%m%d%H%M%S%z").timestamp()
            return version_by_time(int(answers[2]), mtime, time.time())
        except ValueError:
            return None

    async def _is_directory(self, path: PurePosixPath) -> bool:
        code, _ = await self._client.command(f"CWD {path}", ("2xx", "5xx"))
        return code.startswith("2")
