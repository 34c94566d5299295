"""`Client` and `AsyncClient` call the daemon's API from Python. See docs/api.md."""

from broker.client.lazy_typing import TYPE_CHECKING

if TYPE_CHECKING:
    from broker.client.asynchronous import AsyncClient
    from broker.client.blocking import Client

__all__ = ["AsyncClient", "Client"]


def __getattr__(name: str) -> object:
    # The clients are imported on demand, because the CLI must not pay for msgspec or aiohttp.
    if name == "Client":
        from broker.client.blocking import Client

        return Client
    if name == "AsyncClient":
        from broker.client.asynchronous import AsyncClient

        return AsyncClient
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
