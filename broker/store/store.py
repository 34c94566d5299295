"""The database as the daemon uses it: transactions run in threads, and only one at a time writes."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection, select

from broker.store.database import Work
from broker.store.open import open_database
from broker.store.tables import tenure

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE_S = 20  # a restart of PostgreSQL that takes less than this is only a pause
QUICK_S = 0.005  # for about this long, the event loop may stand still for a commit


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
        self._writing = threading.Lock()
        self._last_write_s = 0.0

    async def read(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await asyncio.get_running_loop().run_in_executor(
            self._readers, self._database.read, lambda connection: query(connection, *args, **kwargs)
        )

    async def read_little(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """For a few rows by their key, which SQLite finds sooner than a thread wakes."""
        if self._database.is_local:
            return self._database.read(lambda connection: query(connection, *args, **kwargs))
        return await self.read(query, *args, **kwargs)

    async def write(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Returns once the change would survive a loss of power."""
        return await asyncio.get_running_loop().run_in_executor(
            self._writer, self._write, lambda connection: change(connection, *args, **kwargs)
        )

    async def write_little(
        self, change: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """The same for a few rows. It does without the thread for as long as the disk is quick."""
        if self._database.is_local and self._last_write_s < QUICK_S and not self._writing.locked():
            return self._write(lambda connection: change(connection, *args, **kwargs))
        return await self.write(change, *args, **kwargs)

    def _write(self, work: Work[T]) -> T:
        with self._writing:
            began = time.monotonic()
            try:
                return self._database.write(work)
            finally:
                self._last_write_s = time.monotonic() - began

    async def confirm(self) -> None:
        """Raises OustedError if another daemon has taken the database over."""
        await asyncio.get_running_loop().run_in_executor(self._writer, self._database.confirm)

    def close(self) -> None:
        self._database.stop_waiting()
        self._writer.shutdown(cancel_futures=True)
        self._readers.shutdown(cancel_futures=True)
        self._database.close()
