"""Open the database and bring it up to date."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError

from broker.model.errors import UnavailableError


class StoreError(UnavailableError):
    pass


class Database:
    def __init__(self, path: str) -> None:
        self.path = path
        self._engine: Engine = create_engine(URL.create("sqlite", database=path), max_overflow=-1)
        event.listen(self._engine, "connect", _make_durable)
        # Left to itself, Python's driver starts no transaction for a read or for DDL.
        event.listen(self._engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        self._migrate()

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except DBAPIError as error:
            damaged = type(error.orig) is sqlite3.DatabaseError
            fix = (
                "put a copy back, or move it away to start afresh"
                if damaged
                else "check that its disk has room"
            )
            raise StoreError(f"the database {self.path} cannot be used ({error.orig}); {fix}") from None

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", "broker.store:migrations")
        with self.transaction() as config.attributes["connection"]:
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise StoreError(
                    f"{self.path} was written by a newer broker ({error}); upgrade this one"
                ) from None


def _make_durable(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute(
        "PRAGMA synchronous = FULL"
    )  # in WAL mode, anything less can lose a commit with the power
    connection.execute("PRAGMA fullfsync = ON")
