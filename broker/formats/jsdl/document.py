"""Turn the XML of a JobDefinition into a tree of standard elements, each in its proper place.

A departure from the standard is tolerated if its meaning is clear. An unknown element is refused, since it
may be a requirement.
"""

import re
from difflib import get_close_matches

from broker.formats.jsdl import vocabulary as words
from broker.formats.jsdl.vocabulary import BROKER, CONTENT, CORE, NAMESPACES, POSIX, XSI, Content
from broker.formats.xml import Xml, local_name, namespace
from broker.formats.xml_report import Node, Report

NC_NAME = re.compile(r"[^\W\d][\w.-]*")

_DO_WITHOUT = "remove it if the job can do without"
# In another namespace, these are still valid JSDL.
_EXTENSIONS = (*words.APPLICATIONS, "Sweep", "Credential")
_LEAF = Content("")
_MISPLACED = {
    name: section
    for section in ("JobIdentification", "Resources")
    for name in CONTENT[section].ranks
    if name != "Description"
}


class Document:
    def __init__(self, definition: Xml, report: Report) -> None:
        self._report = report
        self._misplaced: list[Node] = []
        self._mistakes: set[tuple[str, str]] = set()
        self.xml = definition
        self.nodes: dict[Xml, Node] = {}
        self.root = self._node(definition, "JobDefinition", CORE)
        description = self.root.one("JobDescription")
        if description is None:
            report.refuse(self.root, "JobDefinition has no JobDescription; put the job into one")
        for node in self._misplaced:
            section = description.one(_MISPLACED[node.name])
            if section is None:
                description.children.append(section := Node(_MISPLACED[node.name], node.line))
            section.children.append(node)
        for node in self.root.walk():
            self._refuse_repeats(node)

    def _node(self, xml: Xml, name: str, expected: str) -> Node:
        node = self.nodes[xml] = Node(name, xml.sourceline, xml.text or "")
        if name != local_name(xml):
            self._report.tolerate(node, f"{local_name(xml)} is in the wrong letter case", f"write {name}")
        if namespace(xml) != expected and (mistake := (namespace(xml), expected)) not in self._mistakes:
            # The element's children repeat the mistake, and one warning is enough.
            self._mistakes.add(mistake)
            if name in _EXTENSIONS and namespace(xml) not in ("", CORE, POSIX, words.HPC, words.SPMD):
                self._report.warn(node, f"{name} is in a draft's namespace; put it in {expected}")
            else:
                self._report.tolerate(node, f"{name} is in the wrong namespace", f"put it in {expected}")
        self._attributes(xml, node, expected)
        self._children(xml, node, POSIX if name == "SPMDApplication" else expected)
        return node

    def _attributes(self, xml: Xml, node: Node, own_namespace: str) -> None:
        known = {name.lower(): name for name in words.ATTRIBUTES.get(node.name, ())}
        for key, value in xml.items():
            written = key.removeprefix(f"{{{XSI}}}") if key.endswith("}nil") else key
            if written == "template":
                self._report.refuse(node, _unfilled(node.name))
            if name := known.get(written.lower()):
                self._attribute(node, name, written, value, own_namespace)
            elif key.startswith(f"{{{XSI}}}") and written != "nil":
                self._report.ignore_attribute(node, key.rpartition("}")[2], "it is meant for validators")
            else:
                name = key.rpartition("}")[2]
                self._report.ignore_attribute(node, name, "it is not part of JSDL")
                takes_any = own_namespace != CORE or node.name in CONTENT or node.name in words.ATTRIBUTES
                complain = f"the attribute {name} of {node.name} is not part of JSDL and is ignored"
                if name != key and takes_any and node.name not in ("CandidateHosts", "SPMDVariation"):
                    self._report.warn(node, complain)
                else:
                    self._report.tolerate(node, complain, "remove it")

    def _attribute(self, node: Node, name: str, written: str, value: str, own_namespace: str) -> None:
        node.attributes[name] = value.strip()
        if name != written:
            self._report.tolerate(
                node, f"the attribute {written} is in the wrong letter case", f"write {name}"
            )
        if name in ("id", "name", "filesystemName") and not NC_NAME.fullmatch(value.strip()):
            self._report.tolerate(
                node, f"the {name} of {node.name} is not an XML name", "use letters and digits"
            )
        if name == "filesystemName" and own_namespace == words.HPC:
            self._report.tolerate(node, "the HPC Profile has no filesystemName", "use POSIXApplication")

    def _children(self, xml: Xml, node: Node, inherited: str) -> None:
        content = CONTENT.get(node.name, _LEAF)
        reached, ahead = 0, ""
        for each in xml:
            if content is _LEAF:
                self._report.refuse(node, f"{node.name} holds an element; it takes text, with < written &lt;")
            if (each.tail or "").strip():
                self._refuse_text(node)
            child = self._child(each, node, inherited)
            if child is None:
                continue
            rank = content.ranks.get(child.name, content.last_rank)
            if rank < reached:
                self._report.tolerate(child, f"{child.name} is out of order", f"put it before {ahead}")
            elif rank > reached:
                reached, ahead = rank, child.name
            node.children.append(child)
        if content is not _LEAF and node.word:
            self._bare_number(node)
        for name in content.required:
            if node.one(name) is None and name != "JobDescription":
                self._report.tolerate(node, f"{node.name} has no {name}", "add one")

    def _bare_number(self, node: Node) -> None:
        if node.name not in words.RANGES or node.children:
            self._refuse_text(node)
        self._report.tolerate(node, f"{node.name} holds a bare number", "put it in <Exact>")

    def _refuse_text(self, node: Node) -> None:
        self._report.refuse(node, f"{node.name} holds loose text among its elements; remove it")

    def _child(self, xml: Xml, parent: Node, inherited: str) -> Node | None:
        written, space = local_name(xml), namespace(xml)
        content, stray = CONTENT[parent.name], Node(written, xml.sourceline)
        is_standard = not space or space.startswith(words.STANDARD_FAMILIES)
        if is_standard and (name := content.by_lower_case.get(written.lower())):
            return self._node(xml, name, NAMESPACES.get(name, inherited))
        if is_standard and written in _MISPLACED:
            self._report.tolerate(
                stray, f"{written} is in {parent.name}", f"move it to {_MISPLACED[written]}"
            )
            self._misplaced.append(self._node(xml, written, CORE))
            return None
        child = self._extension(xml, parent)
        if space in ("", inherited) or not content.is_open:
            self._report.tolerate(stray, f"JSDL has no {written} in {parent.name}", "remove it")
        return child

    def _extension(self, xml: Xml, parent: Node) -> Node:
        name, space = local_name(xml), namespace(xml)
        if space == BROKER:
            if parent.name not in ("JobDescription", "JobIdentification", "Application", "Resources"):
                self._report.refuse(
                    Node(name, xml.sourceline),
                    f"broker:{name} is in {parent.name}; move it to JobDescription",
                )
            node = self.nodes[xml] = Node(f"broker:{name}", xml.sourceline, xml.text or "")
            self._attributes(xml, node, space)
            self._children(xml, node, space)
            return node
        if (name, parent.name) in words.VENDOR_ELEMENTS:
            node = self.nodes[xml] = Node(name, xml.sourceline, xml.text or "")
            self._attributes(xml, node, space)
            self._children(xml, node, CORE)
            return node
        node = _opaque(xml)
        for field in xml.iter():
            if field.get("template") is not None:
                self._report.refuse(_opaque(field), _unfilled(local_name(field)))
        why = _why_harmless(xml, parent)
        if why is None:
            self._report.refuse(node, _unknown(name, space, parent))
        self._report.ignore(node, why, warn=True)
        return node

    def _refuse_repeats(self, node: Node) -> None:
        content, seen = CONTENT.get(node.name, _LEAF), set()
        for child in node.children:
            is_single = child.name in content.ranks and child.name not in content.repeatable
            if child.name in seen and (is_single or (child.name, node.name) in words.VENDOR_ELEMENTS):
                self._report.refuse(child, f"{node.name} has a second {child.name}; keep one")
            seen.add(child.name)


