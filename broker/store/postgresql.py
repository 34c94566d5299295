"""The store in PostgreSQL.

All writes go through the one connection that holds an advisory lock, so nothing is committed without the
lock. The row of `tenure` tells a writer that has had to reconnect what happened while it was away.
"""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Connection, NullPool, create_engine, func, select, update
from sqlalchemy.exc import DBAPIError

from broker.model.errors import InvalidError
from broker.store import schema_version
from broker.store.database import CommitInDoubtError, Database, LostOwnershipError, StoreError, T, Work
from broker.store.tables import tenure

log = logging.getLogger(__name__)

LOCK = int.from_bytes(b"broker")
LOCK_WAIT_S = 2  # The server takes a moment to notice that a daemon was killed.
RETRY_S = 0.1

# Both ends give a silent peer up after about half a minute. For the server, that frees the lock.
_CLIENT_DEFAULTS = {
    "connect_timeout": 10,
    "tcp_user_timeout": 30_000,
    "fallback_application_name": "broker",
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
}
_WRITER_SETTINGS = {
    "tcp_keepalives_idle": "15",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "idle_in_transaction_session_timeout": "0",
}
_COUNT_COMMIT = update(tenure).values(commits=tenure.c.commits + 1)


class _InterruptedError(StoreError):
    """Another try may succeed."""


class PostgreSQL(Database):
    def __init__(self, url: str, *, patience_s: float = 0) -> None:
        """Once it has been claimed, calls wait up to `patience_s` for a server that has gone away."""
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):  # libpq's message is dropped, as it may quote the password.
            raise InvalidError(
                "`url` under [store] is not as libpq takes it; check the names of its parameters, "
                "and write % as %25 and a space as %20"
            ) from None
        self._parameters: dict[str, Any] = {**_CLIENT_DEFAULTS, **given, "client_encoding": "UTF8"}
        self.name = f"{given.get('dbname', '')} at {given.get('host', 'the local PostgreSQL')}".lstrip()
        self._readers = create_engine(
            "postgresql+psycopg://", creator=self._connect, max_overflow=-1, isolation_level="REPEATABLE READ"
        )
        self._writers = create_engine("postgresql+psycopg://", creator=self._connect, poolclass=NullPool)
        self._holder = f"process {os.getpid()} on {socket.gethostname()}, {secrets.token_hex(4)}"
        self._locked: Connection | None = None
        self._commits: int | None = None
        self._patience_s = patience_s
        self._away_since: float | None = None
        self._closing = threading.Event()

    def claim(self) -> None:
        def sign() -> None:
            if not (connection := self._lock()):
                raise LostOwnershipError(
                    f"another daemon uses the database {self.name}; stop that one first. "
                    "If its machine is gone, PostgreSQL lets go of it within a minute"
                )
            with connection.begin():
                self._check_server(connection)
                schema_version.migrate(connection, self.name)
                signing = update(tenure).values(holder=self._holder).returning(tenure.c.commits)
                self._commits = connection.execute(signing).scalar_one()

        self._once(sign)

    def confirm(self) -> None:
        def ask() -> None:
            with (connection := self._writer()).begin():
                connection.execute(select(1))

        self._with_retries(ask)

    def read(self, work: Work[T]) -> T:
        def transact() -> T:
            with self._readers.begin() as connection:
                return work(connection)

        return self._with_retries(transact)

    def write(self, work: Work[T]) -> T:
        sent: dict[int, T] = {}  # This holds the result of an unconfirmed commit, under its number.

        def transact() -> T:
            connection = self._writer()
            assert self._commits is not None
            if self._commits in sent:
                return sent[self._commits]
            sent.clear()
            with connection.begin():
                result = work(connection)
                connection.execute(_COUNT_COMMIT)
                sent[self._commits + 1] = result
            self._commits += 1
            return result

        try:
            return self._with_retries(transact)
        except (_InterruptedError, LostOwnershipError) as error:
            if sent:
                raise CommitInDoubtError(str(error)) from None
            raise

    def stop_waiting(self) -> None:
        self._closing.set()

    def close(self) -> None:
        self._unlock()
        self._readers.dispose()

    def _connect(self) -> psycopg.Connection[Any]:
        return psycopg.connect(**self._parameters)

    def _lock(self) -> Connection | None:
        self._unlock()
        connection = self._writers.connect()
        try:
            with connection.begin():
                for name, value in _WRITER_SETTINGS.items():
                    connection.execute(select(func.set_config(name, value, False)))
                if connection.scalar(select(func.current_setting("synchronous_commit"))) == "off":
                    connection.exec_driver_sql("SET synchronous_commit = on")
                deadline = time.monotonic() + LOCK_WAIT_S
                while not connection.scalar(select(func.pg_try_advisory_lock(LOCK))):
                    if time.monotonic() > deadline or self._closing.wait(RETRY_S):
                        return None
            self._locked = connection
            return connection
        finally:
            if not self._locked:
                connection.close()

    def _unlock(self) -> None:
        if connection := self._locked:
            self._locked = None
            connection.invalidate()  # A plain close would first roll back, and the server may be gone.
            connection.close()

    def _writer(self) -> Connection:
        """Reconnect by hand, because SQLAlchemy would do so without taking the lock."""
        if self._locked and not self._locked.invalidated:
            return self._locked
        assert self._commits is not None, "only a database that has been claimed is written to"
        connection = self._lock()
        try:
            with self._readers.connect() as reader:
                row = reader.execute(select(tenure)).one()
            if row.holder != self._holder:
                raise LostOwnershipError(
                    f"another daemon ({row.holder}) has taken the database {self.name} over; "
                    "its jobs are in that one's hands"
                )
            if not connection:
                raise _InterruptedError(f"the database {self.name} has yet to let go of a broken connection")
            if row.commits < self._commits:
                with connection.begin():
                    connection.execute(update(tenure).values(behind=True))
                raise self.behind()
        except BaseException:
            self._unlock()
            raise
        self._commits = row.commits
        log.info("holding the database %s again", self.name)
        return connection

    def _check_server(self, connection: Connection) -> None:
        if (encoding := connection.scalar(select(func.current_setting("server_encoding")))) != "UTF8":
            raise StoreError(
                f"the database {self.name} is in {encoding}; make one with `createdb -E UTF8 -T template0`"
            )
        if connection.scalar(select(func.current_setting("fsync"))) != "on":
            log.warning("the database %s has fsync off, so a loss of power can lose jobs", self.name)

    def _with_retries(self, attempt: Callable[[], T]) -> T:
        """All calls share one time limit for each outage of the server."""
        while True:
            try:
                result = self._once(attempt)
            except _InterruptedError:
                since = self._away_since = self._away_since or time.monotonic()
                if time.monotonic() >= since + self._patience_s or self._closing.wait(RETRY_S):
                    raise
            else:
                self._away_since = None
                return result

    def _once(self, attempt: Callable[[], T]) -> T:
        try:
            with self.decoding():
                return attempt()
        except DBAPIError as error:
            said = " ".join(str(error.orig).partition("\n")[0].split())
            unanswered = type(error.orig) is psycopg.OperationalError or isinstance(
                error.orig, psycopg.errors.ConnectionTimeout
            )
            if error.connection_invalidated or unanswered:
                raise _InterruptedError(
                    f"the database {self.name} cannot be reached ({said}); "
                    "check that PostgreSQL runs, and `url` under [store]"
                ) from None
            raise StoreError(
                f"the database {self.name} cannot be used ({said}); see PostgreSQL's log"
            ) from None
