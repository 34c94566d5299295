"""Where the store is, and who may use it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from broker.config.paths import Paths
from broker.config.settings import Settings
from broker.model.errors import InvalidError, UnavailableError, WrongStateError
from broker.store.store import Store


def sqlite_path(paths: Paths) -> str:
    return os.path.join(os.path.abspath(paths.state), "broker.db")


def location(paths: Paths, settings: Settings) -> str:
    """Refuses to choose between two stores: the one left unused would have jobs that nobody follows."""
    if settings.store.url and os.path.exists(sqlite_path(paths)):
        raise InvalidError(
            f"{paths.config} has a `url` under [store], but the jobs are in {sqlite_path(paths)}; "
            "`broker store move` takes them there"
        )
    return settings.store.url or sqlite_path(paths)


@contextmanager
def own_store(paths: Paths, settings: Settings) -> Iterator[Store]:
    with sole_use_of(paths.state), closing(Store(location(paths, settings))) as store:
        yield store


@contextmanager
def sole_use_of(directory: str) -> Iterator[None]:
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)
        lock = os.open(os.path.join(directory, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise UnavailableError(
            f"cannot use {directory} ({error.strerror}); set BROKER_HOME elsewhere"
        ) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise WrongStateError(f"another daemon uses {directory}; `broker stop` ends it") from None
    try:
        yield
    finally:
        os.close(lock)
