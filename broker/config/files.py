"""Read the `[files]` table, which limits what is kept of jobs' files."""

from msgspec import Struct

from broker.config import values
from broker.config.document import read_keys
from broker.model.units import GIB


class FileSettings(Struct, frozen=True):
    snapshots: int = 2 * GIB  # One user's snapshot store holds at most this many bytes.
    keep_failed: float = 7 * 86400  # A failed job's snapshot and site directory stay this many seconds.


def read_files(table: object) -> FileSettings:
    return FileSettings(**read_keys(table, {"snapshots": values.size_or_zero, "keep_failed": _keep_failed}))


def _keep_failed(value: object) -> float:
    """Require a unit, because a 7 that was meant as days would delete results after seven seconds."""
    return values.delay(str(value))
