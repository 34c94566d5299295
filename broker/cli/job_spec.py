"""Turn the command line of `submit` or `run`, and the files that it names, into job descriptions."""

import os
import re
import time
from functools import cache
from typing import Any

from msgspec.structs import replace

from broker.cli.command import Args, Argument, Command, Handler, Parser, argument
from broker.cli.local_program import check_is_program, is_plain_python, with_local_program
from broker.cli.output import warn
from broker.cli.warnings import likely_mistakes
from broker.config.paths import current_directory
from broker.formats.options import (
    Given,
    OptionContext,
    add_options,
    apply_options,
    attach_values,
    given_in,
)
from broker.formats.reading import MAX_FILE_BYTES, FileWarning, Mappings, Options, Reading
from broker.formats.sweeps import SWEEP_KEYS, array_for
from broker.model.errors import InvalidError, NotFoundError, UnavailableError
from broker.model.notify_urls import with_urls_masked
from broker.model.spec import JobSpec
from broker.model.validation import validate

PROGRAM = "program"  # A file that is no job description has this format.
_LONGEST_LABEL = 60


class JobCommand(Command):
    """A job command takes `[OPTIONS] FILE [-- ARGS]` or `[OPTIONS] -- COMMAND...`."""

    def __init__(self, handler: Handler, *arguments: Argument, examples: list[str]) -> None:
        file = argument("file", metavar="FILE", nargs="*", help="a job file in any format, or a program")
        usage = "%(prog)s [OPTIONS] FILE [-- ARGS]\n       %(prog)s [OPTIONS] -- COMMAND..."
        super().__init__(handler, (file, *arguments, add_options), examples, usage)

    def parse(self, parser: Parser, words: list[str]) -> Args:
        cut = words.index("--") if "--" in words else len(words)
        args, unknown = parser.parse_known_args(attach_values(words[:cut]))
        if options := [word for word in unknown if word.startswith("-")]:
            parser.error(
                f"there is no option {with_urls_masked(options[0])} (the job's own arguments go after --)"
            )
        if extra := args.file[1:] + unknown:
            parser.error(
                f"{with_urls_masked(extra[0])!r} is one word too many: a command and its arguments go "
                "after --, and --in takes one path or one quoted pattern"
            )
        args.file = args.file[0] if args.file else None
        args.words = tuple(words[cut + 1 :])
        if args.file is None and not args.words:
            parser.error("name a job file, or give a command after --")
        return args


def read_specs(args: Args) -> list[JobSpec]:
    """Return the jobs that a `JobCommand` was given, and print any warnings on standard error."""
    current_directory()
    given = given_in(args)
    # Reads are cached, because a table may be a pipe, which can be read only once.
    context = OptionContext(
        now=time.time(), environ=os.environ, exists=os.path.lexists, read=cache(read_file)
    )
    if args.file is None:
        reading = Reading(format=PROGRAM, jobs=[JobSpec(())])
    elif given.keys() & {"python", "conda", "container"} and is_plain_python(args.file):
        reading = _program(args.file)
    elif os.path.exists(args.file):
        others = {key: value for key, value in given.items() if key not in SWEEP_KEYS}
        typed = apply_options(JobSpec(args.words), others, context)
        reading = read_job_file(
            args.file,
            portable="portable" in given,
            array=array_for(typed, given, context.exists, context.read),
            continue_until=given.get("continue_until"),
        )
    else:
        raise InvalidError(
            f"{with_urls_masked(args.file)}: there is no such file; to run a command, put -- before it"
        )
    for warning in reading.warnings:
        warn(located(args.file, warning))
    specs = []
    for described in reading.jobs:
        spec = replace(described, command=described.command + args.words)
        spec = apply_options(spec, given, context, batch_script=_is_batch_script(reading))
        if reading.format == PROGRAM:
            spec = with_local_program(spec, is_file=args.file is not None)
        elif _is_batch_script(reading):
            inputs = (replace(each, text_from=args.file) if each.text else each for each in spec.inputs)
            spec = _with_own_python(replace(spec, inputs=tuple(inputs)))
        validate(spec)
        specs.append(spec)
    mistakes = (each for spec in specs for each in likely_mistakes(spec, typed=reading.format == PROGRAM))
    for mistake in dict.fromkeys(mistakes):
        warn(mistake)
    return [spec if spec.name else _with_row_names(spec, given) for spec in specs]


def _with_own_python(spec: JobSpec) -> JobSpec:
    """A batch script in Python gets its environment's interpreter, whichever one its #! line names."""
    has_packages = spec.environment and spec.environment.kind != "container"
    if has_packages and re.fullmatch(r"/.*/python[\d.]*", spec.command[0]):
        return replace(spec, command=("python", *spec.command[1:]))
    return spec


def _with_row_names(spec: JobSpec, given: Given) -> JobSpec:
    """Name each job after its first cell and its axes, but for secrets: other users can list job names."""
    if not (array := spec.array) or not given.keys() & {"each", "grid"}:
        return spec
    from broker.staging.redaction import secret_columns

    parts = {array.columns[0]: f"{{{array.columns[0]}}}"} if "each" in given else {}
    parts |= {axis.name: f"{axis.name}={{{axis.name}}}" for axis in given.get("grid", ())}
    secret = secret_columns(spec)
    shown = [
        parts[column]
        for at, column in enumerate(array.columns)
        if column in parts and column not in secret
        if all(len(row[at]) <= _LONGEST_LABEL and "://" not in row[at] for row in array.rows)
    ]
    return replace(spec, name=" ".join((spec.title, *shown))) if shown else spec


def read_job_file(path: str, **choices: Any) -> Reading:
    from broker.formats.recognise import read_description

    if choices.get("portable"):
        choices["mappings"] = _mappings()
    options = Options(now=time.time(), utc_offset_s=time.localtime().tm_gmtoff, **choices)
    if reading := read_description(read_file(path), path, options, read_file):
        return reading
    check_is_program(path)
    return _program(path)


def _program(path: str) -> Reading:
    return Reading(format=PROGRAM, jobs=[JobSpec((path if "/" in path else f"./{path}",))])


def _mappings() -> Mappings:
    """A remote daemon's or a shared service's config is out of the user's reach, so the daemon is asked."""
    from broker.client.connection import Connection
    from broker.client.wire import Request
    from broker.config.mappings import load_mappings

    connection = Connection(autostart=False)
    if not connection.gateway and not connection.paths.are_shared:
        return load_mappings(connection.paths.config)
    try:
        mappings: Mappings = connection.json(Request("GET", "mappings"))
    except (UnavailableError, NotFoundError) as error:
        warn(f"the daemon's mappings are not applied: {error}")
        return {}
    return mappings


def read_file(path: str) -> bytes:
    """Read one byte more than the limit, so that the caller can tell that a file is too large."""
    try:
        with open(path, "rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidError(f"{path}: cannot read it: {error.strerror}") from None


def located(path: str, warning: FileWarning) -> str:
    return f"{path}:{warning.line}: {warning.message}" if warning.line else f"{path}: {warning.message}"


def _is_batch_script(reading: Reading) -> bool:
    return reading.format.endswith(" script")
