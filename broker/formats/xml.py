"""Parse untrusted XML: no entity is expanded, nothing is fetched, and the size is limited."""

import codecs
import re
from typing import TypeAlias

from lxml import etree

from broker.formats.reading import MAX_NESTING, FormatError, check_size, decode

Xml: TypeAlias = etree._Element

MAX_ATTRIBUTES = 100

_LATE_DECLARATION = re.compile(rb"\A(?:\xef\xbb\xbf)?(\s++)(<\?xml\s[^>]*+>)")
_DOCTYPE = re.compile(rb"(?:[^<]++|<\?.*?\?>|<!--.*?-->)*+<!DOCTYPE", re.DOTALL)
_NO_ENTITIES = "XML entities are never expanded or fetched; remove the DOCTYPE and write their text in place"
_TOO_DEEP = f"elements are nested more than {MAX_NESTING} deep; no job description needs that many levels"
_ESCAPE = "write & as &amp; and < as &lt; in text"
_FIXES = {
    "ERR_TAG_NAME_MISMATCH": "close each element, the innermost first",
    "ERR_TAG_NOT_FINISHED": "close it; the file may have been cut short",
    "ERR_NAME_REQUIRED": f"correct the tag, or {_ESCAPE}",
    "ERR_ENTITYREF_SEMICOL_MISSING": _ESCAPE,
    "ERR_UNDECLARED_ENTITY": "write the character itself",
    "ERR_INVALID_ENCODING": "save the file as UTF-8",
    "ERR_UNSUPPORTED_ENCODING": "save the file as UTF-8",
    "ERR_DOCUMENT_END": "keep one root element in a file",
    "NS_ERR_UNDEFINED_NAMESPACE": "declare the prefix with xmlns",
}


def parse_xml(data: bytes, path: str) -> Xml:
    """Return the root element, without comments and processing instructions."""
    check_size(data, path)
    encoding = None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # An editor that saves as UTF-16 leaves the declaration as it was, so that is overruled.
        data, encoding = decode(data, "utf-16", path).encode(), "utf-8"
    data = _LATE_DECLARATION.sub(rb"\2\1", data)  # Moving the white space keeps the line numbers.
    if (doctype := _DOCTYPE.match(data)) and (entity := data.find(b"<!ENTITY", doctype.end())) >= 0:
        raise FormatError(path, data.count(b"\n", 0, entity) + 1, _NO_ENTITIES)
    root = _parse(data, encoding, path)
    for too_deep in root.xpath("/*" * (MAX_NESTING + 1)):
        raise FormatError(path, too_deep.sourceline, _TOO_DEEP)
    for crowded in root.xpath(f"/descendant::*[@*[{MAX_ATTRIBUTES + 1}]]"):
        problem = f"an element has more than {MAX_ATTRIBUTES} attributes; remove those that say nothing"
        raise FormatError(path, crowded.sourceline, problem)
    return root


def _parse(data: bytes, encoding: str | None, path: str) -> Xml:
    parser = etree.XMLParser(
        encoding=encoding,
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        root = etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise _malformed(error, parser, path) from None
    # The scan of the bytes misses an encoding that hides the word, and entities left to an outside DTD.
    for entry in parser.error_log:
        if "ENTITY" in entry.type_name:
            raise FormatError(path, entry.line, _NO_ENTITIES)
    dtd = root.getroottree().docinfo.internalDTD
    if dtd is not None and dtd.entities():
        raise FormatError(path, 1, _NO_ENTITIES)
    return root


def _malformed(error: etree.XMLSyntaxError, parser: etree.XMLParser, path: str) -> FormatError:
    for first in parser.error_log.filter_from_errors():
        if "depth" in first.message and first.type_name in ("ERR_RESOURCE_LIMIT", "ERR_INTERNAL_ERROR"):
            return FormatError(path, first.line, _TOO_DEEP)
        cause = first.message.partition("\n")[0].strip()  # Further lines of the message quote the file.
        if "ENTITY" in first.type_name:
            cause = "an & that starts no known entity"  # The entity's name may be part of a password.
        fix = _FIXES.get(first.type_name, f"correct the markup at column {first.column}")
        return FormatError(path, first.line, f"malformed XML ({cause}); {fix}")
    return FormatError(path, error.lineno, f"malformed XML ({error.msg}); correct the markup")


def local_name(element: Xml) -> str:
    return str(element.tag).rpartition("}")[2]


def namespace(element: Xml) -> str:
    """Return an empty string for an element without a namespace."""
    return str(element.tag).rpartition("}")[0][1:]
