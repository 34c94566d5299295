"""Read GridWay's job templates, which are lines of `KEY = value`."""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from posixpath import basename

from broker.formats.draft import (
    Outcome,
    TextReport,
    ignore,
    ignored,
    suggestion,
    with_unix_line_ends,
    yes_or_no,
)
from broker.formats.gridway_template import LIST_ENTRY, MAX_VALUE_LENGTH, Template
from broker.formats.option_values import count, integer, variable
from broker.formats.reading import Fate, Options, Reading
from broker.formats.shell_command import (
    MARK,
    is_url,
    name_in_directory,
    quoted,
    set_command,
    without_site_values,
)
from broker.matching.expressions import parse_expression
from broker.model.errors import InvalidError
from broker.model.spec import Dependency, Output, Stream

MAX_SETTINGS = 1000

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\s*=(.*)", re.ASCII)
_UNPACKERS = {
    ".tar.gz": "tar xzf",
    ".tgz": "tar xzf",
    ".zip": "unzip -oq",
    ".gz": "gunzip -f",
    ".Z": "gunzip -f",
}


def recognises(text: str) -> bool:
    """A shell script may set NAME too, so most lines must set one of GridWay's keys."""
    assignments = [_ASSIGNMENT.match(line) for line in first_statements(text)]
    keys = [match[1].upper() for match in assignments if match]
    known = sum(key in _KEYS for key in keys)
    only_assigns = len(keys) == len(assignments)
    return known > 0 and (only_assigns or 2 * known > len(assignments))


def read(text: str, path: str, options: Options, include: Callable[[str], bytes]) -> Reading:
    report = TextReport(path)
    job = Template(report, _settings(text, report), options)
    for key, action in _KEYS.items():
        if key in job.settings:
            line, value = job.settings[key]
            with report.at(line, key):
                report.record(key, action(job, value) if value else ignored("it is empty"))
    with report.at(job.settings.get("EXECUTABLE", (1, ""))[0]):
        if not job.words:
            raise InvalidError("the template has no program; add EXECUTABLE = PATH")
        set_command(job, job.words, job.before)
        return report.reading("GridWay template", [job.finish()])


