"""Finds the path at the gateway for each result, and another name where that path is taken."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import count
from typing import NamedTuple

from broker.model.actions import AttemptSpec, ResultRequest
from broker.model.data_sets import data_inputs, link_name
from broker.model.errors import InvalidError
from broker.model.spec import IfExists, JobSpec, Output, Stream, Workplace
from broker.model.spool import returns_everything
from broker.staging.inputs.ignore import is_spool
from broker.staging.urls import is_url, with_paths

_SUFFIXES = {"stdout": "out", "stderr": "err"}


class Destination(NamedTuple):
    path: str
    if_exists: IfExists = IfExists.KEEP_BOTH
    output: Output | None = None
    depth: int = 0  # directories between it and the top of the results that it belongs to
    is_private: bool = False  # broker's own file, such as a checkpoint, which may always be replaced


def stream_of(spec: JobSpec, name: str) -> Stream | None:
    return spec.stdout if name == "stdout" else spec.stderr


def is_joined(spec: JobSpec) -> bool:
    return spec.join_streams or (spec.stderr is not None and spec.stderr == spec.stdout)


def parts_of(path: str) -> list[str]:
    return [part for part in path.split("/") if part and part != "."]


def log_destination(attempt: AttemptSpec, name: str, superseded: int | None = None) -> Destination:
    """Return the destination of the `stdout` or `stderr` file that the runner wrote."""
    spec, stream = attempt.spec, stream_of(attempt.spec, name)
    usual = f"broker-{attempt.job}{f'.attempt-{superseded}' if superseded else ''}.{_SUFFIXES[name]}"
    if not stream or stream.at_site or superseded:
        return Destination(os.path.join(spec.result_directory, usual))
    path = os.path.join(spec.result_directory, stream.path)
    if os.path.isdir(path) or path.endswith("/") or os.path.basename(path) == ".":
        path = os.path.join(path, usual)
    return Destination(path, IfExists.APPEND if stream.append else IfExists.KEEP_BOTH)


class DestinationMap:
    """Maps the paths in one job's directory to destinations. A path that the job did not ask for has none."""

    def __init__(self, request: ResultRequest) -> None:
        spec = request.spec
        self._directory, self._takes_all = spec.result_directory.rstrip("/"), returns_everything(spec)
        self._left = request.left_behind
        self._outputs = [(output, parts_of(output.name)) for output in spec.outputs or ()]
        self._carried = [(output, parts_of(output.name)) for output in request.carried]
        self.data_sets = set(map(link_name, data_inputs(spec)))  # These links are not results.
        streams = {log: stream_of(spec, log) for log in reversed(_SUFFIXES)}
        # These are the streams that the job itself writes to files in its directory.
        self.logs = {os.path.normpath(its.path): log for log, its in streams.items() if its and its.at_site}

    def destinations(self, parts: list[str]) -> list[Destination]:
        if self._carried and (claimed := self._of_outputs(self._carried, parts)):
            return [each._replace(is_private=True) for each in claimed]
        if not self._takes_all:
            return self._of_outputs(self._outputs, parts)
        if not parts or not self._left.isdisjoint(parts):
            return []
        return [Destination("/".join([self._directory, *parts]), IfExists.KEEP_BOTH, None, len(parts) - 1)]

    def _of_outputs(self, outputs: list[tuple[Output, list[str]]], parts: list[str]) -> list[Destination]:
        found = []
        for output, wanted in outputs:
            top, rest = parts[: len(wanted)], parts[len(wanted) :]
            matches = output.is_pattern and len(top) == len(wanted) and all(map(fnmatchcase, top, wanted))
            if (top == wanted or matches) and (self._left - set(wanted)).isdisjoint(parts):
                if not output.target:
                    base, below = self._directory, parts
                else:
                    base = os.path.join(f"{self._directory}/", output.target)
                    is_directory = output.is_pattern or output.target.endswith("/")
                    below = top[-1:] + rest if is_directory else rest
                path = "/".join([base.rstrip("/"), *below])
                found.append(Destination(path, output.if_exists, output, len(below) - 1))
        return found


