"""Finds the path at the gateway for each result, and another name where that path is taken."""

import os
from fnmatch import fnmatchcase
from typing import NamedTuple

from broker.model.actions import AttemptSpec, ResultRequest
from broker.model.errors import InvalidError
from broker.model.spec import IfExists, JobSpec, Output, Stream, Workplace
from broker.model.spool import returns_everything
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
