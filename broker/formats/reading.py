"""What reading a job file gives, in any format."""

from enum import StrEnum

from msgspec import Struct

from broker.model.errors import InvalidError
from broker.model.spec import Array, JobSpec

MAX_FILE_BYTES = 16 * 1024 * 1024
MAX_NESTING = 64


class FormatError(InvalidError):
    def __init__(self, path: str, line: int | None, problem: str) -> None:
        super().__init__(f"{path}:{line}: {problem}" if line else f"{path}: {problem}")
        self.path, self.line, self.problem = path, line, problem


class Fate(StrEnum):
    USED = "used"
    PASSED = "passed through"
    IGNORED = "ignored"


class Element(Struct, frozen=True):
    """What became of one element, attribute or directive of the file."""

    line: int | None
    name: str
    fate: Fate
    detail: str = ""


class Caution(Struct, frozen=True):
    """A warning: the file was accepted, but perhaps not as its author meant."""

    line: int | None
    message: str


class Options(Struct, frozen=True, kw_only=True):
    strict: bool = False  # hold the file to its standard
    portable: bool = False  # translate a batch script so that it can go to any scheduler
    array: Array | None = None  # what the command line makes of the job
    continue_until: str | None = None  # likewise
    now: float = 0  # epoch seconds, for times that a file gives relative to the present
    utc_offset_s: int = 0  # of the user's zone, for times of day


class Reading(Struct, kw_only=True):
    format: str
    jobs: list[JobSpec]  # parents before children; `directory` is left for the client to set
    elements: list[Element] = []
    warnings: list[Caution] = []


def decode(data: bytes, encoding: str, path: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(path, line, "this line is not valid Unicode text; save the file as UTF-8") from None
