"""`broker check` and `broker convert` read a job file without a daemon."""

import glob
import json
import os
import re
import sys
from collections.abc import Iterator
from typing import cast

import msgspec
from msgspec.structs import replace

from broker.cli.command import Args, argument, command, flag
from broker.cli.job_spec import PROGRAM, located, read_job_file
from broker.cli.local_program import with_local_program
from broker.cli.output import print_fields, print_table, say, warn
from broker.cli.spec_text import spec_fields
from broker.formats.reading import FileWarning, FormatError, Reading
from broker.model.errors import InvalidError
from broker.model.ids import JobId
from broker.model.placeholders import ARRAY_ID, expand
from broker.model.spec import JobSpec
from broker.model.units import plural
from broker.model.validation import validate
from broker.staging.redaction import redacted, redacted_text, secret_values
from broker.staging.urls import without_password

_SCHEMES = ("file", "http", "https", "ftp", "sftp", "site")
_FILE = argument("file", metavar="FILE", help="a job file in any format")
_PORTABLE = flag("--portable", help="translate a batch script, so that it can go to any scheduler")


@command(
    _FILE,
    flag("--strict", help="hold the file to its standard"),
    _PORTABLE,
    flag("--json", help="print JSON: a list of the jobs, with arrays expanded"),
    examples=["check job.jsdl", "check --strict job.jsdl", "check --portable job.pbs --json"],
)
def check(args: Args) -> None:
    """Show the jobs that a file describes, and what became of each of its elements.

    What would only stop a submit from here, such as a missing input, is a warning.
    """
    reading = _read(args.file, strict=args.strict, portable=args.portable)
    if args.json:
        _print_jobs_as_json(reading)
    else:
        _print_reading(args.file, reading)
    problems = dict.fromkeys(message for spec in reading.jobs for message in _submit_problems(spec))
    for warning in (*reading.warnings, *(FileWarning(None, message) for message in problems)):
        sys.stdout.flush()
        warn(redacted_text(located(args.file, warning)))


@command(
    _FILE,
    argument("--to", required=True, type=str.lower, choices=["jsdl"], help="the format to write"),
    _PORTABLE,
    examples=["convert job.rsl --to jsdl > job.jsdl", "convert --portable job.sbatch --to jsdl"],
)
def convert(args: Args) -> None:
    """Print a job file as JSDL that reads back as the same job."""
    from broker.formats.jsdl import write

    reading = _read(args.file, strict=False, portable=args.portable)
    if len(reading.jobs) > 1:
        raise FormatError(
            args.file,
            None,
            f"it describes {len(reading.jobs)} jobs and JSDL holds one; convert each by itself",
        )
    document = write(replace(reading.jobs[0], notify=()))
    if reading.jobs[0].notify:
        warn("the URLs to notify are secret, and are left out; give them to the submit with --notify")
    for warning in reading.warnings:
        warn(located(args.file, warning))
    sys.stdout.buffer.write(document.encode())


def _read(path: str, *, strict: bool, portable: bool) -> Reading:
    reading = read_job_file(path, strict=strict, portable=portable)
    if reading.format == PROGRAM:
        reading.jobs = [with_local_program(spec, is_file=True) for spec in reading.jobs]
    for spec in reading.jobs:
        try:
            validate(spec)
        except InvalidError as error:
            raise FormatError(path, None, str(error)) from None
    return reading


def _print_reading(path: str, reading: Reading) -> None:
    count = sum(len(spec.array.indices) if spec.array else 1 for spec in reading.jobs)
    say(f"{path}: {reading.format}, {plural(count, 'job')}")
    for spec in map(redacted, reading.jobs):
        print()
        print_fields({"name": spec.title, **spec_fields(spec)})
    if reading.elements:
        secrets = {value for spec in reading.jobs for value in secret_values(spec)}
        print()
        print_table(
            ("LINE", "ELEMENT", "FATE", "DETAIL"),
            (
                (each.line, redacted_text(each.name, secrets), each.fate, redacted_text(each.detail, secrets))
                for each in reading.elements
            ),
        )


def _print_jobs_as_json(reading: Reading) -> None:
    """Print one job at a time, since an array may have a million."""
    separator = "["
    for spec in map(redacted, reading.jobs):
        for index in spec.array.indices if spec.array else [None]:
            # There is no id yet, so its placeholder stands for itself.
            job = expand(spec, JobId(cast(int, ARRAY_ID), index))
            print(separator + json.dumps(_job_json(job, index, reading.format)), end="")
            separator = ",\n "
    print("]")


def _job_json(spec: JobSpec, index: int | None, format_name: str) -> dict[str, object]:
    def hidden(url: str | None) -> str | None:
        return url and without_password(url)  # A placeholder may have put a password into the URL.

    asked = spec.resources
    streams = {"stdin": spec.stdin, "stdout": spec.stdout, "stderr": spec.stderr}
    return {
        "name": spec.name or None,
        "format": format_name,
        "index": index,
        "command": spec.command,
        "env": spec.env,
        "cpus": asked.total_cpus,
        "memory_bytes": asked.total_memory,
        "walltime_s": asked.walltime_s,
        "inputs": [{"source": hidden(each.source), "name": each.name} for each in spec.inputs],
        "outputs": spec.outputs
        and [{"name": each.name, "target": hidden(each.target)} for each in spec.outputs],
        **{name: stream and hidden(stream.path) for name, stream in streams.items()},
        "workdir": spec.workdir,
        "launch": spec.launch,
        "labels": spec.labels,
        "resources": msgspec.to_builtins(asked),
        "needs": msgspec.to_builtins(spec.needs),
        "after": msgspec.to_builtins(spec.after),
    }


def _submit_problems(spec: JobSpec) -> Iterator[str]:
    """Yield what would stop a submit from here. Only the first job of an array is checked."""
    job = expand(spec, JobId(0, next(iter(spec.array.indices)) if spec.array else None))
    sources = [(each.source, each.is_pattern) for each in job.inputs if each.source]
    sources += [(job.stdin.path, False)] if job.stdin and not job.stdin.at_site else []
    targets = [each.target for each in job.outputs or () if each.target]
    targets += [stream.path for stream in (job.stdout, job.stderr) if stream and not stream.at_site]
    for url in (*(source for source, _ in sources), *targets):
        if (scheme := _scheme(url)) and scheme not in _SCHEMES:
            yield f"{without_password(url)}: {scheme} is not among {', '.join(_SCHEMES)}; a submit is refused"
    for source, is_pattern in sources if not job.after else ():  # A parent job may still produce the inputs.
        if _scheme(source) in (None, "file") and not _exists(source, is_pattern):
            yield f"the input {source} is not here; a submit from this directory is refused"


def _scheme(url: str) -> str | None:
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", url)
    return match[1].lower() if match else None


def _exists(source: str, is_pattern: bool) -> bool:
    from urllib.parse import unquote

    path = unquote(re.sub(r"^\w+://[^/]*", "", source)) if _scheme(source) else os.path.expanduser(source)
    return any(glob.iglob(path)) if is_pattern else os.path.exists(path)
