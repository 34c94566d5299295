"""Read GridWay's job templates, which are lines of `KEY = value`."""

import re
import shlex
from collections.abc import Callable, Iterator
from itertools import islice
from posixpath import basename, dirname, join, normpath

from msgspec.structs import replace

from broker.formats.draft import Draft, Outcome, TextReport, ignore, ignored, suggestion, yes_or_no
from broker.formats.option_values import count, integer, variable
from broker.formats.reading import Fate, Options, Reading, with_unix_line_ends
from broker.formats.shell_command import (
    MARK,
    at_site,
    is_url,
    name_in_directory,
    quoted,
    set_command,
    without_site_values,
)
from broker.matching.expressions import parse_expression
from broker.model.errors import InvalidError
from broker.model.placeholders import ARRAY_ID, ARRAY_SIZE, INDEX, JOB_ID, LAST_INDEX
from broker.model.spec import Dependency, Fact, Input, JobSpec, Output, Stream
from broker.model.validation import leaves_directory

MAX_VALUE_LENGTH = 1024 * 1024
MAX_WORDS_LENGTH = 128 * 1024

_REFERENCE = re.compile(r"\$\{(\w+)\}|\$[A-Za-z_]\w*")
_LIST_ENTRY = re.compile(r'(?:"[^"]*"|[^,])+')
_ARCH = at_site("$(uname -m)")
_OF_ARRAYS = {"TASK_ID": INDEX, "PARAM": INDEX, "MAX_PARAM": LAST_INDEX, "TOTAL_TASKS": ARRAY_SIZE}
_VARIABLES = {"JOB_ID": JOB_ID, "ARRAY_ID": ARRAY_ID, "ARCH": _ARCH} | _OF_ARRAYS
_ALIASES = {
    "GW_JOB_ID": Fact.JOB_ID,
    "GW_ARRAY_ID": Fact.ARRAY_ID,
    "GW_TASK_ID": Fact.INDEX,
    "GW_PARAM": Fact.INDEX,
    "GW_HOSTNAME": Fact.SITE,
    "GW_JOB_HOME": Fact.WORKDIR,
}
MAX_SETTINGS = 1000

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\s*=(.*)", re.ASCII)
_UNPACKERS = {
    ".tar.gz": "tar xzf",
    ".tgz": "tar xzf",
    ".zip": "unzip -oq",
    ".gz": "gunzip -f",
    ".Z": "gunzip -f",
}


class Template(Draft):
    """This builds the job of a template, by GridWay's rules for variables, words and paths."""

    def __init__(self, report: TextReport, settings: dict[str, tuple[int, str]], options: Options) -> None:
        self.options = options
        self.settings = settings
        self.words: list[str] = []
        self.before: list[str] = []
        self._home = dirname(report.path)
        self._growth = 0
        spec = JobSpec((), name=basename(report.path), aliases=_ALIASES, outputs=())
        super().__init__(spec, report)
        if options.array:
            self.env |= {"GW_TOTAL_TASKS": ARRAY_SIZE, "GW_MAX_PARAM": LAST_INDEX}
        self.set(stdout=Stream(self.here(f"stdout.{JOB_ID}")), stderr=Stream(self.here(f"stderr.{JOB_ID}")))

    def here(self, place: str) -> str:
        """Relative paths start at the template's directory."""
        path = place.removeprefix("file://")
        return path if is_url(path) else normpath(join(self._home, path))

    def fill(self, text: str) -> str:
        return _REFERENCE.sub(self._value_of, text)

    def _value_of(self, reference: re.Match[str]) -> str:
        name = reference[1]
        if name in _OF_ARRAYS and not self.options.array:
            self.report.warn(f"{reference[0]} is meant for an array; submit with --array 0-N")
        value = _VARIABLES.get(name, self.env.get(name))
        if value is None:
            self.report.warn(f"{reference[0]} stays as written: no shell reads the template")
            return reference[0]
        self._growth += len(value)
        if self._growth > MAX_VALUE_LENGTH:
            raise InvalidError(
                f"the variables add more than {MAX_VALUE_LENGTH:,} characters; repeat them less"
            )
        return value

    def stage(self, source: str, name: str | None = None, executable: bool = False) -> str:
        """Add an input, and return its name in the job's directory."""
        place = self.here(source)
        # All architectures' files are sent.
        if _ARCH in basename(place) and name is None and not is_url(place):
            self.inputs.append(
                Input(without_site_values(place.replace(_ARCH, "*")), is_pattern=True, executable=executable)
            )
            return basename(place) if leaves_directory(place) else place
        name = name_in_directory(name or basename(place))
        self.inputs.append(Input(without_site_values(place), name, executable=executable))
        return name

    def program(self, text: str) -> str:
        path = self.fill(text)
        if path.startswith("/"):
            return path
        listed = [at for at, each in enumerate(self.inputs) if each.name == normpath(path)]
        for at in listed:
            self.inputs[at] = replace(self.inputs[at], executable=True)
        return f"./{normpath(path) if listed else self.stage(path, executable=True)}"

    def split(self, text: str) -> list[str]:
        words = shlex.shlex(text, posix=True)
        words.whitespace_split, words.commenters, words.escape = True, "", ""
        if len(text) > MAX_WORDS_LENGTH:
            raise InvalidError(f"this holds at most {MAX_WORDS_LENGTH:,} characters; pass more in a file")
        try:
            return [self.fill(word) for word in words]
        except ValueError:
            raise InvalidError(
                "a quote is never closed; close it, or put it inside quotes of the other kind"
            ) from None

    def transfers(self, text: str) -> Iterator[tuple[str, str | None]]:
        for entry in _LIST_ENTRY.findall(text):
            words = self.split(entry)
            if len(words) > 2 or "" in words:
                raise InvalidError(
                    "write each entry as SOURCE or SOURCE DESTINATION, with commas between entries"
                )
            if words:
                yield words[0], words[1] if len(words) > 1 else None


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
    for entry in filter(str.strip, _LIST_ENTRY.findall(text)):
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
