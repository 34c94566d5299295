"""Open the right kind of database for a location, which is a path or a URL."""

from broker.store.database import Database, StoreError
from broker.store.sqlite import SQLite


def is_url(location: str) -> bool:
    return not location.startswith("/")


def open_database(location: str, *, patience_s: float = 0) -> Database:
    if not is_url(location):
        return SQLite(location)
    try:
        from broker.store.postgresql import PostgreSQL
    except ImportError as error:
        raise StoreError(
            f"`url` under [store] needs PostgreSQL's driver ({error}); "
            "install it with `pip install 'gridbroker[postgresql]'`"
        ) from None
    return PostgreSQL(location, patience_s=patience_s)