def statements(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(with_unix_line_ends(text).split("\n"), 1):
        if line.strip()[:1] not in ("", "#"):
            yield number, line.strip()


def first_statements(text: str) -> list[str]:
    """Return enough statements to recognise a format by."""
    return [line for _, line in islice(statements(text), MAX_SETTINGS)]


def _settings(text: str, report: TextReport) -> dict[str, tuple[int, str]]:
    settings: dict[str, tuple[int, str]] = {}
    for earlier, (number, line) in enumerate(statements(text)):
        if earlier == MAX_SETTINGS:
            raise report.refusal(number, f"a template holds at most {MAX_SETTINGS:,} settings")
        match = _ASSIGNMENT.fullmatch(line)
        if not match or MARK in line:
            raise report.refusal(number, "expected KEY = value; start a comment with #")
        key, value = match[1].upper(), match[2].strip()
        if key not in _KEYS:
            raise report.refusal(
                number, f"{key} is not a key of GridWay; {suggestion(key, _KEYS, 'remove it')}"
            )
        if len(value) > MAX_VALUE_LENGTH:
            raise report.refusal(number, f"a value holds at most {MAX_VALUE_LENGTH:,} characters")
        if key in settings:
            with report.at(settings[key][0]):
                report.warn(f"{key} is set again on line {number}, which wins")
                report.record(key, ignored(f"line {number} replaces it"))
        value = re.sub(r'^((?:[^"#]|"[^"]*"|(?<=\S)#)*+)#.*', r"\1", value).strip()
        settings[key] = number, value[1:-1] if re.fullmatch(r'"[^"]*"', value) else value
    return settings


def _environment(job: Template, text: str) -> None:
    for entry in filter(str.strip, LIST_ENTRY.findall(text)):
        name, equals, value = (part.strip() for part in entry.partition("="))
        if not equals:
            raise InvalidError('write each entry as NAME=value, and a value with a comma as NAME="a,b"')
        job.env[variable(name)[0]] = job.fill(value[1:-1] if re.fullmatch(r'"[^"]*"', value) else value)


def _input_files(job: Template, text: str) -> None:
    for source, name in job.transfers(text):
        if source.startswith("/"):
            job.report.warn(f"{source} is taken to be at the site already; write file://{source} to send it")
            continue
        staged = job.stage(source, name)
        if suffix := next((each for each in _UNPACKERS if staged.endswith(each)), None):
            job.before.append(f"{_UNPACKERS[suffix]} {quoted(job, f'./{staged}')}")


def _output_files(job: Template, text: str) -> None:
    for name, target in job.transfers(text):
        job.outputs.append(Output(name_in_directory(name), without_site_values(job.here(target or name))))


def _restart_files(job: Template, text: str) -> Outcome:
    if not job.options.continue_until:
        job.report.warn("restart files are kept only with --continue-until FILE; a retry starts afresh")
        return ignored("nothing says when the job is finished")
    job.set(continue_until=job.options.continue_until)
    job.set(checkpoint=tuple(without_site_values(name_in_directory(name)) for name, _ in job.transfers(text)))
    return Outcome(Fate.USED, "as --checkpoint")


def _stream(field: str) -> Callable[[Template, str], None]:
    def action(job: Template, text: str) -> None:
        path = without_site_values(job.fill(text))
        if path == "/dev/null" or (field == "stdin" and path.startswith("/")):
            job.set(**{field: Stream(path, at_site=True)})
        elif not is_url(job.here(path)):
            job.set(**{field: Stream(job.here(path))})
        else:
            job.set(**{field: Stream(f".{field}", at_site=True)})
            if field == "stdin":
                job.stage(path, ".stdin")
            else:
                job.outputs.append(Output(f".{field}", path))
        if job.spec.stdout == job.spec.stderr:
            job.set(stderr=None, join_streams=True)

    return action


def _arguments(job: Template, text: str) -> None:
    job.words += job.split(text) if job.words else []


def _pre_wrapper(job: Template, text: str) -> Outcome:
    arguments = job.split(job.settings.get("PRE_WRAPPER_ARGUMENTS", (0, ""))[1])
    job.before.append(" ".join(quoted(job, word) for word in (job.program(text), *arguments)))
    return Outcome(Fate.USED, "runs just before the program, on the same machine")


def _wrapper(job: Template, text: str) -> Outcome:
    if basename(text) != "gw_wrapper.sh":
        raise InvalidError("a wrapper of your own cannot replace broker's; make it the EXECUTABLE")
    return ignored("broker has its own")


def _type(job: Template, text: str) -> None:
    if text.lower() not in ("single", "multiple", "mpi"):
        raise InvalidError(f"{text!r} is not a type; write single, multiple or mpi")
    job.set(launch=text.lower() != "single")
    if job.spec.launch and job.before:
        raise InvalidError("every process would unpack the archives or run PRE_WRAPPER; do that in a script")


def _expression(field: str) -> Callable[[Template, str], None]:
    def action(job: Template, text: str) -> None:
        parse_expression(text)
        job.set_needs(**{field: text.removesuffix(";").strip()})

    return action


def _dependencies(job: Template, text: str) -> None:
    for word in text.split():
        job.after.append(Dependency(job=str(count(word))))


_MOVES = "a queued job moves by itself to a site that can start it"
_RETRIES = "failed transfers and submissions are retried by themselves; see --retries for the rest"

# Keys are applied in this order, since later ones build on earlier ones.
_KEYS: dict[str, Callable[[Template, str], Outcome | None]] = {
    "NAME": lambda job, text: job.set(name=text),
    "ENVIRONMENT": _environment,
    "INPUT_FILES": _input_files,
    "EXECUTABLE": lambda job, text: job.words.append(job.program(text)),
    "ARGUMENTS": _arguments,
    "PRE_WRAPPER": _pre_wrapper,
    "PRE_WRAPPER_ARGUMENTS": lambda job, text: None,
    "WRAPPER": _wrapper,
    "TYPE": _type,
    "NP": lambda job, text: job.set_resources(tasks=count(text)),
    "OUTPUT_FILES": _output_files,
    "STDIN_FILE": _stream("stdin"),
    "STDOUT_FILE": _stream("stdout"),
    "STDERR_FILE": _stream("stderr"),
    "REQUIREMENTS": _expression("requires"),
    "RANK": _expression("rank"),
    "JOB_DEPENDENCIES": _dependencies,
    "RESTART_FILES": _restart_files,
    "CHECKPOINT_INTERVAL": ignore("restart files are saved at the end of each leg", integer),
    "CHECKPOINT_URL": ignore("restart files are kept beside the logs"),
    "RESCHEDULING_INTERVAL": ignore(_MOVES, integer),
    "RESCHEDULING_THRESHOLD": ignore(_MOVES, integer),
    "SUSPENSION_TIMEOUT": ignore(_MOVES, integer),
    "CPULOAD_THRESHOLD": ignore("a job that has started is never moved", integer),
    "MONITOR": ignore("a job that has started is never moved"),
    "RESCHEDULE_ON_FAILURE": ignore(_RETRIES, yes_or_no),
    "NUMBER_OF_RETRIES": ignore(_RETRIES, integer),
    "DEADLINE": ignore("in GridWay it only raises the priority; use --priority"),
}
