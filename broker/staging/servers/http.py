"""`http://` and `https://` URLs, by GET and PUT."""

from collections.abc import AsyncIterator
from http.client import responses
from urllib.parse import quote

import aiohttp
from yarl import URL

from broker.model.errors import BrokerError, InvalidError, UnavailableError
from broker.remote.shell import Sink
from broker.staging.servers.base import SILENCE_S, AbsentError, classify_connection_error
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

    async def read(self, address: Address, sink: Sink) -> None:
        async with self._session.get(_url(address)) as response:
            _check(response.status, response.status == 200, AbsentError)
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


def _check(status: int, worked: bool, refusal: type[InvalidError]) -> None:
    said = f"the server said {status} {responses.get(status, '')}".rstrip()
    if status in _TEMPORARY_STATUSES:
        raise UnavailableError(said)
    if not worked:
        raise refusal(f"{said}; check the {'user and password' if status in (401, 403) else 'URL'}")