def _opaque(xml: Xml) -> Node:
    """Prefix the name, so that no reader takes the node for a standard element that it resembles."""
    return Node(
        f"{xml.prefix or 'extension'}:{local_name(xml)}".replace("broker:", "extension:"), xml.sourceline
    )


def _why_harmless(xml: Xml, parent: Node) -> str | None:
    if parent.name == "JobIdentification" and not namespace(xml).startswith(CORE):
        return "it only describes the job"
    if local_name(xml) == "LocalLogging":
        return "it asks for ARC's own logs; use `broker show` and `broker events`"
    if local_name(xml) in ("GrisuTemplate", "Module"):
        values = [text for each in xml.iter() for text in (each.text or "", *each.values())]
        return "it asks for nothing" if all(text.strip() in ("", "false") for text in values) else None
    return None


def _unfilled(name: str) -> str:
    return f"{name} is an unfilled field of a Grisu template; fill it in and remove its template attribute"


def _unknown(name: str, space: str, parent: Node) -> str:
    if space and not space.startswith(words.STANDARD_FAMILIES):
        return f"{name} is an extension ({space}) that cannot be honoured; {_DO_WITHOUT}"
    for guess in get_close_matches(name, CONTENT[parent.name].ranks, 1, 0.8):
        return f"JSDL has no {name} in {parent.name}; did you mean {guess}?"
    for home, content in CONTENT.items():
        if name in content.ranks:
            return f"{name} does not belong in {parent.name}; move it to {home}"
    return f"JSDL has no {name} in {parent.name}, so it cannot be honoured; {_DO_WITHOUT}"
