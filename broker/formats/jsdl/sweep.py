"""Read a parameter sweep: the texts of the document that vary, and the values that they take together."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from lxml import etree

from broker.formats.jsdl.document import Document
from broker.formats.jsdl.vocabulary import CONTENT, RANGES
from broker.formats.xml_report import Node, Report, shown

MAX_PARAMETERS = 1000
MAX_PATH_LENGTH = 2000
MAX_ELEMENTS_SEARCHED = 20_000_000  # This limits the parameters times the document's elements.

_SUBSTRING = re.compile(r"(?:\w+:)?substring\s*\((.*?),\s*+(\d{1,9})\s*+(?:,\s*+(\d{1,9})\s*+)?\)", re.DOTALL)
# A path's conditions may hold no further path, so that no Match can take long.
_CONDITION = r"""\[(?:"[^"]*+"|'[^']*+'|(?!::)[^][/"'])*+\]"""
_PATH = re.compile(rf"(?:/{{0,2}}+(?!.?::)(?:(?!::)[\w.:*@()-])++(?:{_CONDITION})*+){{1,16}}+")
_DECIMAL = re.compile(r"[-+]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,2})?", re.ASCII)


class Slot(NamedTuple):
    """A slot is a range of characters in an element's text or attribute, or it is a FileToken."""

    node: Node
    attribute: str | None
    start: int
    end: int

    @property
    def whole_text(self) -> str:
        return self.node.attributes[self.attribute] if self.attribute else self.node.text

    def overlaps(self, other: "Slot") -> bool:
        touch = self.start == other.start or (self.start < other.end and other.start < self.end)
        return self[:2] == other[:2] and touch


@dataclass
class Loop:
    """A loop counts in exact fractions, so that 0.1 added ten times reaches 1."""

    start: Fraction
    step: Fraction
    steps: int
    skipped: set[Fraction]
    decimals: int

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    @cached_property
    def _values(self) -> list[str]:
        """The values are made on demand, after the size of the sweep has been checked."""
        scale = 10**self.decimals
        first, step = int(self.start * scale), int(self.step * scale)
        skipped = {int(value * scale) for value in self.skipped}
        scaled = (each for each in range(first, first + step * self.steps, step) if each not in skipped)
        return [f"{Decimal(f'{each}e-{self.decimals}'):f}" if self.decimals else str(each) for each in scaled]


class Assignment(NamedTuple):
    slots: list[Slot]
    values: list[str] | Loop
    size: int


@dataclass
class Sweep:
    assignments: list[Assignment]  # The assignments advance together.
    inner: list["Sweep"]  # The inner sweeps run one after the other at each step.

    @property
    def size(self) -> int:
        return self.assignments[0].size * (sum(each.size for each in self.inner) or 1)

    def slots(self) -> Iterator[Slot]:
        for assignment in self.assignments:
            yield from assignment.slots
        for each in self.inner:
            yield from each.slots()

    def __iter__(self) -> Iterator[dict[Slot, str]]:
        for values in zip(*(each.values for each in self.assignments), strict=True):
            step = {
                slot: value
                for each, value in zip(self.assignments, values, strict=True)
                for slot in each.slots
            }
            if not self.inner:
                yield step
            for inner in self.inner:
                yield from (step | deeper for deeper in inner)


class SweepReader:
    def __init__(self, report: Report, document: Document) -> None:
        self._report = report
        self._document = document
        self._variable = set(document.root.part("JobDescription").walk())
        self._declared = {node: xml for xml, node in document.nodes.items() if node.name == "Match"}
        parameters = sum(node.name in ("Match", "FileToken") for node in document.nodes.values())
        most = min(MAX_PARAMETERS, MAX_ELEMENTS_SEARCHED // len(document.nodes))
        if parameters > most:
            problem = f"the sweep has {parameters:,} parameters, and the limit is {most:,}; split it"
            report.refuse(document.root.part("Sweep"), problem)

    def sweeps(self, parent: Node, in_force: tuple[Slot, ...] = ()) -> list[Sweep]:
        return [self._sweep(node, in_force) for node in parent.all("Sweep")]

    def _sweep(self, node: Node, in_force: tuple[Slot, ...]) -> Sweep:
        assignments: list[Assignment] = []
        for each in node.all("Assignment") or [node.part("Assignment")]:
            slots = [
                Slot(token, None, 0, 0) for files in each.all("FileSweep") for token in files.all("FileToken")
            ]
            for parameter in each.all("DocumentNode") or ([] if slots else [each.part("DocumentNode")]):
                slot = self._slot(parameter)
                if any(slot.overlaps(other) for other in in_force):
                    self._report.refuse(
                        parameter, f"two parameters change one text of {slot.node.name}; keep one"
                    )
                in_force += (slot,)
                slots.append(slot)
            assignments.append(Assignment(slots, *self._values(each)))
            if assignments[-1].size != assignments[0].size:
                self._report.refuse(
                    each,
                    f"this Assignment has {assignments[-1].size} values, the first {assignments[0].size}; "
                    "give them equally many, or nest a Sweep for every combination",
                )
        return Sweep(assignments, self.sweeps(node, in_force))

    def _slot(self, parameter: Node) -> Slot:
        match = parameter.one("Match")
        if match is None:
            self._report.refuse(
                parameter, "the sweep does not say what to vary; add a DocumentNode with a Match"
            )
        part = _SUBSTRING.fullmatch(match.word) if len(match.word) <= MAX_PATH_LENGTH else None
        node, attribute = self._find(parameter, match, part[1].strip() if part else match.word)
        length = len(Slot(node, attribute, 0, 0).whole_text)
        start = int(part[2]) - 1 if part else 0
        if part and not 0 <= start < max(length, 1):
            self._report.refuse(match, f"{node.name} has no character {part[2]}; count from 1 to {length}")
        self._report.use(match, f"varies {node.name} of line {node.line}")
        return Slot(node, attribute, start, min(start + int(part[3]), length) if part and part[3] else length)

    def _find(self, parameter: Node, match: Node, path: str) -> tuple[Node, str | None]:
        found = self._evaluate(parameter, match, path.removesuffix("/text()"))
        if len(found) > 1:
            self._report.tolerate(
                match, f"Match finds {len(found)} nodes, of which the first is varied", "narrow it"
            )
        first, attribute = found[0], None
        if getattr(first, "is_attribute", False):
            first, attribute = first.getparent(), first.attrname
        node = self._document.nodes.get(first)
        if node not in self._variable or node is None:
            self._report.refuse(match, "Match finds nothing that can vary; point it into JobDescription")
        holds_text = node.name not in CONTENT or (node.name in RANGES and not node.children)
        if not (attribute in node.attributes if attribute else holds_text):
            self._report.refuse(
                match, f"Match finds {node.name} itself; point it at a text or attribute inside"
            )
        return node, attribute

    def _evaluate(self, parameter: Node, match: Node, path: str) -> list[Any]:
        if len(path) > MAX_PATH_LENGTH or not _PATH.fullmatch(path) or path.count("//") > 1 or ".." in path:
            self._report.refuse(
                match,
                "Match is neither a plain path nor substring(path, start, length) with whole numbers; "
                "write one such as //posix:Argument[2], with no axis, no .. and at most one //",
            )
        prefixes = {prefix: uri for prefix, uri in self._declared[match].nsmap.items() if prefix}
        for binding in parameter.all("NamespaceBinding"):
            prefix, uri = binding.attributes.get("prefix"), binding.attributes.get("ns")
            if not prefix or not uri:
                self._report.refuse(binding, "NamespaceBinding is incomplete; give it both ns and prefix")
            prefixes[prefix] = uri
        try:
            found = etree.XPath(path, namespaces=prefixes, regexp=False)(self._document.xml)
        except etree.XPathError as error:
            self._report.refuse(
                match, f"Match cannot be evaluated ({error}); check it and its NamespaceBinding"
            )
        if not isinstance(found, list) or not found:
            self._report.refuse(
                match, "Match finds nothing in the document; check it and its NamespaceBinding"
            )
        return found

    def _values(self, assignment: Node) -> tuple[list[str] | Loop, int]:
        functions = assignment.all("Values", "LoopInteger", "LoopDouble")
        if len(functions) != 1:
            self._report.refuse(
                assignment, "an Assignment takes one of Values, LoopInteger and LoopDouble; give it one"
            )
        values: list[str] | Loop
        if functions[0].name == "Values":
            values = [node.text for node in functions[0].all("Value")]
            size = len(values)
        else:
            values = self._loop(functions[0])
            size = values.steps - len(values.skipped)
        if size < 1:
            self._report.refuse(
                functions[0], f"{functions[0].name} gives no value; give it one, or mend its bounds"
            )
        return values, size

    def _loop(self, node: Node) -> Loop:
        given = {"step": "1"} | node.attributes if node.name == "LoopInteger" else node.attributes
        start, end, step = (
            self._number(node, name, given.get(name, "")) for name in ("start", "end", "step")
        )
        if step == 0:
            self._report.refuse(node, f"{node.name} would never end; give it a step other than 0")
        decimals = max(0, *(-int(each.as_tuple().exponent) for each in (start, step)))
        first, stride = Fraction(start), Fraction(step)
        steps = max((Fraction(end) - first) // stride + 1, 0)
        skipped = set()
        for exception in node.all("Exception"):
            value = Fraction(self._number(node, "Exception", exception.word))
            position = (value - first) / stride
            if position.denominator == 1 and 0 <= position < steps:
                skipped.add(value)
            else:
                self._report.ignore(exception, "the loop never takes this value", warn=True)
        return Loop(first, stride, steps, skipped, decimals if node.name == "LoopDouble" else 0)

    def _number(self, loop: Node, name: str, text: str) -> Decimal:
        is_whole = loop.name == "LoopInteger"
        if not _DECIMAL.fullmatch(text) or (is_whole and Fraction(text).denominator != 1):
            wanted = "a whole number" if is_whole else "a number"
            self._report.refuse(loop, f"the {name} of {loop.name} is {shown(text)}; write {wanted}")
        return Decimal(text)
