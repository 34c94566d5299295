"""The bodies of calls and replies: NUL-terminated fields. docs/drmaa-wire.md has the protocol."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property

from broker.model.errors import InvalidError

_NUMBER = re.compile(rb"-?\d{1,19}")


class DrmaaCaller:
    """The process that submits a job."""

    def __init__(self, directory: str, home: str, variables: list[bytes]) -> None:
        self.directory, self.home = directory, home
        self._variables = variables

    @cached_property
    def environ(self) -> Mapping[str, str]:
        """Variables that are not UTF-8 are left out, because a program cannot help what it inherited."""
        found = {}
        for entry in self._variables:
            with suppress(UnicodeDecodeError):
                name, _, value = entry.decode().partition("=")
                found[name] = value
        return found


class Fields:
    def __init__(self, body: bytes) -> None:
        *self._fields, unended = body.split(b"\0")
        self._at = 0
        if unended:
            raise _malformed("its last field has no NUL")

    def text(self) -> str:
        return _text(self._take(1)[0])

    def number(self) -> int:
        if not _NUMBER.fullmatch(field := self._take(1)[0]):
            raise _malformed(f"field {self._at} is not a number")
        return int(field)

    def flag(self) -> bool:
        return self.number() != 0

    def texts(self) -> list[str]:
        return list(map(_text, self._take(self.number())))

    def caller(self) -> DrmaaCaller:
        return DrmaaCaller(self.text(), self.text(), self._take(self.number()))

    def template(self) -> dict[str, list[str]]:
        return {self.text(): self.texts() for _ in range(self.number())}

    def _take(self, count: int) -> list[bytes]:
        if not 0 <= count <= len(self._fields) - self._at:
            raise _malformed("it has too few fields")
        self._at += count
        return self._fields[self._at - count : self._at]


def encode(fields: Iterable[object]) -> bytes:
    return "".join(f"{field}\0" for field in fields).encode(errors="replace")


def _text(field: bytes) -> str:
    try:
        return field.decode()
    except UnicodeDecodeError:
        shown = field[:200].decode(errors="backslashreplace")
        raise InvalidError(f"'{shown}' is not UTF-8 text; rename or re-encode it") from None


def _malformed(why: str) -> InvalidError:
    return InvalidError(f"the call cannot be read, as {why}; build the binding anew with `broker drmaa`")
