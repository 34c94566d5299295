"""The database as the daemon uses it: transactions run in threads, and one of them does all the writing."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection

from broker.store.database import Database

P = ParamSpec("P")
T = TypeVar("T")


class Store:
    def __init__(self, path: str) -> None:
        self._database = Database(path)
        self._writer = ThreadPoolExecutor(1, "store-writer")
        self._readers = ThreadPoolExecutor(4, "store-reader")

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self._transact(self._readers, lambda connection: query(connection, *args, **kwargs))

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Returns once the change would survive a loss of power."""
        return await self._transact(self._writer, lambda connection: change(connection, *args, **kwargs))

    def close(self) -> None:
        self._writer.shutdown()
        self._readers.shutdown()
        self._database.close()

    async def _transact(self, threads: ThreadPoolExecutor, work: Callable[[Connection], T]) -> T:
        def transact() -> T:
            with self._database.transaction() as connection:
                return work(connection)

        return await asyncio.get_running_loop().run_in_executor(threads, transact)
