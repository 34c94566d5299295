"""The Python client of the daemon's socket API: `Client` and `AsyncClient`. See docs/api.md."""

from broker.client.lazy_typing import TYPE_CHECKING

if TYPE_CHECKING:
    from broker.client.asynchronous import AsyncClient
    from broker.client.blocking import Client

__all__ = ["AsyncClient", "Client"]


def __getattr__(name: str) -> object:
    # The CLI imports this package for `connection` alone, and must not pay for msgspec or aiohttp.
    if name == "Client":
        from broker.client.blocking import Client

        return Client
    if name == "AsyncClient":
        from broker.client.asynchronous import AsyncClient

        return AsyncClient
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
