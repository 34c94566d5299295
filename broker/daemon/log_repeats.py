"""Keep a lasting fault, or a program that polls, from filling the log with one line."""

import logging

QUIET_S = 3600
MOST_REMEMBERED = 1000

# A call to the logger passes one of these as `extra`, to overrule what its level implies.
ALWAYS, HOURLY = {"is_hourly": False}, {"is_hourly": True}


class RepeatFilter(logging.Filter):
    """Let the same warning or error through once an hour, with the number of times that it was left out."""

    def __init__(self) -> None:
        super().__init__()
        self._logged: dict[tuple[str, str], tuple[float, int]] = {}  # Each line has its time and its repeats.

    def filter(self, record: logging.LogRecord) -> bool:
        if not getattr(record, "is_hourly", record.levelno >= logging.WARNING):
            return True
        key = record.getMessage(), str(record.exc_info and record.exc_info[:2])
        logged_at, repeats = self._logged.pop(key, (None, 0))
        if logged_at is not None and 0 <= record.created - logged_at < QUIET_S:
            self._logged[key] = logged_at, repeats + 1
            return False
        if repeats:
            record.msg, record.args = "%s (and %d times since it was last logged)", (key[0], repeats)
        self._logged[key] = record.created, 0
        if len(self._logged) > MOST_REMEMBERED:
            del self._logged[next(iter(self._logged))]
        return True
