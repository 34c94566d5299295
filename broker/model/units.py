"""Parse and format sizes and durations. Sizes are binary, so 1K is 1024 bytes."""

import math
import re

from broker.model.errors import InvalidError

KIB, MIB, GIB, TIB = (1024**power for power in (1, 2, 3, 4))
HOUR, DAY = 3600, 86400

_NUMBER = r"\d{1,15}(?:\.\d+)?"
_BYTES_IN = {"b": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}
_SECONDS_IN = {"d": DAY, "h": HOUR, "m": 60, "s": 1}
_SIZE = re.compile(rf"({_NUMBER})\s*(?:(b)|([kmgt])(?:i?b)?)")
_PERIOD = re.compile(rf"({_NUMBER})\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*")
_CLOCK = re.compile(r"(?:(\d{1,9})-)?(\d{1,9}):(\d\d?):(\d\d?)")


def parse_size(text: str) -> int:
    """Read `4G`, `512 MB` or `1.5GiB` as bytes. Schedulers disagree on bare numbers, so those are refused."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise InvalidError(f"{text!r} is not a size; write a number with its unit, such as 512M or 4G")
    return math.ceil(float(match[1]) * _BYTES_IN[match[2] or match[3]])


def parse_duration(text: str) -> float:
    """Read `90s`, `1h30m` or `[D-]HH:MM:SS` as seconds. `30` and `1:30` are refused as ambiguous."""
    typed = text.strip().lower()
    if clock := _CLOCK.fullmatch(typed):
        return sum(
            int(part) * unit for part, unit in zip(clock.groups("0"), _SECONDS_IN.values(), strict=True)
        )
    if not typed or _PERIOD.sub("", typed):
        raise InvalidError(f"{text!r} is not a duration; write it with units, such as 90s, 1h30m or 01:30:00")
    return sum(float(number) * _SECONDS_IN[unit[0]] for number, unit in _PERIOD.findall(typed))


def format_size(size: float) -> str:
    for letter, unit in reversed(_BYTES_IN.items()):
        if size >= unit:
            return f"{size / unit:.1f}".removesuffix(".0") + letter.upper()
    return "0B"


def format_duration(seconds: float) -> str:
    """Keep only the two largest units, as in `45s`, `2h` or `1d4h`."""
    left = round(seconds)
    parts: list[str] = []
    for letter, unit in _SECONDS_IN.items():
        count, left = divmod(left, unit)
        if count or parts:
            parts.append(f"{count}{letter}" if count else "")
    return "".join(parts[:2]) or "0s"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
