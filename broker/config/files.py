"""The `[files]` table."""

from msgspec import Struct

from broker.config import values
from broker.config.document import read_keys
from broker.model.units import GIB


class FileSettings(Struct, frozen=True):
    snapshots: int = 2 * GIB  # the most bytes in one user's snapshot store
    keep_failed: float = 7 * 86400  # for how long a failed job's snapshot and site directory stay


def read_files(table: object) -> FileSettings:
    return FileSettings(**read_keys(table, {"snapshots": values.size_or_zero, "keep_failed": _keep_failed}))


def _keep_failed(value: object) -> float:
    """A bare number is refused: 7 that was meant as days would delete results after seven seconds."""
    return values.delay(str(value))