def check_destinations(spec: JobSpec) -> None:
    """Refuse a job at its submit if its results could not be written later."""
    if not os.path.isabs(spec.directory) or not os.path.isdir(spec.directory):
        raise InvalidError(
            f"the job's `directory` must be an absolute path that exists, not {spec.directory!r}"
        )
    spec = with_paths(spec)
    streams = [spec.stdout] if is_joined(spec) else [spec.stdout, spec.stderr]
    paths = [stream.path if stream else "log" for stream in streams if not stream or not stream.at_site]
    paths += [output.target or output.name for output in spec.outputs or ()]
    if spec.workplace is Workplace.STAGED and spec.outputs is None:
        paths.append("result")
    paths = ["log" if is_url(path) else path for path in paths]  # What a server refuses is delivered locally.
    for path in (os.path.join(spec.result_directory, each) for each in paths if each != os.devnull):
        parent = os.path.dirname(path)
        while not os.path.exists(parent):
            parent = os.path.dirname(parent)
        if not os.path.isdir(parent) or not os.access(parent, os.W_OK | os.X_OK):
            raise InvalidError(
                f"results cannot be written to {parent}; submit from, or name, a directory of your own"
            )


def tagged(path: str, tag: str, number: int) -> str:
    """`result.txt` becomes `result.TAG.txt`, then `result.TAG-2.txt`."""
    stem, suffix = os.path.splitext(path)
    return _extended(stem, tag, number, suffix[:50])


def tagged_names(path: str, job: str) -> Iterator[str]:
    return (tagged(path, job, number) for number in count(1))


def backup_names(path: str, job: str) -> Iterator[str]:
    """Put the tag last, so that `*.txt` does not match an old version."""
    return (_extended(path, f"before-{job}", number) for number in count(1))


def _extended(path: str, tag: str, number: int, suffix: str = "") -> str:
    directory, stem = os.path.split(path)
    ending = f".{tag}{f'-{number}' if number > 1 else ''}{suffix}"
    while len(os.fsencode(stem + ending)) > 255:
        stem = stem[:-1]
    return os.path.join(directory, stem + ending)


class Folder(NamedTuple):
    """A directory that receives results. All its paths have their links resolved."""

    intended: str
    actual: str  # differs if something other than a directory is in the way
    existing: str  # the deepest directory on the way to `actual` that was there before this delivery
    new_tree: str = ""  # the topmost directory that this delivery creates, if any
    note: str | None = None  # tells the user what is in the way
    is_in_spool: bool = False


class Folders:
    """Locates directories. With `confined_to`, a link that leads out of that directory is not used."""

    def __init__(self, job: str, confined_to: str | None = None) -> None:
        self._job, self._top = job, confined_to and os.path.realpath(confined_to)
        self._known: dict[str, Folder] = {"": Folder("", "", "")}
        if confined_to and self._top:
            self._known[confined_to.rstrip("/")] = Folder(self._top, self._top, self._top)

    def locate(self, directory: str) -> Folder:
        """The root directory is the empty path."""
        missing = []
        while directory not in self._known:
            missing.append(directory)
            directory = directory.rpartition("/")[0]
        folder = self._known[directory]
        for each in reversed(missing):
            folder = self._known[each] = self._step(folder, each.rpartition("/")[2])
        return folder

    def _step(self, above: Folder, name: str) -> Folder:
        if name in ("", "."):
            return above
        if name == "..":
            return self.locate(above.intended.rpartition("/")[0])
        intended, actual = f"{above.intended}/{name}", f"{above.actual}/{name}"
        if above.new_tree or not os.path.lexists(actual):
            return above._replace(intended=intended, actual=actual, new_tree=above.new_tree or actual)
        if self._is_usable(actual):
            real = os.path.realpath(actual).rstrip("/") if os.path.islink(actual) else actual
            is_in_spool = above.is_in_spool or (os.path.isdir(f"{real}/inbox") and is_spool(os.listdir(real)))
            return Folder(intended if above.note else real, real, real, "", above.note, is_in_spool)
        names = (_extended(actual, self._job, number) for number in count(1))
        other = next(each for each in names if not os.path.lexists(each) or self._is_usable(each))
        note = f"{actual} is {_describe(actual)}, so this job's directory is {os.path.basename(other)}"
        existing, new_tree = (other, "") if os.path.lexists(other) else (above.existing, other)
        return Folder(intended, other, existing, new_tree, note)

    def _is_usable(self, path: str) -> bool:
        is_inside = not self._top or f"{os.path.realpath(path)}/".startswith(f"{self._top.rstrip('/')}/")
        return os.path.isdir(path) and is_inside


def _describe(path: str) -> str:
    if not os.path.islink(path):
        return "a file"
    return f"a link to {os.readlink(path)}" + ("" if os.path.exists(path) else ", which does not exist")
