"""Find a job's inputs at the gateway."""

import glob
import os
import stat
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import PurePosixPath
from typing import NamedTuple

from broker.files.large import LARGE, key_of, size_of
from broker.files.urls import Address, check_urls, input_name, is_url, stream_url, with_paths
from broker.model.errors import InvalidError
from broker.model.ids import JobId
from broker.model.placeholders import expand
from broker.model.resources import Freight
from broker.model.spec import Input, JobSpec
from broker.model.validation import leaves_directory

MOST_WEIGHED = 2000  # files looked at during a submit; an input with more counts as large
MOST_FREIGHT = 8
MOST_FAULTS = 10


class Source(NamedTuple):
    path: str
    name: str  # in the job's directory


def sources_of(each: Input, directory: str) -> list[Source]:
    """A relative path keeps its place under the job's directory; any other goes to the top."""
    if each.source is None or is_url(each.source):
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
        children = sorted(os.listdir(source.path)) if stat.S_ISDIR(status.st_mode) else None
    except OSError as error:
        raise unreadable(source.path, error) from None
    if children is None:
        if not stat.S_ISREG(status.st_mode):
            raise InvalidError(f"the input {source.path} is neither a file nor a directory; leave it out")
        yield source, status
        return
    if (identity := (status.st_dev, status.st_ino)) in ancestors:
        raise InvalidError(
            f"the input {source.path} is a link to a directory that contains it; remove the link"
        )
    yield source, status
    prefix, ancestors = "" if source.name == "." else f"{source.name}/", (*ancestors, identity)
    for child in children:
        yield from walk(Source(f"{source.path}/{child}", prefix + child), ancestors)


def unreadable(path: str, error: OSError) -> InvalidError:
    if isinstance(error, FileNotFoundError):
        return InvalidError(f"the input {path} does not exist; create it or correct its path")
    return InvalidError(f"the input {path} cannot be read ({error.strerror}); check its permissions")


def stdin_path(spec: JobSpec) -> str | None:
    local = spec.stdin if spec.stdin and not spec.stdin.at_site and not stream_url(spec.stdin) else None
    return os.path.join(spec.directory, local.path) if local else None


def variants(spec: JobSpec) -> Iterator[tuple[int | None, JobSpec]]:
    """Each job of an array whose files differ from job to job, with its index; otherwise just one."""
    places = [text for each in spec.inputs for text in (each.source, each.name)]
    places += [each.target for each in spec.outputs or () if spec.array and spec.array.rows]
    places += [spec.stdin.path] if spec.stdin else []
    varies = any(text and "{" in text for text in places)
    for index in islice(spec.array.indices, None if varies else 1) if spec.array else [None]:
        yield index if varies else None, with_paths(expand(spec, JobId(0, index)))


def check_inputs(spec: JobSpec, sites: Collection[str]) -> tuple[Freight, ...]:
    """Refuse now what would stop an upload later. Returns what will be slow to send."""
    freight: dict[str, int] = {}
    faults: list[tuple[int, InvalidError]] = []
    for number, (index, job) in enumerate(variants(spec)):
        check_urls(job, sites)
        urls = {input_name(each): each.source or "" for each in job.inputs if is_url(each.source)}
        slow = {Address.parse(url).server: 0 for url in filter(None, (*urls.values(), stream_url(job.stdin)))}
        if not spec.after and not spec.begin:  # otherwise its inputs may be yet to come
            try:
                sources = _check_sources(job)
                slow |= _weigh(sources) if number < MOST_FREIGHT else {}
            except InvalidError as error:
                if index is None:
                    raise
                faults.append((index, error))
        if len(faults) > MOST_FAULTS:
            break
        freight |= slow if len(freight) < MOST_FREIGHT else {}
    if faults:
        raise _all_at_once(spec, faults)
    heaviest = sorted(freight, key=lambda key: (-freight[key], key))[:MOST_FREIGHT]
    return tuple(Freight(key, freight[key]) for key in heaviest)


def _all_at_once(spec: JobSpec, faults: list[tuple[int, InvalidError]]) -> InvalidError:
    """So that a table need not be mended one row and one submit at a time."""
    place = "row" if spec.array and spec.array.rows else "index"
    lines = [f"{place} {index}: {error}" for index, error in faults[:MOST_FAULTS]]
    return InvalidError("\n".join(lines + ["and more"] * (len(faults) > MOST_FAULTS)))


def _check_sources(spec: JobSpec) -> list[Source]:
    sources = [source for each in spec.inputs for source in sources_of(each, spec.directory)]
    fetched = [
        Source(str(Address.parse(each.source or "")), input_name(each))
        for each in spec.inputs
        if is_url(each.source)
    ]
    for path in filter(None, (*(source.path for source in sources), stdin_path(spec))):
        _check_readable(path)
    taken: dict[str, str] = {}
    for path, name in (*sources, *fetched):
        other = taken.setdefault(name, path)
        if other != path and (is_url(path) or not os.path.samefile(other, path)):
            raise InvalidError(f"the inputs {other} and {path} would both be {name}; rename one")
    return sources


def _check_readable(path: str) -> None:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError as error:
        raise unreadable(path, error) from None


def _weigh(sources: list[Source]) -> dict[str, int]:
    large, total = {}, 0
    for source in sources:
        tree = [status for _, status in islice(walk(source), MOST_WEIGHED)]
        total += (size := size_of(tree))
        if size >= LARGE or len(tree) == MOST_WEIGHED:
            large[key_of(source.path)] = size
    return large or ({"many": 0} if total >= LARGE else {})
