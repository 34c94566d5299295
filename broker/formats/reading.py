"""Every reader of a job file decodes it, within these limits, and returns a `Reading`."""

import codecs
import re
from enum import StrEnum

from msgspec import Struct

from broker.model.errors import InvalidError
from broker.model.spec import Array, Input, JobSpec
from broker.model.units import format_size

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_NESTING = 64
MAX_BYTES = 2**62  # No job may ask for a larger size.
STRAY_BYTE = re.compile("[\udc80-\udcff]")

# For `queues` and for each scheduler, this maps a name to options. Empty options mean that it is ignored.
Mappings = dict[str, dict[str, str]]


class FormatError(InvalidError):
    def __init__(self, path: str, line: int | None, problem: str) -> None:
        super().__init__(f"{path}:{line}: {problem}" if line else f"{path}: {problem}")
        self.path, self.line, self.problem = path, line, problem


class Fate(StrEnum):
    USED = "used"
    PASSED = "passed through"
    IGNORED = "ignored"


class Element(Struct, frozen=True):
    """This records what became of one element, attribute or directive of the file."""

    line: int | None
    name: str
    fate: Fate
    detail: str = ""


class FileWarning(Struct, frozen=True):
    """The file was accepted, but this line may not do what its author meant."""

    line: int | None
    message: str


class Options(Struct, frozen=True, kw_only=True):
    strict: bool = False  # The file must follow its standard exactly.
    portable: bool = False  # A batch script is translated, so that it can go to any scheduler.
    mappings: Mappings = {}  # These apply only with `portable`.
    array: Array | None = None  # This and `continue_until` come from the command line.
    continue_until: str | None = None
    now: float = 0  # Relative times in a file count from this epoch time.
    utc_offset_s: int = 0  # Times of day are in the user's zone, which has this offset.


class Reading(Struct, kw_only=True):
    format: str
    jobs: list[JobSpec]  # Parents come before children. The client sets `directory` later.
    elements: list[Element] = []
    warnings: list[FileWarning] = []


def check_size(data: bytes, path: str) -> None:
    if len(data) > MAX_FILE_BYTES:
        most = format_size(MAX_FILE_BYTES)
        raise FormatError(path, None, f"a job file may be at most {most}; move its data into an input file")


def decode(data: bytes, encoding: str, path: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(path, line, "this line is not valid Unicode text; save the file as UTF-8") from None


def with_unix_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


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
