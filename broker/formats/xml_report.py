"""The XML readers share `Node`, a plain tree, and `Report`, which records each element's fate."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn

import msgspec

from broker.formats.reading import Element, Fate, FileWarning, FormatError, Reading
from broker.matching.expressions import parse_expression
from broker.model.errors import InvalidError
from broker.model.resources import Resources
from broker.model.spec import JobSpec
from broker.model.validation import validate

MAX_COUNT = 2**31 - 1
MAX_ELEMENTS_READ = 1_000_000  # This limits the jobs times the weight of the elements that they share.

_WHOLE = re.compile(r"\+?([0-9]{1,19})(\.0*)?")


@dataclass(eq=False, slots=True)
class Node:
    """A node is an element under its standard name, whatever its prefix or letter case was."""

    name: str
    line: int | None
    text: str = ""
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Node"] = field(default_factory=list)

    @property
    def word(self) -> str:
        return self.text.strip()

    def all(self, *names: str) -> list["Node"]:
        return [child for child in self.children if child.name in names]

    def one(self, name: str) -> "Node | None":
        return next((child for child in self.children if child.name == name), None)

    def part(self, name: str) -> "Node":
        """Return the child of this name, or an empty node in its place."""
        return self.one(name) or Node(name, self.line)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def weight(self) -> int:
        """Estimate the cost of reading this node, in elements. A long text counts as several."""
        return sum(1 + len(node.text) // 256 for node in self.walk())


def shown(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:60] + "...")


class Report:
    def __init__(self, path: str, strict: bool = False) -> None:
        self.path = path
        self.strict = strict
        self.warnings: list[FileWarning] = []
        self._fates: dict[Node, tuple[Fate, str]] = {}
        self._extras: list[Element] = []

    def refuse(self, node: Node, problem: str) -> NoReturn:
        raise FormatError(self.path, node.line, problem)

    def warn(self, node: Node, message: str) -> None:
        self.warnings.append(FileWarning(node.line, message))

    def tolerate(self, node: Node, departure: str, fix: str) -> None:
        """Report a departure from the standard whose meaning is clear. Only strict mode refuses it."""
        if self.strict:
            self.refuse(node, f"{departure}; {fix}")
        self.warn(node, f"{departure}; {fix}")

    def use(self, node: Node, detail: str) -> None:
        self._fates[node] = (Fate.USED, detail)

    def ignore(self, node: Node, why: str, *, warn: bool = False) -> None:
        self._fates |= dict.fromkeys(node.walk(), (Fate.IGNORED, why))
        if warn:
            self.warn(node, f"{node.name} is ignored: {why}")

    def ignore_attribute(self, node: Node, name: str, why: str) -> None:
        self._extras.append(Element(node.line, f"{node.name}/@{name}", Fate.IGNORED, why))

    def filled(self, parent: Node, name: str) -> Node | None:
        """Return the child of this name, unless it is blank, as generated files often leave it."""
        node = parent.one(name)
        if node and not node.word:
            self.ignore(node, "it is empty")
            return None
        return node

    def whole(self, node: Node, least: int, most: int) -> int:
        match = _WHOLE.fullmatch(node.word)
        if not match or not least <= int(match[1]) <= most:
            self.refuse(
                node, f"{node.name} is {shown(node.word)}; write a whole number from {least} to {most}"
            )
        if match[2]:
            self.tolerate(node, f"{node.name} is written as a fraction", f"write {int(match[1])}")
        return int(match[1])

    def choice(self, node: Node, choices: tuple[str, ...]) -> str:
        choice = next((each for each in choices if each.lower() == node.word.lower()), None)
        if choice is None:
            some = ", ".join(choices[:12]) + (", ..." if len(choices) > 12 else "")
            self.refuse(node, f"{node.name} is {shown(node.word)}; write one of {some}")
        if choice != node.text:
            self.tolerate(node, f"{node.name} is {shown(node.text)}", f"write exactly {choice}")
        return choice

    def boolean(self, node: Node, attribute: str | None = None) -> bool:
        text = node.attributes.get(attribute, "false") if attribute else node.text
        value = Node(attribute or node.name, node.line, text.strip())
        return self.choice(value, ("true", "false", "1", "0")) in ("true", "1")

    def literal(self, node: Node, pattern: str = "") -> str:
        """Quote the element's text for a requirement, which would otherwise take * ? [ for a pattern."""
        if '"' in node.word or len(node.word) > 200:
            self.refuse(node, f"{node.name} is {shown(node.word)}; write a short name without quotes")
        return '"' + "".join(f"[{each}]" if each in "*?[" else each for each in node.word) + pattern + '"'

    def define(self, env: dict[str, str], node: Node, name: str, value: str) -> None:
        if not (name.isascii() and name.isidentifier()):
            self.refuse(
                node, f"{shown(name)} cannot name a variable; give it a name of letters, digits and _"
            )
        if env.setdefault(name, value) != value:
            self.refuse(node, f"the variable {name} is given two values; keep one")

    def checked(self, node: Node, spec: JobSpec) -> JobSpec:
        try:
            msgspec.convert(msgspec.to_builtins(spec.resources), Resources)
            validate(spec)
            for expression in filter(None, (spec.needs.requires, spec.needs.rank)):
                parse_expression(expression)
        except msgspec.ValidationError as error:
            self.refuse(node, f"the resources are out of range ({error}); ask for less")
        except InvalidError as error:
            self.refuse(node, str(error))
        return spec

    def reading(self, format_name: str, root: Node, jobs: list[JobSpec]) -> Reading:
        """An element without a recorded fate was used, because readers accept only those that they act on."""
        elements = [Element(n.line, n.name, *self._fates.get(n, (Fate.USED, ""))) for n in root.walk()]
        return Reading(
            format=format_name,
            jobs=jobs,
            elements=sorted(elements + self._extras, key=lambda each: each.line or 0),
            warnings=sorted(dict.fromkeys(self.warnings), key=lambda each: each.line or 0),
        )
