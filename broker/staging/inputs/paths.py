"""Interprets the inputs in a job's description: their paths at the gateway, and their names in the job."""

import glob
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

import msgspec

from broker.model.errors import InvalidError
from broker.model.ids import JobId
from broker.model.placeholders import PLACEHOLDER, expand
from broker.model.spec import Input, JobSpec, Workplace
from broker.model.validation import file_problems, leaves_directory
from broker.staging.urls import is_url, stream_url, with_paths


class InputError(InvalidError):
    """The attempts in these slots cannot be sent. The upload's other attempts are not affected."""

    def __init__(
        self,
        reasons: dict[int, str],
        passing: frozenset[int] = frozenset(),
        changed: frozenset[int] = frozenset(),
    ) -> None:
        super().__init__("; ".join(reasons.values()))
        self.reasons, self.passing, self.changed = reasons, passing, changed


class MissingInputError(InvalidError):
    """An input does not exist, which is allowed while the job waits for others."""


class Source(NamedTuple):
    path: str
    name: str  # in the job's directory, unless the input gives it another


def source_at(text: str, directory: str) -> Source:
    """A relative path keeps its place under the job's directory; any other goes to the top."""
    path = os.path.join(directory, text)
    name = os.path.basename(os.path.abspath(path)) if leaves_directory(text) else text
    return Source(path, str(PurePosixPath(name)))


def sources_of(each: Input, directory: str) -> list[Source]:
    assert each.source, "only an input with a source has a path"
    matches = sorted(glob.glob(each.source, root_dir=directory)) if each.is_pattern else [each.source]
    return [source_at(match, directory) for match in matches]


def top_name(each: Input, directory: str) -> str:
    """Return the input's name in the job's directory. For a pattern, that is the matches' directory."""
    if each.name or each.is_pattern:
        return str(PurePosixPath(each.name or "."))
    return source_at(each.source or "", directory).name


def match_name(each: Input, source: Source) -> str:
    """Return the name of one of the input's sources under `top_name`."""
    if not each.is_pattern:
        return ""
    return os.path.basename(source.name) if each.name else source.name


def key_of(spec: JobSpec, each: Input) -> bytes:
    """Return the key of the input's entries in a manifest."""
    is_flattened = each.is_pattern and bool(each.name)
    return msgspec.json.encode((each.source, each.is_pattern, is_flattened, spec.exclude))


def text_key(each: Input) -> bytes:
    """Return the key under which a retry records a batch script that was edited after its submit."""
    return msgspec.json.encode(("text", each.text_from))


def resumed_key(job: JobId) -> bytes:
    """Return the key under which `retry --resume` records what the failed attempts wrote."""
    return msgspec.json.encode(("resumed", job.member))


def is_program(spec: JobSpec, each: Input) -> bool:
    return each.executable and not each.is_pattern and len(spec.command) > 0


def keeps_its_place(each: Input, directory: str, job_directory: str) -> bool:
    """Tell whether the input's path under `job_directory` is the one that it is read from."""
    if not each.source or is_url(each.source):
        return False
    if each.is_pattern:
        same = os.path.normpath(directory) == os.path.normpath(job_directory)
        return same and not each.name and not leaves_directory(each.source)
    origin = os.path.join(directory, each.source)
    place = os.path.join(job_directory, top_name(each, directory))
    return os.path.normpath(origin) == os.path.normpath(place)


def is_there_already(spec: JobSpec, each: Input) -> bool:
    """Tell whether an in-place job can read the input where it is, so that it need not be sent."""
    in_place = spec.workplace is Workplace.IN_PLACE
    return in_place and keeps_its_place(each, spec.directory, spec.workdir or spec.directory)


def stdin_of(spec: JobSpec) -> Input | None:
    """Return standard input as an input, if it comes from the gateway."""
    if not spec.stdin or spec.stdin.at_site or stream_url(spec.stdin):
        return None
    return Input(name="stdin", text="") if spec.stdin.path == os.devnull else Input(spec.stdin.path, "stdin")


def local_inputs(spec: JobSpec) -> list[Input]:
    """Return the inputs that are paths at the gateway, including standard input."""
    inputs = (*spec.inputs, stdin_of(spec))
    return [each for each in inputs if each and each.source and not is_url(each.source)]


def unreadable(path: str, error: OSError) -> InvalidError:
    if isinstance(error, FileNotFoundError):
        return MissingInputError(f"the input {path} does not exist; create it or correct its path")
    return InvalidError(f"the input {path} cannot be read ({error.strerror}); check its permissions")


def variants(spec: JobSpec, indices: Iterator[int] | None = None) -> Iterator[tuple[int | None, JobSpec]]:
    """Yield each job of an array with its index if their files differ, and otherwise just one job."""
    places = [text for each in spec.inputs for text in (each.source, each.name)]
    places += [*spec.exclude, spec.stdin.path if spec.stdin else None]
    if spec.array and spec.array.rows:
        places += [spec.out_dir, *(text for each in spec.outputs or () for text in (each.name, each.target))]
    varies = any(text and "{" in text for text in places)
    for index in islice(indices or spec.array.indices, None if varies else 1) if spec.array else [None]:
        yield index if varies else None, with_paths(expand(spec, JobId(0, index)))


def check_cells(spec: JobSpec, index: int, job: JobSpec) -> None:
    """Refuse a row whose cells change a path's meaning. An empty cell would name the parent directory."""
    if not spec.array or not spec.array.rows:
        return
    row = spec.array.rows[spec.array.indices.rank(index)]
    cells = {f"{{{column}}}": cell for column, cell in zip(spec.array.columns, row, strict=True)}
    paths = [*(each.source for each in spec.inputs), *(each.name for each in spec.outputs or ())]
    for path in filter(None, (*paths, spec.stdin.path if spec.stdin else None, spec.out_dir)):
        for part in path.split("/"):
            used = PLACEHOLDER.findall(part)
            if used and not PLACEHOLDER.sub(lambda match: cells.get(match[0], match[0]), part).strip():
                raise InvalidError(
                    f"the column {used[0][1:-1]} is empty, and {path!r} needs it; fill it in or drop the row"
                )
    if job.out_dir and leaves_directory(job.out_dir) and not leaves_directory(spec.out_dir or ""):
        raise InvalidError(f"--out-dir would be {job.out_dir!r}, outside this directory; change the cell")
    for problem in file_problems(job):
        raise InvalidError(problem)
