"""Recognise a job file's format from its content, and hand the file to that format's reader.

Readers are imported on demand, because every `broker submit` comes through here.
"""

import codecs
import re
from collections.abc import Callable
from importlib import import_module

from broker.formats.reading import (
    MAX_FILE_BYTES,
    FormatError,
    Options,
    Reading,
    check_size,
    decode,
    script_text,
)

_TEXT_READERS = ("scripts", "rsl", "gridway", "dag")
_XML_START = re.compile(r"\s*<[?!A-Za-z_]")
_EXPECTED_BY_SUFFIX = {
    "jsdl": "JSDL, which is XML with a <JobDefinition>",
    "xml": "JSDL or GRAM4, which are XML with a <JobDefinition> or a <job>",
    "jdd": "GRAM4, which is XML with a <job>",
    "rsl": "RSL, such as &(executable=/bin/date)",
    "xrsl": "xRSL, such as &(executable=/bin/date)",
    "jt": "a GridWay template, with lines such as EXECUTABLE = /bin/date",
    "dag": "a DAG, with lines such as JOB first first.jt",
}


def read_description(
    data: bytes, path: str, options: Options, include: Callable[[str], bytes]
) -> Reading | None:
    """Return the jobs that a file describes, or None for a program or plain script, which runs as it is.

    `include` reads a file that this one names.
    """
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    text = data[:MAX_FILE_BYTES].decode(encoding, "replace")
    if _XML_START.match(text):
        return _read_xml(data, path, options, include)
    for name in _candidates(text):
        reader = import_module(f"broker.formats.{name}")
        if reader.recognises(text):
            check_size(data, path)
            text = script_text(data, path) if name == "scripts" else decode(data, encoding, path)
            reading: Reading = reader.read(text, path, options, include)
            return reading
    _, dot, suffix = path.lower().rpartition(".")
    if dot and suffix in _EXPECTED_BY_SUFFIX:
        raise FormatError(
            path,
            1,
            f"the file is {'not a job description' if text.strip() else 'empty'}, "
            f"though its name promises {_EXPECTED_BY_SUFFIX[suffix]}; correct it, or rename the file",
        )
    return None


def _candidates(text: str) -> tuple[str, ...]:
    if text.startswith("#!"):
        return ("scripts",)
    return () if "\0" in text else _TEXT_READERS


def _read_xml(data: bytes, path: str, options: Options, include: Callable[[str], bytes]) -> Reading:
    from broker.formats.xml import local_name, parse_xml

    root = parse_xml(data, path)
    if local_name(root).lower() in ("job", "multijob"):
        from broker.formats import gram4

        if gram4.recognises(root):
            return gram4.read(root, path, options)
    from broker.formats import jsdl

    return jsdl.read(root, path, options, include)
