"""Find a job's inputs at the gateway."""

import glob
import os
import stat
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from broker.model.errors import InvalidError
from broker.model.ids import JobId
from broker.model.placeholders import expand
from broker.model.spec import Input, JobSpec
from broker.model.validation import leaves_directory


class Source(NamedTuple):
    path: str
    name: str  # in the job's directory


def sources_of(each: Input, directory: str) -> list[Source]:
    """A relative path keeps its place under the job's directory; any other goes to the top."""
    if each.source is None:
        return []
    matches = sorted(glob.glob(each.source, root_dir=directory)) if each.is_pattern else [each.source]
    if not matches:
        raise InvalidError(f"no file in {directory} matches the input {each.source!r}; correct the pattern")
    sources = []
    for match in matches:
        path = os.path.join(directory, match)
        base = os.path.basename(os.path.abspath(path))
        if each.name:
            name = f"{each.name}/{base}" if each.is_pattern else each.name
        else:
            name = base if leaves_directory(match) else match
        sources.append(Source(path, str(PurePosixPath(name))))
    return sources


def walk(
    source: Source, ancestors: tuple[tuple[int, int], ...] = ()
) -> Iterator[tuple[Source, os.stat_result]]:
    """Everything at and under a source. Links are followed, since their targets are not at the site."""
    try:
        status = os.stat(source.path)
        is_directory = stat.S_ISDIR(status.st_mode)
        children = sorted(os.listdir(source.path)) if is_directory else ()
    except OSError as error:
        raise unreadable(source.path, error) from None
    if not is_directory and not stat.S_ISREG(status.st_mode):
        raise InvalidError(f"the input {source.path} is neither a file nor a directory; leave it out")
    if (identity := (status.st_dev, status.st_ino)) in ancestors:
        raise InvalidError(
            f"the input {source.path} is a link to a directory that contains it; remove the link"
        )
    yield source, status
    prefix = "" if source.name == "." else f"{source.name}/"
    for child in children:
        yield from walk(Source(f"{source.path}/{child}", prefix + child), (*ancestors, identity))


def unreadable(path: str, error: OSError) -> InvalidError:
    if isinstance(error, FileNotFoundError):
        return InvalidError(f"the input {path} does not exist; create it or correct its path")
    return InvalidError(f"the input {path} cannot be read ({error.strerror}); check its permissions")


def stdin_path(spec: JobSpec) -> str | None:
    return os.path.join(spec.directory, spec.stdin.path) if spec.stdin and not spec.stdin.at_site else None


def check_inputs(spec: JobSpec) -> None:
    """Refuse now what would stop an upload later. Trees are not walked: that is the upload's work."""
    named = [text for each in spec.inputs for text in (each.source, each.name)] + [stdin_path(spec)]
    if spec.array and any(text and "{" in text for text in named):
        for index in spec.array.indices:
            _check_one(expand(spec, JobId(0, index)))
    else:
        _check_one(spec)


def _check_one(spec: JobSpec) -> None:
    sources = [source for each in spec.inputs for source in sources_of(each, spec.directory)]
    taken: dict[str, str] = {}
    for source in sources:
        _check_readable(source.path)
        other = taken.setdefault(source.name, source.path)
        if other != source.path and not os.path.samefile(other, source.path):
            raise InvalidError(
                f"the inputs {other} and {source.path} would both be {source.name}; rename one"
            )
    if path := stdin_path(spec):
        _check_readable(path)


def _check_readable(path: str) -> None:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        raise unreadable(path, error) from None
