"""Read a TOML file as nested tables, and find the line on which a key is defined."""

import bisect
import tomllib
from collections.abc import Callable, Mapping
from typing import Any

from broker.config.values import suggest
from broker.model.errors import InvalidError
from broker.model.notify_urls import with_urls_masked
from broker.model.units import MIB

Reader = Callable[[object], Any]

_LARGEST_FILE = MIB


class BadKeyError(InvalidError):
    """One key has a bad value. Each enclosing table adds its own name as the error passes up."""

    def __init__(self, keys: tuple[str, ...], problem: str) -> None:
        super().__init__(f"{'.'.join(keys)}: {problem}")
        self.keys = keys
        self.problem = problem


def read_text(path: str) -> str:
    """Return the file's text with Unix line ends. A missing file counts as empty."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise InvalidError(f"{path}: cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    if len(text) > _LARGEST_FILE:
        raise InvalidError(f"{path}: it is larger than the limit of 1M; is this the right file?")
    return text


def parse(text: str, path: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        hint = '; text needs straight quotes, as in poll = "60s"'
        about_a_value = str(error).startswith(("Invalid value", "Expected newline"))
        raise InvalidError(f"{path}: not valid TOML: {error}{hint if about_a_value else ''}") from None
    except RecursionError:
        raise InvalidError(f"{path}: its lists or tables are nested too deeply; flatten them") from None


def read_entries(table: object, read: Callable[[str, object], Any]) -> dict[str, Any]:
    """Read a table whose keys the user chooses, such as `[sites]`."""
    if not isinstance(table, Mapping):
        raise InvalidError(f"expected a table of NAME = VALUE, not {with_urls_masked(repr(table))[:80]}")
    entries = {}
    for key, value in table.items():
        try:
            entries[key] = read(key, value)
        except BadKeyError as error:
            raise BadKeyError((key, *error.keys), error.problem) from None
        except InvalidError as error:
            raise BadKeyError((key,), str(error)) from None
    return entries


def read_keys(table: object, readers: Mapping[str, Reader]) -> dict[str, Any]:
    """Read a table with fixed keys, each by its own reader."""

    def read(key: str, value: object) -> Any:
        if key not in readers:
            raise InvalidError(f"unknown key; {suggest(key, readers)}")
        return readers[key](value)

    return read_entries(table, read)


# Each of these closes a multi-line value, so that a file cut inside the value still parses.
_CLOSERS = ("", "]", '"""', "'''", "]]", "]}", "]}]")


def line_of(text: str, keys: tuple[str, ...]) -> int:
    """Find the shortest prefix of the file that defines the key, because tomllib keeps no positions."""
    lines = text.split("\n")

    def defined_by(line: int) -> bool:
        for closer in _CLOSERS:
            try:
                table = tomllib.loads("\n".join([*lines[:line], closer]))
            except tomllib.TOMLDecodeError:
                continue
            for key in keys[:-1]:
                table = table.get(key, {})
            return keys[-1] in table
        return True

    return bisect.bisect_left(range(len(lines)), True, key=defined_by)
