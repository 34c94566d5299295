"""The store as one SQLite file. Whoever has locked the state directory is its writer."""

import sqlite3

from sqlalchemy import URL, create_engine, event
from sqlalchemy.exc import DBAPIError

from broker.store.database import Database, StoreError, T, Work

_DAMAGED = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


class SQLite(Database):
    def __init__(self, path: str, *, journal: str | None = "WAL") -> None:
        """With no `journal`, the file keeps the mode that it has."""
        self.name, self._journal = path, journal
        # The pool has no limit. The connection used last is reused first, as its cache is warm.
        self._engine = create_engine(URL.create("sqlite", database=path), pool_size=0, pool_use_lifo=True)
        event.listen(self._engine, "connect", self._make_durable)

    def read(self, work: Work[T]) -> T:
        try:
            with self.decoding():
                return self._transact(work)
        except (DBAPIError, sqlite3.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            if getattr(cause, "sqlite_errorname", "").startswith(_DAMAGED):
                raise self.damaged(cause) from None
            raise StoreError(
                f"the database {self.name} cannot be used ({cause}); "
                "check that its disk has room, and that you may write there"
            ) from None

    write = read

    def check_integrity(self) -> None:
        """Read every page, and raise if one is damaged."""
        verdict = self.read(
            lambda connection: connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()
        )
        if verdict != "ok":
            raise self.damaged(" ".join(str(verdict).split()))

    def close(self) -> None:
        self._engine.dispose()

    def _transact(self, work: Work[T]) -> T:
        with self._engine.connect() as connection:
            try:
                with connection.begin():
                    # Left to itself, Python's driver starts no transaction for a read or for DDL.
                    connection.connection.cursor().execute("BEGIN")
                    return work(connection)
            except BaseException:
                connection.invalidate()  # A failed commit may have left the connection in its transaction.
                raise

    def _make_durable(self, connection: sqlite3.Connection, _record: object) -> None:
        connection.isolation_level = None
        if self._journal:
            connection.execute(f"PRAGMA journal_mode = {self._journal}")
        # In WAL mode, anything less can lose a commit with the power.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
