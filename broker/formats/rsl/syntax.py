"""Parse RSL into a tree. Where the parsers of Globus and ARC differ, this accepts what either does."""

import re
from typing import NamedTuple, NoReturn

from broker.formats.reading import MAX_NESTING, FormatError

MAX_VALUES = 200_000

_SPACE = re.compile(r"(?:\s++|\(\*.*?\*\))*+", re.DOTALL)
_WORD = re.compile(r"""[^\s()=<>!"'^#$&|+][^\s()=<>!"'^#$]*""")
_OPERATOR = re.compile(r"[<>!]=|[=<>]")
_TOUCHING = re.compile(r"[^\s()]")


class Variable(NamedTuple):
    values: tuple["Value", ...]  # The values are the name, and then perhaps a default.


class Text(NamedTuple):
    """A text is literals and variables, joined by `#` or by touching."""

    parts: tuple[str | Variable, ...]
    touches_next: bool = False  # Only a quote separates this text from the next, perhaps by mistake.


Value = Text | list["Value"]


class Relation(NamedTuple):
    line: int
    name: str
    operator: str
    values: list[Value]

    @property
    def key(self) -> str:
        return self.name.lower().replace("_", "")


class Group(NamedTuple):
    line: int
    operator: str  # The operator is & | or +, or empty for a bare run of clauses.
    members: list["Group | Relation"]


def skip_space(text: str, at: int = 0) -> int:
    match = _SPACE.match(text, at)
    return match.end() if match else at


def parse(text: str, path: str) -> Group | Relation:
    return _Parser(text, path).parse()


class _Parser:
    def __init__(self, text: str, path: str) -> None:
        self._text, self._path = text, path
        self._at = 0
        self._counted_to, self._lines = 0, 1
        self._opened: list[int] = []  # This holds the line of each open parenthesis.
        self._values = 0

    def parse(self) -> Group | Relation:
        if "\0" in self._text:
            self._at = self._text.index("\0")
            self._fail("there is a NUL character here; save the file as plain text")
        tree = self._specification()
        if self._peek():
            self._expected("a clause in parentheses, or the end")
        return tree

    @property
    def _line(self) -> int:
        self._lines += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return self._lines

    def _peek(self) -> str:
        self._at = skip_space(self._text, self._at)
        if self._text.startswith("(*", self._at):
            self._fail("this comment is never closed; end it with *)")
        return self._text[self._at : self._at + 1]

    def _fail(self, problem: str) -> NoReturn:
        raise FormatError(self._path, self._line, problem)

    def _expected(self, wanted: str) -> NoReturn:
        found = self._peek()
        if not found and self._opened:
            raise FormatError(
                self._path, self._opened[-1], "a parenthesis opened here is never closed; add )"
            )
        advice = "; put a value that holds it in quotes" if found and found in "=<>!#$&|+" else ""
        self._fail(f"expected {wanted}, found {repr(found) if found else 'the end'}{advice}")

    def _open(self) -> None:
        if len(self._opened) >= MAX_NESTING:
            self._fail(f"parentheses are nested more than {MAX_NESTING} deep; flatten them")
        self._opened.append(self._line)
        self._at += 1
        self._count()

    def _close(self) -> None:
        if self._peek() != ")":
            self._expected("')'")
        self._opened.pop()
        self._at += 1

    def _count(self) -> None:
        self._values += 1
        if self._values > MAX_VALUES:
            self._fail(f"a file holds at most {MAX_VALUES:,} values and lists; split it")

    def _specification(self) -> Group | Relation:
        first, line = self._peek(), self._line
        if first not in ("&", "|", "+", "("):
            return self._relation()
        operator = first.strip("(")
        self._at += len(operator)
        members = []
        while self._peek() == "(":
            self._open()
            members.append(self._specification())
            self._close()
        if not members:
            self._expected(f"a clause in parentheses after {operator}")
        return Group(line, operator, members)

    def _relation(self) -> Relation:
        line, name = self._line, self._literal()
        if name is None:
            self._expected("an attribute's name")
        self._peek()
        operator = _OPERATOR.match(self._text, self._at)
        if not operator:
            self._expected("= after the attribute's name")
        self._at = operator.end()
        return Relation(line, name, operator[0], self._sequence())

    def _sequence(self) -> list[Value]:
        values: list[Value] = []
        while self._peek() not in ("", ")"):
            values.append(self._parenthesised() if self._peek() == "(" else self._joined())
        return values

    def _parenthesised(self) -> list[Value]:
        self._open()
        values = self._sequence()
        self._close()
        return values

    def _joined(self) -> Text:
        parts: list[str | Variable] = []
        while True:
            was_quoted = self._peek() in ('"', "'", "^")
            parts.append(self._part())
            touching = _TOUCHING.match(self._text, self._at)
            if self._peek() == "#":
                self._at += 1
            elif was_quoted or not touching or touching[0] in "\"'^":
                return Text(tuple(parts), bool(touching))

    def _part(self) -> str | Variable:
        self._count()
        if self._text.startswith("$(", self._at):
            self._at += 1
            return Variable(tuple(self._parenthesised()))
        literal = self._literal()
        if literal is None:
            self._expected("a value")
        return literal

    def _literal(self) -> str | None:
        if word := _WORD.match(self._text, self._at):
            self._at = word.end()
            return word[0]
        opening = self._text[self._at : self._at + 1]
        if opening not in ('"', "'", "^"):
            return None
        start = self._at + 1 + (opening == "^")
        delimiter = self._text[start - 1 : start] or opening
        end = self._text.find(delimiter, start)
        while end >= 0 and self._text.startswith(delimiter, end + 1):
            end = self._text.find(delimiter, end + 2)
        if end < 0:
            self._fail(f"the quote {delimiter} opened here is never closed")
        self._at = end + 1
        return self._text[start:end].replace(delimiter * 2, delimiter)
