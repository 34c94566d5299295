"""What the two kinds of database have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from msgspec import DecodeError
from sqlalchemy import Connection

from broker.model.errors import UnavailableError
from broker.store import schema_version

T = TypeVar("T")

# Work is one transaction. It may be run again after an interruption, so it must change only the database.
Work = Callable[[Connection], T]


class StoreError(UnavailableError):
    pass


class CommitInDoubtError(StoreError):
    """The commit was sent, and whether it happened could not be found out."""


class LostOwnershipError(StoreError):
    """This process may not write to the database, now or later."""


class Database(ABC):
    name: str  # The name has no password, so it is fit for a message.

    @abstractmethod
    def read(self, work: Work[T]) -> T:
        """Run work that sees the database as of one moment."""

    @abstractmethod
    def write(self, work: Work[T]) -> T:
        """Return once the change would survive a loss of power. Only one thread at a time may write."""

    @abstractmethod
    def close(self) -> None: ...

    def claim(self) -> None:
        """Become the database's only writer, and bring its schema up to date."""
        self.write(lambda connection: schema_version.migrate(connection, self.name))

    def confirm(self) -> None:  # noqa: B027
        """Raise LostOwnershipError unless the claim still holds."""

    def stop_waiting(self) -> None:  # noqa: B027
        """Make calls that wait for a server give up."""

    def damaged(self, evidence: object) -> StoreError:
        return StoreError(
            f"the database {self.name} is damaged ({evidence}); `broker restore` puts a sound backup in place"
        )

    def behind(self) -> LostOwnershipError:
        return LostOwnershipError(
            f"the database {self.name} has lost commits, so it may not know of jobs that have run; "
            "`broker backup FILE` and then `broker restore FILE` make it safe to use"
        )

    @contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            yield
        except DecodeError as error:
            raise self.damaged(f"a record cannot be read: {error}") from None
