"""Where at the gateway each file of an attempt belongs."""

import os
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import NamedTuple

from broker.model.actions import Parcel
from broker.model.errors import InvalidError
from broker.model.spec import IfExists, JobSpec, Output, Stream, Workplace
from broker.model.spool import returns_everything

_SUFFIXES = {"stdout": "out", "stderr": "err"}


class Destination(NamedTuple):
    path: str
    if_exists: IfExists = IfExists.KEEP_BOTH
    output: Output | None = None


def stream_of(spec: JobSpec, name: str) -> Stream | None:
    return spec.stdout if name == "stdout" else spec.stderr


def is_joined(spec: JobSpec) -> bool:
    return spec.join_streams or (spec.stderr is not None and spec.stderr == spec.stdout)


def log_named(spec: JobSpec, name: PurePosixPath) -> str | None:
    """Which stream, if any, the job itself wrote to this file of its directory."""
    streams = {log: stream_of(spec, log) for log in _SUFFIXES}
    return next(
        (log for log, its in streams.items() if its and its.at_site and PurePosixPath(its.path) == name), None
    )


def log_destination(parcel: Parcel, name: str, superseded: int | None = None) -> Destination:
    """The home of the `stdout` or `stderr` that the runner kept."""
    spec, stream = parcel.spec, stream_of(parcel.spec, name)
    usual = f"broker-{parcel.job}{f'.attempt-{superseded}' if superseded else ''}.{_SUFFIXES[name]}"
    if not stream or stream.at_site or superseded:
        return Destination(os.path.join(spec.directory, usual))
    path = os.path.join(spec.directory, stream.path)
    if os.path.isdir(path) or path.endswith("/"):
        path = os.path.join(path, usual)
    return Destination(path, IfExists.APPEND if stream.append else IfExists.KEEP_BOTH)


def destinations(spec: JobSpec, name: PurePosixPath) -> list[Destination]:
    """For a path under the job's directory. Nothing that the job did not ask for has any."""
    if returns_everything(spec):
        return [Destination(os.path.join(spec.directory, name))]
    found = []
    for output in spec.outputs or ():
        wanted = PurePosixPath(output.name).parts
        top, rest = name.parts[: len(wanted)], name.parts[len(wanted) :]
        if top == wanted or (
            output.is_pattern and len(top) == len(wanted) and all(map(fnmatchcase, top, wanted))
        ):
            if not output.target:
                base = os.path.join(spec.directory, *top)
            elif output.is_pattern or output.target.endswith("/"):
                base = os.path.join(spec.directory, output.target, *top[-1:])
            else:
                base = os.path.join(spec.directory, output.target)
            found.append(Destination(os.path.join(base, *rest), output.if_exists, output))
    return found


def check_destinations(spec: JobSpec) -> None:
    """Refuse now what would leave results stranded at the site."""
    if not os.path.isabs(spec.directory) or not os.path.isdir(spec.directory):
        raise InvalidError(
            f"the job's `directory` must be an absolute path that exists, not {spec.directory!r}"
        )
    streams = [spec.stdout] if is_joined(spec) else [spec.stdout, spec.stderr]
    paths = [stream.path if stream else "log" for stream in streams if not stream or not stream.at_site]
    paths += [output.target or output.name for output in spec.outputs or ()]
    if spec.workplace is Workplace.STAGED and spec.outputs is None:
        paths.append("result")
    for path in (os.path.join(spec.directory, each) for each in paths if each != os.devnull):
        parent = os.path.dirname(path)
        while not os.path.exists(parent):
            parent = os.path.dirname(parent)
        if not os.path.isdir(parent) or not os.access(parent, os.W_OK | os.X_OK):
            raise InvalidError(
                f"results cannot be written to {parent}; submit from, or name, a directory of your own"
            )
