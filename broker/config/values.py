"""Read single values of `broker.toml`. Each reader raises an InvalidError that says how to fix the value."""

import difflib
import os
import re
import shlex
from collections.abc import Collection

from broker.model.errors import InvalidError
from broker.model.sites import Attribute
from broker.model.units import parse_duration, parse_size

_LONGEST_DURATION_S = 366 * 86400
_SHELL_OPERATORS = frozenset({"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"})


def suggest(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"


def _expected(what: str, value: object) -> InvalidError:
    shown = "a table" if isinstance(value, dict) else repr(value)[:80]
    return InvalidError(f"expected {what}, not {shown}")


def text(value: object) -> str:
    if not isinstance(value, str):
        raise _expected("text in quotes", value)
    if "\0" in value:
        raise InvalidError("a NUL character cannot be passed on; remove it")
    if "\N{NO-BREAK SPACE}" in value:
        raise InvalidError(
            f"{value[:80]!r} has a no-break space, as text from a web page may; type a plain one"
        )
    return value


def word(value: object) -> str:
    if not (typed := text(value).strip()):
        raise InvalidError("it is empty; give a value or remove the key")
    return typed


def choice(value: object, known: Collection[str]) -> str:
    typed = word(value)
    for name in known:
        if name.lower() == typed.lower():
            return name
    raise InvalidError(f"{typed!r} is unknown; {suggest(typed, known)}")


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise _expected("true or false, without quotes", value)
    return value


def count(value: object, most: int = 10**9) -> int:
    if type(value) is not int or not 1 <= value <= most:
        raise _expected(f"a whole number from 1 to {most}, without quotes", value)
    return value


def port(value: object) -> int:
    return count(value, 65535)


def whole(value: object) -> int:
    if type(value) is not int or not 0 <= value <= 10**9:
        raise _expected("a whole number, zero or more, without quotes", value)
    return value


def amount(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 10**12:
        raise _expected("a number, zero or more, without quotes or a unit", value)
    return float(value)


def factor(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0.001 <= value <= 10**6:
        raise _expected("a number from 0.001 to 1000000, without quotes", value)
    return float(value)


def size(value: object) -> int:
    if not isinstance(value, str | int) or not (parsed := parse_size(str(value))):
        raise _expected("a size above zero", value)
    return parsed


def size_or_zero(value: object) -> int:
    return 0 if value in (0, "0") else size(value)


def delay(value: object) -> float:
    """Read a duration in seconds. Unlike `period`, this accepts zero."""
    seconds = parse_duration(value) if isinstance(value, str) else value
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise _expected('a duration such as "90s", or a number of seconds', value)
    if not 0 <= seconds <= _LONGEST_DURATION_S:
        raise _expected("a duration between zero and a year", value)
    return float(seconds)


def period(value: object) -> float:
    if not (seconds := delay(value)):
        raise _expected("a duration above zero", value)
    return seconds


def attribute(value: object) -> Attribute:
    if not isinstance(value, Attribute):
        raise _expected("text, a number, true or false", value)
    return value


def one_or_more(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


def script(value: object) -> str:
    """Read shell text, given whole or as a list of lines."""
    return "\n".join(map(text, one_or_more(value)))


def arguments(value: object) -> tuple[str, ...]:
    """Read a list of words, or split one string as a shell would."""
    if not isinstance(value, str):
        return tuple(map(text, one_or_more(value)))
    try:
        return tuple(shlex.split(text(value)))
    except ValueError as error:
        raise InvalidError(f"{str(error).lower()} in {value!r}; close it, or write a list") from None


def command(value: object, directory: str) -> tuple[str, ...]:
    words = arguments(value)
    if not words or not words[0]:
        raise InvalidError("it is empty; give a command or remove the key")
    if isinstance(value, str) and _SHELL_OPERATORS.intersection(words):
        raise InvalidError(
            'no shell reads this command; for pipes and redirections write ["sh", "-c", "..."]'
        )
    return (local_path(words[0], directory) if "/" in words[0] else words[0], *words[1:])


def local_path(value: object, directory: str) -> str:
    return os.path.normpath(os.path.join(directory, os.path.expanduser(word(value))))


def absolute_paths(value: object) -> tuple[str, ...]:
    paths = [os.path.expanduser(word(path)) for path in one_or_more(value)]
    for path in paths:
        if not os.path.isabs(path):
            raise _expected("a path that starts with /", path)
    return tuple(map(os.path.normpath, paths))


def hosts(value: object) -> tuple[str, ...]:
    names = tuple(map(word, one_or_more(value)))
    if not names:
        raise InvalidError("it is empty; name a login node, or remove the key to mean this machine")
    for name in names:
        if "@" in name or name.count(":") == 1:
            raise InvalidError(f"{name!r} is more than a host name; `user` and `port` are keys of their own")
        if not re.fullmatch(r"[\w:][\w.:%+-]*", name):
            raise InvalidError(f'{name!r} is not a host name; write several as a list: ["a", "b"]')
    return names


def listen_address(value: object) -> tuple[str, int]:
    """Read `HOST:PORT`, or a port alone, which means loopback."""
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]:|([\w.-]*):)?(\d{1,5})", str(value).strip())
    if not match:
        raise _expected('an address such as "127.0.0.1:9464"', value)
    return match[1] or match[2] or "127.0.0.1", port(int(match[3]))
