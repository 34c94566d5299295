"""The database as the daemon uses it: transactions run in threads, and only one at a time writes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, select

from broker.store.open import open_database
from broker.store.tables import tenure

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE_S = 20  # A restart of PostgreSQL that takes less than this is only a pause.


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

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await asyncio.get_running_loop().run_in_executor(
            self._readers, self._database.read, lambda connection: query(connection, *args, **kwargs)
        )

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Return once the change would survive a loss of power."""
        return await asyncio.get_running_loop().run_in_executor(
            self._writer, self._database.write, lambda connection: change(connection, *args, **kwargs)
        )

    async def confirm(self) -> None:
        """Raise LostOwnershipError if another daemon has taken the database over."""
        await asyncio.get_running_loop().run_in_executor(self._writer, self._database.confirm)

    def close(self) -> None:
        self._database.stop_waiting()
        self._writer.shutdown(cancel_futures=True)
        self._readers.shutdown(cancel_futures=True)
        self._database.close()
