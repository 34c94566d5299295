"""The `broker:` elements say what JSDL cannot. Each field of a job, its resources and its needs has one.

`gpus_per_node` is `<broker:GpusPerNode>`. The content is the value itself, words for a list, or JSON.
"""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from broker.formats.xml_report import Node, Report
from broker.matching.expressions import parse_expression
from broker.model.errors import InvalidError
from broker.model.resources import Needs, Resources
from broker.model.spec import JobSpec

PREFIX = "broker:"

_JSON_STARTS = ('"', "[", "{")


class _Field(NamedTuple):
    group: str | None  # This field of JobSpec holds the field. None means JobSpec itself.
    name: str
    type: Any

    def of(self, spec: JobSpec) -> Any:
        return getattr(getattr(spec, self.group) if self.group else spec, self.name)

    def put(self, spec: JobSpec, value: object) -> JobSpec:
        if self.group is None:
            return replace(spec, **{self.name: value})
        return replace(spec, **{self.group: replace(getattr(spec, self.group), **{self.name: value})})

    def parse(self, text: str) -> Any:
        value: object = text.split() if self.type == tuple[str, ...] else text
        if text.startswith(_JSON_STARTS) or text == "null":
            value = json.loads(text)
            json.dumps(value, ensure_ascii=False).encode()  # This raises for half a surrogate pair.
        return msgspec.convert(value, self.type, strict=False)


FIELDS = {
    field.name.title().replace("_", ""): _Field(group, field.name, field.type)
    for group, struct in ((None, JobSpec), ("resources", Resources), ("needs", Needs))
    for field in msgspec.structs.fields(struct)
    if field.name not in ("resources", "needs")
}


def apply(report: Report, description: Node, spec: JobSpec) -> JobSpec:
    """Each element replaces what the standard ones gave, but requirements and software add to it."""
    seen = set()
    for node in description.walk():
        if not node.name.startswith(PREFIX):
            continue
        if node.name in seen:
            report.refuse(node, f"{node.name} is given twice; keep one")
        seen.add(node.name)
        field = _field(report, node)
        value = _value(report, node, field)
        if field.name == "software":
            value = spec.needs.software + value
        if field.name == "requires" and spec.needs.requires:
            value = f"{spec.needs.requires} && ({value})" if value else spec.needs.requires
        spec = field.put(spec, value)
    return spec


def _field(report: Report, node: Node) -> _Field:
    name = node.name.removeprefix(PREFIX)
    if name not in FIELDS:
        longer = [each for each in FIELDS if each.lower().startswith(name.lower())]
        guess = (longer or get_close_matches(name, FIELDS, 1, 0))[0]
        report.refuse(node, f"there is no {node.name}; did you mean {PREFIX}{guess}?")
    return FIELDS[name]


def _value(report: Report, node: Node, field: _Field) -> Any:
    try:
        value = field.parse(node.word)
        if value and field.name in ("requires", "rank"):
            parse_expression(value)
    except (ValueError, RecursionError, InvalidError, msgspec.ValidationError) as error:
        report.refuse(node, f"{node.name} cannot be read ({error}); correct its value")
    return value


def differences(wanted: JobSpec, got: JobSpec) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each element that is needed to turn `got` into `wanted`."""
    for name, field in FIELDS.items():
        value = field.of(wanted)
        if value != field.of(got):
            yield name, _text(field, value)


def _text(field: _Field, value: object) -> str:
    """Write the value plainly if it reads back unchanged, and as JSON otherwise."""
    plain = " ".join(value) if isinstance(value, tuple) and field.type == tuple[str, ...] else value
    is_plain = isinstance(plain, str) and plain.isprintable() and plain == plain.strip()
    if (
        is_plain
        and plain != "null"
        and not str(plain).startswith(_JSON_STARTS)
        and field.parse(str(plain)) == value
    ):
        return str(plain)
    return json.dumps(msgspec.to_builtins(value))
