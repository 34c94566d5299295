"""The language of `--requires` and `--rank`, which also reads GridWay's REQUIREMENTS and RANK."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn

from broker.model.errors import InvalidError
from broker.model.inventory import canonical_arch
from broker.model.sites import Attribute
from broker.model.units import MIB, parse_size

MAX_LENGTH = 16_384
MAX_NESTING = 32

Facts = Mapping[str, Attribute]
_Value = Attribute | None  # None stands for an undefined value.
_Term = Callable[[Facts], _Value]

_DECIMAL = re.compile(r"-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.ASCII | re.IGNORECASE)
_TOKEN = re.compile(
    r"""(?P<number>\.?\d(?:[eE][-+]\d|[\w.])*) | (?P<name>[A-Za-z_]\w*) | (?P<text>"[^"]*"|'[^']*')
      | (?P<symbol>&&|\|\||[=!<>]=|\S)""",
    re.VERBOSE | re.ASCII,
)
_WORDS = {"and": "&&", "or": "||", "not": "!"}
_TRUTHS = {"true": True, "false": False}
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_COMPARISONS = {"=": operator.eq, "==": operator.eq, "!=": operator.ne} | _ORDERINGS
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Expression:
    def __init__(self, term: _Term, names: frozenset[str]) -> None:
        self._term = term
        self.names = names  # the variables that it reads, in lower case

    def holds(self, facts: Facts) -> bool:
        """An undefined variable makes its comparison false."""
        return bool(self._term(facts))

    def score(self, facts: Facts) -> float:
        """Whatever is not a finite number, such as a division by zero, scores 0."""
        return _number(self._term(facts)) or 0.0


@lru_cache(maxsize=1024)
def parse_expression(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise InvalidError(f"an expression holds at most {MAX_LENGTH:,} characters, not {len(text):,}")
    return _Parser(text).parse()


class _Token(NamedTuple):
    kind: str
    text: str
    column: int

    @property
    def symbol(self) -> str:
        return _WORDS.get(self.text.lower(), self.text)


class _Parser:
    """A recursive-descent parser. Chains of operators are parsed in loops, which keeps the stack shallow."""

    def __init__(self, text: str) -> None:
        found = [_Token(each.lastgroup or "", each[0], each.start() + 1) for each in _TOKEN.finditer(text)]
        self._tokens = [*found, _Token("end", "", len(text) + 1)]
        self._at = 0
        self._depth = 0
        self._names: set[str] = set()

    def parse(self) -> Expression:
        term = self._logic()
        self._take(";")
        if self._next.kind != "end":
            self._expected("an operator such as &&, == or +")
        return Expression(term, frozenset(self._names))

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _take(self, *symbols: str) -> str | None:
        symbol = self._next.symbol
        if symbol not in symbols:
            return None
        self._at += 1
        return symbol

    def _fail(self, problem: str) -> NoReturn:
        raise InvalidError(f"column {self._next.column} of the expression: {problem}")

    def _expected(self, wanted: str) -> NoReturn:
        if self._next.text in ('"', "'"):
            self._fail("this quote is never closed")
        found = {"end": "the end", "text": "quoted text"}.get(self._next.kind, repr(self._next.text[:40]))
        self._fail(f"expected {wanted}, found {found}")

    def _nested(self, rule: Callable[[], _Term]) -> _Term:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self._fail(f"it is nested more than {MAX_NESTING} deep; simplify it")
        term = rule()
        self._depth -= 1
        return term

    def _chain(self, operand: Callable[[], _Term], *symbols: str) -> tuple[_Term, list[tuple[str, _Term]]]:
        first, rest = operand(), []
        while symbol := self._take(*symbols):
            rest.append((symbol, operand()))
        return first, rest

    def _logic(self) -> _Term:
        first, rest = self._chain(self._negation, "&&", "||", "&", "|")
        return (lambda facts: _connect(first, rest, facts)) if rest else first

    def _negation(self) -> _Term:
        if not self._take("!"):
            return self._comparison()
        term = self._nested(self._negation)
        return lambda facts: not term(facts)

    def _comparison(self) -> _Term:
        start = self._at
        left = self._sum()
        symbol = self._take(*_COMPARISONS)
        if not symbol:
            return left
        right = self._sum()
        if self._next.symbol in _COMPARISONS:
            self._fail("comparisons cannot be chained; join them with &&")
        if self._at - start == 3 and "arch" in (each.text.lower() for each in self._tokens[start : self._at]):
            return lambda facts: _compare(symbol, _as_arch(left(facts)), _as_arch(right(facts)))
        return lambda facts: _compare(symbol, left(facts), right(facts))

    def _sum(self) -> _Term:
        return _calculation(*self._chain(self._product, "+", "-"))

    def _product(self) -> _Term:
        return _calculation(*self._chain(self._operand, "*", "/"))

    def _operand(self) -> _Term:
        if self._take("-"):
            return _calculation(lambda _: 0, [("-", self._nested(self._operand))])
        if self._take("("):
            term = self._nested(self._logic)
            if not self._take(")"):
                self._expected("an operator or ')'")
            return term
        token, name = self._next, self._next.text.lower()
        if token.kind in ("symbol", "end") or name in _WORDS:
            self._expected("a name, a number or quoted text")
        if token.kind == "name" and name not in _TRUTHS:
            self._at += 1
            self._names.add(name)
            return lambda facts: facts.get(name)
        value = token.text[1:-1] if token.kind == "text" else _TRUTHS.get(name, _number(name))
        if value is None:
            self._expected("a number, or a size such as 48G")
        self._at += 1
        return lambda _: value


def _connect(first: _Term, rest: list[tuple[str, _Term]], facts: Facts) -> bool:
    """`&&` binds tighter than `||`, but GridWay's `&` applies to everything on its left."""
    earlier, current = False, bool(first(facts))
    for symbol, term in rest:
        if symbol == "&&":
            current = current and bool(term(facts))
        elif symbol == "&":
            earlier, current = False, (earlier or current) and bool(term(facts))
        else:
            earlier, current = earlier or current, bool(term(facts))
    return earlier or current


