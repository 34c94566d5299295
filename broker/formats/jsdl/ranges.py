"""Read JSDL's RangeValue, a union of bounds, exact values and ranges, as spans of whole numbers."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from broker.formats.xml_report import MAX_COUNT, Node, Report, shown

UNBOUNDED = 2**63  # This is beyond any amount that a job can ask for.
MAX_PARTS = 100

_DOUBLE = re.compile(r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|-?INF", re.ASCII)
_COUNTS = ("IndividualCPUCount", "TotalCPUCount", "TotalResourceCount")


@dataclass(frozen=True)
class Range:
    node: Node
    spans: tuple[tuple[int, int], ...]  # Both ends of a span are included.

    def __contains__(self, number: int) -> bool:
        return self.least(number) == number

    def least(self, at_least: int = 1) -> int | None:
        return min((max(low, at_least) for low, high in self.spans if high >= at_least), default=None)

    @property
    def floor(self) -> int | None:
        """Return the smallest lower bound that is stated."""
        return min((low for low, _ in self.spans if low > 0), default=None)

    @property
    def ceiling(self) -> int | None:
        """Return None if there is no upper bound."""
        most = max(high for _, high in self.spans)
        return most if most < UNBOUNDED else None

    @property
    def amount(self) -> int | None:
        """Choose the amount to ask for. Files use an upper bound alone to say "the job uses up to this"."""
        return self.floor or self.ceiling or None


def read_range(report: Report, parent: Node, name: str) -> Range | None:
    node = parent.one(name)
    if node is None:
        return None
    if not node.children and not node.word:
        report.ignore(node, "it is empty", warn=True)
        return None
    if len(node.children) > MAX_PARTS:
        report.refuse(node, f"{name} has more than {MAX_PARTS} parts; join them into a Range")
    least = 1 if name in _COUNTS else 0
    bounded = [(max(low, 0), high) for low, high in _spans(report, node)]
    spans = tuple((low, high) for low, high in bounded if max(low, least) <= high and low < UNBOUNDED)
    if not spans:
        report.refuse(node, f"no whole number of {least} or more lies in {name}; correct its bounds")
    if name in _COUNTS and min(low for low, _ in spans) > MAX_COUNT:
        report.refuse(node, f"{name} may be at most {MAX_COUNT}; ask for less")
    if node.one("UpperBoundedRange") and node.one("LowerBoundedRange"):
        report.warn(node, f"the two bounds of {name} are alternatives; for 'between', write a Range")
    return Range(node, spans)


def _spans(report: Report, node: Node) -> Iterator[tuple[int, int]]:
    for each in node.children or [node]:
        if each.name == "UpperBoundedRange":
            yield 0, _upper(report, each)
        elif each.name == "LowerBoundedRange":
            yield _lower(report, each), UNBOUNDED
        elif each.name == "Range":
            low, high = each.one("LowerBound"), each.one("UpperBound")
            yield _lower(report, low) if low else 0, _upper(report, high) if high else UNBOUNDED
        elif each.name == "Exact" or each is node:
            value = _double(report, each, each.word)
            epsilon = abs(_double(report, each, each.attributes.get("epsilon", "0")))
            first, last = math.ceil(value - epsilon), math.floor(value + epsilon)
            yield first, last if node.name in _COUNTS else max(first, last)  # 30.5 seconds become 31.


def _lower(report: Report, node: Node) -> int:
    value = _double(report, node, node.word)
    return math.floor(value) + 1 if report.boolean(node, "exclusiveBound") else math.ceil(value)


def _upper(report: Report, node: Node) -> int:
    value = _double(report, node, node.word)
    if report.boolean(node, "exclusiveBound") and value < UNBOUNDED:
        return math.ceil(value) - 1
    return math.floor(value)


def _double(report: Report, node: Node, text: str) -> float:
    if not _DOUBLE.fullmatch(text):
        report.refuse(
            node, f"{node.name} has {shown(text)}; write a plain number with no unit, such as 2.5E9"
        )
    return max(-UNBOUNDED, min(float(text), UNBOUNDED))
