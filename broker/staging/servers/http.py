"""`http://` and `https://` URLs, by GET and PUT."""

import re
from collections.abc import AsyncIterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from http.client import responses
from urllib.parse import quote

import aiohttp
from yarl import URL

from broker.model.errors import BrokerError, InvalidError, UnavailableError
from broker.remote.shell import Sink
from broker.staging.servers.base import (
    SETTLED_S,
    SILENCE_S,
    AbsentError,
    Resumption,
    classify_connection_error,
)
from broker.staging.tar import CHUNK
from broker.staging.urls import Address

_TEMPORARY_STATUSES = {408, 423, 425, 429, *range(500, 600)} - {501, 505}
_UNESCAPED = "%/?:@!$&'()*+,;=~"


class Http:
    async def open(self, address: Address) -> None:
        self._session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=SILENCE_S, sock_read=SILENCE_S),
            headers={"Accept-Encoding": "identity"},
            auto_decompress=False,  # Many servers report a .gz file as an encoding.
            trust_env=True,
        )

    async def listing(self, address: Address) -> None:
        return None

    async def read(self, address: Address, sink: Sink, resumption: Resumption) -> None:
        # The range starts with a byte that is here already, so that it is valid even for a whole file.
        first, version = resumption.offset - 1, resumption.version
        asked = {"Range": f"bytes={first}-", "If-Range": version} if version and first >= 0 else {}
        async with self._session.get(_url(address), headers=asked) as response:
            if not asked or response.status not in (206, 416):
                _check(response.status, response.status == 200, AbsentError)
                await resumption.restart(_version(response))
            elif _is_rest(response, first) and _version(response) == version:
                await response.content.readexactly(1)
            else:
                response.close()
                await self.read(address, sink, resumption._replace(version=None))
                return
            async for data in response.content.iter_chunked(CHUNK):
                await sink(data)

    async def write(self, address: Address, chunks: AsyncIterator[bytes], size: int) -> None:
        """A redirect is refused, since most kinds would turn the PUT into a GET that succeeds."""
        async with self._session.put(
            _url(address), data=chunks, headers={"Content-Length": str(size)}, allow_redirects=False
        ) as response:
            _check(response.status, response.status < 300, InvalidError)

    async def close(self) -> None:
        await self._session.close()

    def classify(self, error: Exception) -> BrokerError | None:
        if isinstance(error, aiohttp.ClientConnectorError):
            return classify_connection_error(getattr(error, "certificate_error", None) or error.os_error)
        if isinstance(error, aiohttp.TooManyRedirects | aiohttp.RedirectClientError | aiohttp.InvalidURL):
            return InvalidError("it leads to no http or https server; correct the URL")
        if isinstance(error, aiohttp.ClientError) and not isinstance(error, TimeoutError):
            return UnavailableError("the server's answer was cut off or garbled")
        return None


def _url(address: Address) -> URL:
    """Keep the escapes as they are, since a signature may cover them."""
    rest = address.escaped_path + (f"?{address.query}" if address.query else "")
    return URL(f"{URL(f'{address.scheme}://{address.authority}')}{quote(rest, _UNESCAPED)}", encoded=True)


def _version(response: aiohttp.ClientResponse) -> str | None:
    """Return a strong validator, as RFC 9110 requires for If-Range."""
    if tag := response.headers.get("ETag"):
        return tag if tag.startswith('"') and tag.isascii() else None
    with suppress(KeyError, ValueError, TypeError):
        modified, now = (parsedate_to_datetime(response.headers[name]) for name in ("Last-Modified", "Date"))
        if (now - modified).total_seconds() >= SETTLED_S:
            return response.headers["Last-Modified"]
    return None


def _is_rest(response: aiohttp.ClientResponse, first: int) -> bool:
    found = re.fullmatch(
        rf"bytes {first}-(\d{{1,18}})/(\d{{1,18}})", response.headers.get("Content-Range", "")
    )
    return found is not None and int(found[1]) + 1 == int(found[2])


def _check(status: int, worked: bool, refusal: type[InvalidError]) -> None:
    said = f"the server said {status} {responses.get(status, '')}".rstrip()
    if status in _TEMPORARY_STATUSES:
        raise UnavailableError(said)
    if not worked:
        raise refusal(f"{said}; check the {'user and password' if status in (401, 403) else 'URL'}")