def _calculation(first: _Term, rest: list[tuple[str, _Term]]) -> _Term:
    def calculate(facts: Facts) -> _Value:
        total = _number(first(facts))
        for symbol, term in rest:
            operand = _number(term(facts))
            if total is None or operand is None or (symbol == "/" and operand == 0):
                return None
            total = _number(_ARITHMETIC[symbol](total, operand))
        return total

    return calculate if rest else first


def _compare(symbol: str, left: _Value, right: _Value) -> bool:
    relation: Callable[[Any, Any], bool] = _COMPARISONS[symbol]
    if isinstance(left, str) and isinstance(right, str):
        if symbol in _ORDERINGS:
            return relation(_version(left), _version(right))
        return relation(left.lower() == right.lower() or fnmatchcase(left.lower(), right.lower()), True)
    first, second = _number(left), _number(right)
    return first is not None and second is not None and relation(first, second)


def _number(value: _Value) -> float | None:
    """Sizes count in MiB, as the facts do."""
    if value is None:
        return None
    try:
        number = (
            parse_size(value) / MIB if isinstance(value, str) and not _DECIMAL.fullmatch(value) else value
        )
        return float(number) if math.isfinite(float(number)) else None
    except (InvalidError, OverflowError):
        return None


def _version(text: str) -> list[tuple[int, str]]:
    """Return a sort key under which "5.10" comes after "5.9"."""
    parts = re.findall(r"[0-9]+|[^0-9]+", text.lower())
    return [(len(part.lstrip("0")), part.lstrip("0")) if part.isdigit() else (-1, part) for part in parts]


def _as_arch(value: _Value) -> _Value:
    return canonical_arch(value) if isinstance(value, str) else value
