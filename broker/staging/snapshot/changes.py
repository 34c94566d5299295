"""Inputs that were not copied and have changed since. Their jobs are held until the user accepts that."""

import os
from collections.abc import Iterable

from broker.staging.database import Database
from broker.staging.manifest import identity_of

WHOLE_SNAPSHOT = ""  # stands for a path when the manifest itself is gone
_ABSENT = b"absent"


class ChangedInputs:
    """Tracks uncopied inputs that have changed. Their jobs are held until the user releases them."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def is_accepted(self, number: int, path: str) -> bool:
        """Tell whether the file is as it was at the last release. If not, note it for the next one."""
        key = number, os.fsencode(path)
        rows = self._database.rows("SELECT accepted FROM changes WHERE number = ? AND path = ?", *key)
        if rows == [(_state_of(key[1]),)]:
            return True
        self._database.execute("INSERT OR IGNORE INTO changes VALUES (?, ?, NULL)", *key)
        return False

    def accept(self, number: int) -> None:
        paths = self._database.rows("SELECT path FROM changes WHERE number = ?", number)
        self._database.execute_many(
            "UPDATE changes SET accepted = ? WHERE number = ? AND path = ?",
            [(_state_of(path), number, path) for (path,) in paths],
        )

    def forget(self, numbers: Iterable[int]) -> None:
        if self._database.exists:
            self._database.execute_many("DELETE FROM changes WHERE number = ?", ((each,) for each in numbers))


def _state_of(path: bytes) -> bytes:
    try:
        return identity_of(os.stat(path))
    except OSError:
        return _ABSENT
