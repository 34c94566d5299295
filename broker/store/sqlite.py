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
        self._engine = create_engine(URL.create("sqlite", database=path), max_overflow=-1)
        event.listen(self._engine, "connect", self._make_durable)
        # Left to itself, Python's driver starts no transaction for a read or for DDL.
        event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))

    def read(self, work: Work[T]) -> T:
        try:
            with self.decoding(), self._engine.begin() as connection:
                return work(connection)
        except DBAPIError as error:
            if getattr(error.orig, "sqlite_errorname", "").startswith(_DAMAGED):
                raise self.damaged(error.orig) from None
            raise StoreError(
                f"the database {self.name} cannot be used ({error.orig}); "
                "check that its disk has room, and that you may write there"
            ) from None

    write = read

    def check_integrity(self) -> None:
        """Reads every page."""
        verdict = self.read(
            lambda connection: connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar()
        )
        if verdict != "ok":
            raise self.damaged(" ".join(str(verdict).split()))

    def close(self) -> None:
        self._engine.dispose()

    def _make_durable(self, connection: sqlite3.Connection, _record: object) -> None:
        connection.isolation_level = None
        if self._journal:
            connection.execute(f"PRAGMA journal_mode = {self._journal}")
        # In WAL mode, anything less can lose a commit with the power.
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
