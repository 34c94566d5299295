"""The statements of every commit and every submit, for which SQLAlchemy would cost more than SQLite does."""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Insert, Select, Update
from sqlalchemy.dialects import sqlite

Values = Mapping[str, object]

_SQLITE = sqlite.dialect(paramstyle="named")


class Frequent:
    """It is compiled once, and SQLite's driver is given the text. Its values must need no conversion."""

    def __init__(self, statement: Insert | Update | Select[Any], *columns: str) -> None:
        """`columns` are those that it sets, unless it sets all."""
        self._statement = statement
        self._text = str(statement.compile(dialect=_SQLITE, column_keys=list(columns) or None))

    def write(self, connection: Connection, rows: Sequence[Values]) -> None:
        if not rows:
            return
        if driver := _sqlite_of(connection):
            driver.executemany(self._text, rows)
        else:
            connection.execute(self._statement, rows)

    def scalars(self, connection: Connection, values: Values) -> list[Any]:
        driver = _sqlite_of(connection)
        rows = driver.execute(self._text, values) if driver else connection.execute(self._statement, values)
        return [value for (value,) in rows]


def _sqlite_of(connection: Connection) -> sqlite3.Connection | None:
    driver = connection.connection.dbapi_connection
    return driver if isinstance(driver, sqlite3.Connection) else None
