"""Read the `[store]` table, which chooses the database and how long it keeps jobs."""

import re

from msgspec import Struct

from broker.config import values
from broker.config.document import read_keys
from broker.model.errors import InvalidError
from broker.model.units import parse_duration

_URL = re.compile(r"postgres(?:ql)?://(?:[^@/?\s]*@)?[^@\s]*", re.IGNORECASE)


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
    if not isinstance(value, str) or not value.strip().isprintable() or not _URL.fullmatch(value.strip()):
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
