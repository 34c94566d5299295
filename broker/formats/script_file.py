"""Convert a batch script's bytes to text for reading, and to the file that its job runs."""

import codecs
import re

from broker.formats.draft import with_unix_line_ends
from broker.formats.reading import decode
from broker.model.spec import Input

STRAY_BYTE = re.compile("[\udc80-\udcff]")


def script_text(data: bytes, path: str) -> str:
    """A shell takes any bytes, so those that are not UTF-8 become surrogates, as with `os.fsdecode`."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return decode(data, "utf-16", path)
    return data.decode("utf-8-sig", "surrogateescape")


def script_input(name: str, text: str) -> Input:
    if not STRAY_BYTE.search(text):
        return Input(name=name, text=with_unix_line_ends(text), executable=True)
    if "\r" in text.partition("\n")[0]:  # Otherwise a CR may be part of an archive at the script's end.
        text = with_unix_line_ends(text)
    data = text.encode(errors="surrogateescape")
    return Input(name=name, text=data.decode("latin-1"), encoding="latin-1", executable=True)


def script_as_run(data: bytes, path: str) -> bytes:
    return script_input("", script_text(data, path)).data
