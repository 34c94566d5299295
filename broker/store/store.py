"""Open the database at a path or URL, and run its transactions in threads. Only one at a time writes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec

from sqlalchemy import Connection, select

from broker.store.database import Database, StoreError, T, Work
from broker.store.sqlite import SQLite
from broker.store.tables import tenure

P = ParamSpec("P")

PATIENCE_S = 20  # A restart of PostgreSQL that takes less than this is only a pause.
GIVE_WAY_S = 0.02


class Store:
    def __init__(self, location: str, *, patience_s: float = PATIENCE_S) -> None:
        self._database = open_database(location, patience_s=patience_s)
        try:
            self._database.claim()
            if self._database.read(lambda connection: connection.scalar(select(tenure.c.behind))):
                raise self._database.behind()
        except BaseException:
            self._database.close()
            raise
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._readers = ThreadPoolExecutor(4, "store-reader")
        self._under_way: set[asyncio.Future[Any]] = set()

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._run(
            self._readers, self._database.read, lambda connection: query(connection, *args, **kwargs)
        )

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return once the change would survive a loss of power."""
        return await self._run(
            self._writer, self._database.write, lambda connection: change(connection, *args, **kwargs)
        )

    async def give_way(self) -> None:
        """Let the transactions under way end, since a busy loop leaves their threads little of the GIL."""
        await asyncio.sleep(0)
        if self._under_way:
            await asyncio.wait(self._under_way, timeout=GIVE_WAY_S)

    async def _run(self, threads: ThreadPoolExecutor, transact: Callable[[Work[T]], T], work: Work[T]) -> T:
        result = asyncio.get_running_loop().run_in_executor(threads, transact, work)
        self._under_way.add(result)
        try:
            return await result
        finally:
            self._under_way.discard(result)

    async def confirm(self) -> None:
        """Raise LostOwnershipError if another daemon has taken the database over."""
        await asyncio.get_running_loop().run_in_executor(self._writer, self._database.confirm)

    def close(self) -> None:
        self._database.stop_waiting()
        self._writer.shutdown(cancel_futures=True)
        self._readers.shutdown(cancel_futures=True)
        self._database.close()


def is_url(location: str) -> bool:
    return not location.startswith("/")


def open_database(location: str, *, patience_s: float = 0) -> Database:
    if not is_url(location):
        return SQLite(location)
    try:
        from broker.store.postgresql import PostgreSQL
    except ImportError as error:
        raise StoreError(
            f"`url` under [store] needs PostgreSQL's driver ({error}); "
            "install it with `pip install 'gridbroker[postgresql]'`"
        ) from None
    return PostgreSQL(location, patience_s=patience_s)
