"""Parse the values of job options, as broker and the schedulers spell them."""

import math
import re
from datetime import UTC, datetime, time, timedelta

from msgspec import ValidationError, convert

from broker.formats.reading import MAX_BYTES, Options
from broker.model.errors import InvalidError
from broker.model.indices import Indices
from broker.model.resources import MAX_RACE
from broker.model.spec import Alert, Array
from broker.model.units import parse_duration, parse_size

MAX_LABELS, MAX_LABEL_KEY, MAX_LABEL_VALUE = 32, 63, 255

_LARGEST = 2**31 - 1
_DAYS_TO_NEXT_LEAP_DAY = 8 * 366


def integer(text: str, least: int = -_LARGEST, most: int = _LARGEST) -> int:
    if not re.fullmatch(r"\s*[-+]?\d{1,10}\s*", text, re.ASCII) or not least <= int(text) <= most:
        raise InvalidError(f"{text!r} is not a whole number from {least} to {most}")
    return int(text)


def count(text: str) -> int:
    return integer(text, least=1)


def retries(text: str) -> int:
    return integer(text, least=0, most=100)


def race(text: str) -> int:
    return integer(text, least=1, most=MAX_RACE)


def alert(text: str) -> Alert:
    name, _, before = text.partition("@")
    seconds = walltime(f"{before}s" if before.strip().isdecimal() else before or "60s")
    try:
        return convert({"signal": name.strip().upper().removeprefix("SIG"), "before_s": seconds}, Alert)
    except ValidationError:
        raise InvalidError(f"{name!r} is not one of HUP, INT, QUIT, TERM, USR1, USR2 and XCPU") from None


def word(text: str) -> str:
    if not text.strip():
        raise InvalidError("the value is empty")
    return text


def names(text: str) -> list[str]:
    return [word(name).strip() for name in text.split(",")]


def memory(text: str) -> int:
    if not 1 <= (size := parse_size(text)) <= MAX_BYTES:
        raise InvalidError(f"no job can have {text} of memory; write a size such as 4G")
    return size


def walltime(text: str) -> int:
    if not 1 <= (seconds := math.ceil(parse_duration(text))) <= _LARGEST:
        raise InvalidError(f"no job can have a time limit of {text}; write one such as 2h")
    return seconds


def gpus(text: str) -> tuple[str | None, int | None]:
    """Read the type and the number from `2`, `a100` or `a100:2`. `0` asks for no GPU."""
    kind, colon, number = word(text).strip().rpartition(":")
    if not colon and number[0].isalpha():
        return number, 1
    wanted = integer(number, least=0)
    return (kind or None, wanted) if wanted else (None, None)


def variable(text: str) -> tuple[str, str | None]:
    """Read `NAME=VALUE`, or `NAME` alone, whose value is then None."""
    name, equals, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InvalidError(f"{name!r} is not a variable's name; write NAME=VALUE")
    return name, value if equals else None


def label(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not re.fullmatch(r"\w[\w./-]*", key) or len(key) > MAX_LABEL_KEY:
        raise InvalidError(
            f"{key[:80]!r} cannot name a label; write KEY=VALUE, "
            f"with up to {MAX_LABEL_KEY} letters, digits and _ . / - as the key"
        )
    if not value or len(value) > MAX_LABEL_VALUE or not value.isprintable():
        raise InvalidError(f"{key} needs one line of 1 to {MAX_LABEL_VALUE} characters; write {key}=VALUE")
    return key, value


def rows(text: str) -> Indices | str:
    return text if text == "visible" else Indices.parse(text)


def cell_form(text: str) -> str:
    if text not in ("decimal-comma", "decimal-point", "as-written"):
        raise InvalidError(f"{text!r} is not one of decimal-comma, decimal-point and as-written")
    return text


def array(text: str) -> Array:
    indices, percent, throttle = text.partition("%")
    return Array(Indices.parse(indices), throttle=count(throttle) if percent else None)


def moment(text: str, now: float) -> float:
    """Read `+2h`, `18:00` or `2030-01-31T18:00` as epoch seconds. Without a zone, the time is local."""
    typed = text.strip()
    try:
        if clock := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", typed, re.ASCII):
            hour, minute, second = map(int, clock.groups("0"))
            today = datetime.combine(datetime.fromtimestamp(now), time(hour, minute, second))
            return (today if today.timestamp() > now else today + timedelta(days=1)).timestamp()
        if re.match(r"\d{4}-\d\d-", typed):
            return datetime.fromisoformat(typed).timestamp()
        return now + walltime(typed.lower().removeprefix("now").lstrip(" +"))
    except (ValueError, OverflowError, InvalidError):
        raise InvalidError(f"{text!r} is not a time; write +2h, 18:00 or 2030-01-31T18:00") from None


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
