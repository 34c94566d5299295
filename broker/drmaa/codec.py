"""Encode and decode the fields of a DRMAA 2 call by their types. docs/drmaa-wire.md has the rules."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from broker.drmaa.errors import InvalidArgumentError

NEVER = datetime(9999, 1, 1, tzinfo=UTC)
_INFINITE_TIME, _NOW = -1, -2
_LARGEST_REAL = 1e38  # A C float holds little more than this.


@cache
def _members(record: type) -> dict[str, tuple[str, Any]]:
    """Key the members by wire name, under which `remote_command` and C's `remoteCommand` are the same."""
    return {_wire_name(name): (name, kind) for name, kind in get_type_hints(record).items()}


def _wire_name(name: str) -> str:
    return name.replace("_", "").lower()


@cache
def _type_parts(kind: Any) -> tuple[Any, Any, tuple[Any, ...], bool]:
    """Return the type without its None, its container, its type arguments, and whether it is a record."""
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    return kind, get_origin(kind), get_args(kind), is_dataclass(kind)


def write(kind: Any, value: Any, where: str) -> Iterator[str]:
    kind, container, parts, is_record = _type_parts(kind)
    if container is list and isinstance(value, list | tuple):
        yield str(len(value))
        for each in value:
            yield from write(parts[0], each, where)
    elif container is dict and isinstance(value, dict):
        yield str(len(value))
        for key, each in value.items():
            yield from write(parts[0], key, where)
            yield from write(parts[1], each, where)
    elif container:
        raise InvalidArgumentError(f"{where} must be a {container.__name__}, not {value!r:.200}")
    elif is_record and isinstance(value, kind):
        yield from _write_record(kind, value)
    else:
        yield _write_scalar(kind, value, where)


def _write_record(kind: type, record: object) -> Iterator[str]:
    given = [
        (wire_name, name, its_kind, value)
        for wire_name, (name, its_kind) in _members(kind).items()
        if (value := getattr(record, name)) is not None
    ]
    yield str(len(given))
    for wire_name, name, its_kind, value in given:
        yield wire_name
        yield from write(its_kind, value, name)


def _write_scalar(kind: Any, value: Any, where: str) -> str:
    match value:
        case str() | os.PathLike() if issubclass(kind, str):
            if "\0" in (text := os.fsdecode(value)):
                raise InvalidArgumentError(f"{where} holds a NUL character; remove it")
            return text
        case int() if issubclass(kind, int):
            return str(int(value))
        case float() | int() if kind is float and abs(value) < _LARGEST_REAL:
            return f"{round(value * 1000)}e-3"  # C reads a number without a point alike in every locale.
        case datetime() if kind is datetime:
            return str(_INFINITE_TIME if value == NEVER else int(value.timestamp()))
        case timedelta() if kind is timedelta:
            return str(int(value.total_seconds()))
    raise InvalidArgumentError(f"{where} takes {kind.__name__}, not {value!r:.200}")


def read(kind: Any, take: Callable[[], str], where: str) -> Any:
    kind, container, parts, is_record = _type_parts(kind)
    if not container and not is_record:
        return _read_scalar(kind, take(), where)
    count = range(_read_scalar(int, take(), where))
    if container is list:
        return [read(parts[0], take, where) for _ in count]
    if container is dict:
        return {read(parts[0], take, where): read(parts[1], take, where) for _ in count}
    values = {}
    for _ in count:
        if not (member := _members(kind).get(_wire_name(name := take()))):
            raise InvalidArgumentError(f"{where} has no {name!r:.200}; build the binding anew")
        values[member[0]] = read(member[1], take, name)
    try:
        return kind(**values)
    except TypeError:
        raise InvalidArgumentError(f"{where} lacks a member; build the binding anew") from None


def _read_scalar(kind: Any, text: str, where: str) -> Any:
    try:
        if issubclass(kind, str | float):
            return kind(text)
        if not re.fullmatch(r"-?\d{1,19}", text := text.strip(), re.ASCII):
            raise ValueError
        if kind is datetime:
            return _moment(int(text))
        return timedelta(seconds=int(text)) if kind is timedelta else kind(int(text))
    except (ValueError, OverflowError, OSError):
        expected = "a time" if kind in (datetime, timedelta) else "a whole number"
        if issubclass(kind, Enum):
            expected = f"one of {', '.join(kind.__members__)}"
        raise InvalidArgumentError(f"{where} cannot have {text!r:.200}; give {expected}") from None


def _moment(seconds: int) -> datetime:
    if seconds < _NOW:
        raise ValueError
    if seconds < 0:
        return NEVER if seconds == _INFINITE_TIME else datetime.now(UTC)
    return datetime.fromtimestamp(seconds, UTC)
