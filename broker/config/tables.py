"""Read the `[files]`, `[store]`, `[service]` and `[remote]` tables of `broker.toml`."""

import re
from functools import partial

from msgspec import Struct

from broker.config import values
from broker.config.document import Reader, read_keys
from broker.model.errors import InvalidError
from broker.model.units import GIB, MIB, parse_duration

MAX_UPLOAD = 10 * GIB

_POSTGRES_URL = re.compile(r"postgres(?:ql)?://(?:[^@/?\s]*@)?[^@\s]*", re.IGNORECASE)
_REMOTE_NEEDS = ("listen", "certificate", "key", "ca", "gridmap")


class FileSettings(Struct, frozen=True):
    snapshots: int = 2 * GIB  # One user's snapshot store holds at most this many bytes.
    keep_failed: float = 7 * 86400  # A failed job's snapshot and site directory stay this many seconds.
    unfetched: int = 20 * GIB  # A remote client cannot submit while more than this waits for its fetch.


def read_files(table: object) -> FileSettings:
    readers = {"snapshots": values.size_or_zero, "keep_failed": _keep_failed, "unfetched": values.size}
    return FileSettings(**read_keys(table, readers))


def _keep_failed(value: object) -> float:
    """Require a unit, because a 7 that was meant as days would delete results after seven seconds."""
    return values.delay(str(value))


class StoreSettings(Struct, frozen=True):
    url: str | None = None  # This is PostgreSQL's URL. Without one, the store is SQLite.
    keep_s: float | None = 365 * 86400  # A finished job is kept this long, or for ever if None.

    def __repr__(self) -> str:
        return f"StoreSettings(url={self.url and '...'}, keep_s={self.keep_s})"


def read_store(table: object) -> StoreSettings:
    if isinstance(table, str | list):
        raise InvalidError('expected a table: [store] on one line, and url = "..." on the next')
    found = read_keys(table, {"url": _url, "keep": _keep})
    return StoreSettings(found.get("url"), found.get("keep", StoreSettings().keep_s))


def _url(value: object) -> str:
    """Never quote the URL in an error, because it may hold a password.

    An unescaped @ or / is refused, because it would make part of the password pass for the host's name.
    """
    if (
        not isinstance(value, str)
        or not value.strip().isprintable()
        or not _POSTGRES_URL.fullmatch(value.strip())
    ):
        raise InvalidError(
            'expected "postgresql://USER:PASSWORD@HOST/DATABASE", with any @ / ? or space in the user '
            "or password written as %40 %2F %3F or %20; for SQLite, leave the key out"
        )
    return "postgresql://" + value.strip().partition("://")[2]


def _keep(value: object) -> float | None:
    """Require a unit, because a 30 that was meant as days would wipe the history."""
    if not isinstance(value, str):
        raise InvalidError('expected a duration with its unit, such as "90d", or "forever"')
    if values.word(value).lower() == "forever":
        return None
    if re.fullmatch(r"\d+\s*m", value.strip().lower()):
        raise InvalidError(f'{value!r} could be months or minutes; write days ("180d") or minutes ("6min")')
    if not (seconds := parse_duration(value)):
        raise InvalidError('expected a duration above zero, or "forever"')
    return seconds


class Service(Struct, frozen=True):
    """This table turns a personal daemon into a shared service."""

    user: str  # The daemon runs as this account.
    admin_group: str | None = None
    max_request: int = 16 * MIB  # This limit and the following ones apply to each user.
    max_rate: int = 500  # The rate is in requests a second.
    max_open: int = 200  # Waits and followed logs count as open requests.
    max_waiting: int = 200_000  # Held jobs count as waiting.


def read_service(table: object) -> Service:
    readers = {"user": values.word, "admin_group": values.word, "max_request": values.size}
    found = read_keys(table, readers | dict.fromkeys(("max_rate", "max_open", "max_waiting"), values.count))
    if "user" not in found:
        raise InvalidError('name the account that the service runs as, such as user = "broker"')
    return Service(**found)


class Remote(Struct, frozen=True):
    """This table opens the API to clients with certificates."""

    listen: tuple[str, int]
    certificate: str
    key: str
    ca: str  # This and `crl` each name a PEM file, or a directory of hashed names.
    gridmap: str
    crl: str | None = None
    max_upload: int = MAX_UPLOAD  # The inputs of one submit may have this many bytes.


def read_remote(table: object, directory: str) -> Remote:
    readers: dict[str, Reader] = {"listen": values.listen_address, "max_upload": values.size}
    path = partial(values.local_path, directory=directory)
    found = read_keys(table, readers | dict.fromkeys(("certificate", "key", "ca", "crl", "gridmap"), path))
    if missing := [key for key in _REMOTE_NEEDS if key not in found]:
        raise InvalidError(f"remote clients also need {', '.join(missing)}; add that, or remove this table")
    return Remote(**found)
