"""Complete a partial date, such as a start time without a year, to its next occurrence."""

from datetime import UTC, datetime, timedelta

from broker.formats.reading import Options
from broker.model.errors import InvalidError

_DAYS_TO_NEXT_LEAP_DAY = 8 * 366


def next_moment(options: Options, *fields: str | None) -> float:
    """Find the next (year, month, day, hour, minute, second) in the user's zone, as epoch seconds."""
    year, month, day, hour, minute, second = (int(field) if field else None for field in fields)
    now = datetime.fromtimestamp(options.now + options.utc_offset_s, UTC)
    try:
        today = now.replace(hour=hour or 0, minute=minute or 0, second=second or 0, microsecond=0)
        if year is not None:
            moment = today.replace(year + 2000 if year < 100 else year, month or 0, day or 0)
        else:
            days = (today + timedelta(ahead) for ahead in range(_DAYS_TO_NEXT_LEAP_DAY))
            moment = next(d for d in days if d >= now and month in (None, d.month) and day in (None, d.day))
    except (ValueError, StopIteration):
        raise InvalidError("there is no such date or time of day; check its digits") from None
    return moment.timestamp() - options.utc_offset_s
