"""Define and apply the job options of `broker submit`, which DRMAA's native specification takes too."""

import argparse
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from broker.formats import option_values as values
from broker.formats.site_values import with_accounts, with_qos, with_queues
from broker.formats.sweeps import with_sweep
from broker.model.environments import Environment
from broker.model.errors import InvalidError
from broker.model.inventory import canonical_arch
from broker.model.notify_urls import with_urls_masked
from broker.model.resources import Resources
from broker.model.spec import Credential, Dependency, Input, JobSpec, Notice, Output, Stream, Workplace

LAUNCHERS = frozenset(
    {"srun", "mpirun", "mpiexec", "mpiexec.hydra", "orterun", "prterun", "aprun", "jsrun", "ibrun", "blaunch"}
)

Given = Mapping[str, Any]  # This maps the `Option.key` of each given option to its parsed value.
_Part = TypeVar("_Part", bound=Struct)
_FIGURES = ("nodes", "tasks", "tasks_per_node", "cpus_per_task")


class OptionContext(Struct, frozen=True, kw_only=True):
    """Options need this much of the clock, the environment and the files where they were typed."""

    now: float
    environ: Mapping[str, str]
    exists: Callable[[str], bool]
    read: Callable[[str], bytes]


class Option(Struct, frozen=True):
    flag: str
    metavar: str | None  # An option that takes no value has None.
    help: str
    parse: Callable[[str], object] = values.word
    field: str | None = None  # An option that does nothing but set one field of the spec names it here.
    repeats: bool = False

    @property
    def key(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")


def _stream(path: str) -> Stream:
    return Stream(values.word(path))


def _credential(text: str) -> Credential:
    named = re.fullmatch(r"(.*):([A-Za-z_]\w*)", text, re.ASCII | re.DOTALL)
    return Credential(named[1], named[2]) if named else Credential(values.word(text))


def _axis(text: str) -> object:
    from broker.formats.grid import parse_axis

    return parse_axis(text)


def _arch(name: str) -> str:
    return canonical_arch(values.word(name))


OPTIONS = {
    "resources": (
        Option("--cpus", "N", "CPUs in all; alone, one task with N CPUs", values.count),
        Option("--nodes", "N", "machines", values.count),
        Option("--tasks", "N", "tasks (processes) in all", values.count),
        Option("--tasks-per-node", "N", "tasks on each machine", values.count),
        Option("--cpus-per-task", "N", "CPUs of each task", values.count),
        Option("--gpus", "[TYPE:]N", "GPUs on each machine, such as 1 or a100:2", values.gpus),
        Option("--mem", "SIZE", "memory on each machine, such as 4G", values.memory),
        Option("--time", "TIME", "time limit, such as 2h", values.walltime, "resources.walltime_s"),
        Option("--exclusive", None, "share no machine with other jobs", field="resources.exclusive"),
        Option("--feature", "NAME", "a feature of every machine", values.names, "resources.features", True),
        Option("--launcher", None, "start the command once for each task (usual with several tasks)"),
        Option("--no-launcher", None, "start the command only once"),
    ),
    "placement": (
        Option("--site", "NAME", "only this site, or one of these", values.names, "needs.sites", True),
        Option("--queue", "NAME", "only this queue, or one of these: long, or alpha/long", repeats=True),
        Option("--host", "NAME", "only these machines", values.names, "needs.hosts", True),
        Option("--arch", "NAME", "architecture, such as x86_64", _arch, "needs.arch"),
        Option("--software", "NAME", "software that the site sets up", values.names, "needs.software", True),
        Option("--requires", "EXPR", "a condition on the machine", field="needs.requires"),
        Option("--rank", "EXPR", "prefer the queue where this is highest", field="needs.rank"),
        Option("--paid", None, "also use sites that have a price", field="needs.paid"),
        Option("--account", "NAME", "the account to charge: proj1, or alpha/proj1 at one site", repeats=True),
        Option("--qos", "NAME", "quality of service: high, or alpha/high at one site", repeats=True),
        Option("--reservation", "NAME", "a reservation to run in", field="needs.reservation"),
        Option("--submit-arg", "WORD", "one more word for the site's submit command", repeats=True),
        Option("--race", "N", "queue at N sites; the first that is ready runs it", values.race, "needs.race"),
        Option("--portable", None, "translate a batch script, so that it can go to any scheduler"),
    ),
    "files and environment": (
        Option("--in", "PATH", "a file, directory, pattern or URL to send", repeats=True),
        Option("--in-late", "PATH", "likewise, but read when the job is sent, and not now", repeats=True),
        Option("--exclude", "PATTERN", "leave this out of the inputs, as in .gitignore", repeats=True),
        Option("--out", "PATH", "what to bring back (default: all that is new or changed)", repeats=True),
        Option(
            "--out-dir", "DIR", "put results and logs here; takes {id}, {index}, {column}", field="out_dir"
        ),
        Option("--stdin", "PATH", "read input from this file", _stream, "stdin"),
        Option("--stdout", "PATH", "where output goes (default: broker-ID.out)", _stream, "stdout"),
        Option("--stderr", "PATH", "where errors go (default: broker-ID.err)", _stream, "stderr"),
        Option("--join", None, "send errors where output goes", field="join_streams"),
        Option("--in-place", None, "run in this directory, at a site that shares it; copy nothing"),
        Option("--site-dir", "PATH", "run in a directory that exists at the site"),
        Option("--env", "NAME[=VALUE]", "set a variable, or pass on yours", values.variable, repeats=True),
        Option(
            "--credential", "PATH[:VARIABLE]", "a proxy or token to keep fresh", _credential, repeats=True
        ),
    ),
    "software": (
        Option("--python", "FILE", "packages from requirements.txt, pyproject.toml, uv.lock or a script"),
        Option("--conda", "FILE", "packages from environment.yml or an explicit lock file"),
        Option("--container", "IMAGE", "run in a .sif file, an image archive or docker://NAME"),
    ),
    "many jobs": (
        Option("--array", "RANGE[%N]", "a job for each {index} of 1-200, 1,5,9 or 0-99:10", values.array),
        Option("--each", "TABLE[%N]", "a job for each row of a CSV, TSV or .xlsx file, with its {column}s"),
        Option(
            "--grid",
            "NAME=VALUES",
            "a job for each {NAME} of 0.1,0.01 or 1-5; axes multiply",
            _axis,
            repeats=True,
        ),
        Option("--pack", None, "run short jobs side by side, inside a few allocations", field="needs.pack"),
        Option("--after", "ID", "wait until this job is done", values.names, repeats=True),
        Option("--after-any", "ID", "wait until this job has ended in any way", values.names, repeats=True),
        Option("--after-each", "ID", "wait for the same index of this array", values.names, repeats=True),
    ),
    "reading the table of --each": (
        Option("--encoding", "NAME", "its encoding, such as cp1252 or utf-16 (default: UTF-8)"),
        Option("--sheet", "NAME", "the sheet of a workbook"),
        Option("--header", "ROW", "the row that names the columns", values.count),
        Option("--rows", "RANGE", "the rows that are jobs, such as 2-40,45, or `visible`", values.rows),
        Option("--cells", "FORM", "decimal-comma, decimal-point or as-written", values.cell_form),
    ),
    "long jobs": (
        Option("--signal", "NAME[@TIME]", "a signal before the time limit (USR1@60s)", values.alert, "alert"),
        Option("--checkpoint", "FILES", "what one start hands to the next", values.names, "checkpoint", True),
        Option("--continue-until", "FILE", "start it again until this exists", field="continue_until"),
    ),
    "handling": (
        Option("--name", "NAME", "the job's name (default: the program's)", field="name"),
        Option(
            "--label", "KEY=VALUE", "a label to find the job by; takes {column}", values.label, repeats=True
        ),
        Option("--project", "NAME", "whose share and usage the job counts for", field="needs.project"),
        Option("--hold", None, "wait for `broker release`", field="hold"),
        Option("--begin", "WHEN", "start no sooner than +2h, 18:00 or 2030-01-31T18:00"),
        Option("--deadline", "WHEN", "end the job if it has not finished by then"),
        Option("--priority", "N", "higher goes first among your jobs", values.integer, "priority"),
        Option("--retries", "N", "run again after a failure, up to N times", values.retries, "retries"),
        Option("--grow", None, "double the memory or time for a retry after that limit", field="grow"),
        Option(
            "--notify", "URL", "tell this Apprise URL of the end; @FILE reads URLs from a file", repeats=True
        ),
        Option("--mail", "ADDRESS", "whom the completion hook tells", values.names, repeats=True),
    ),
}
_ALL = [option for group in OPTIONS.values() for option in group]
_CONFLICTS = [
    ("array", "each"),
    ("in_place", "site_dir"),
    ("launcher", "no_launcher"),
    ("join", "stderr"),
    ("python", "conda"),
    ("python", "container"),
    ("conda", "container"),
]
_MAY_START_WITH_A_DASH = ("--submit-arg", "--rank")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidError(f"{with_urls_masked(message)}; `broker submit --help` lists the options")


def add_options(parser: argparse.ArgumentParser) -> None:
    for title, options in OPTIONS.items():
        group = parser.add_argument_group(title)
        for option in options:
            if option.metavar:
                group.add_argument(option.flag, action="append", metavar=option.metavar, help=option.help)
            else:
                group.add_argument(option.flag, action="store_true", help=option.help)


def attach_values(words: Iterable[str]) -> list[str]:
    """Turn `--submit-arg --nice` into `--submit-arg=--nice`, as argparse wants it."""
    attached: list[str] = []
    for word in words:
        if attached and attached[-1] in _MAY_START_WITH_A_DASH:
            attached[-1] += f"={word}"
        else:
            attached.append(word)
    return attached


def given_in(parsed: argparse.Namespace) -> Given:
    """Pick out and parse the job options, from the result of a parser that `add_options` was applied to."""
    given = {option.key: _value(option, typed) for option in _ALL if (typed := getattr(parsed, option.key))}
    for one, other in _CONFLICTS:
        if one in given and other in given:
            raise InvalidError(f"--{one} and --{other} contradict each other; keep one".replace("_", "-"))
    return given


def parse_options(words: Iterable[str]) -> Given:
    parser = _Parser(prog="broker submit", add_help=False, allow_abbrev=False)
    add_options(parser)
    return given_in(parser.parse_args(attach_values(words)))


def apply_options(
    spec: JobSpec, given: Given, context: OptionContext, *, batch_script: bool = False
) -> JobSpec:
    """Options replace what `spec` says; files, variables, dependencies and submit arguments add to it."""
    for option in _ALL:
        if option.field and option.key in given:
            spec = _with_field(spec, option.field, given[option.key])
    spec = _with_site_values(_with_resources(spec, given, batch_script), given)
    for step in (_with_files, _with_environment, _with_handling):
        spec = step(spec, given, context)
    spec = with_sweep(_with_labels(spec, given), given, context.exists, context.read)
    if spec.needs.modules:
        from broker.formats.module_loads import sets_up_modules

        if sets_up_modules(spec):
            spec = _with_field(spec, "needs.modules", ())
    return spec


def _value(option: Option, typed: Any) -> object:
    if not option.metavar:
        return True
    try:
        # argparse of Python 3.11 turns the value `--` into an empty list.
        parsed = [option.parse("--" if text == [] else text) for text in typed]
    except InvalidError as error:
        raise InvalidError(f"{option.flag}: {error}") from None
    if not option.repeats:
        if any(each != parsed[0] for each in parsed):
            raise InvalidError(f"{option.flag} is given several times, but takes one value; keep one")
        return parsed[0]
    return tuple(each for value in parsed for each in (value if isinstance(value, list) else [value]))


def _with_field(part: _Part, field: str, value: object) -> _Part:
    name, _, inner = field.partition(".")
    return replace(part, **{name: _with_field(getattr(part, name), inner, value) if inner else value})


def _with_resources(spec: JobSpec, given: Given, batch_script: bool) -> JobSpec:
    figures = {name: given[name] for name in _FIGURES if name in given}
    resources = _lay_out(spec.resources, figures, given.get("cpus"))
    if "mem" in given:
        resources = replace(resources, memory_per_node=given["mem"], memory_total=None)
    if "gpus" in given:
        resources = replace(resources, gpu_type=given["gpus"][0], gpus_per_node=given["gpus"][1])
    launch = spec.launch
    if "launcher" in given or "no_launcher" in given:
        launch = "launcher" in given
    elif spec.command and not batch_script and spec.resources.task_count == 1 < resources.task_count:
        launch = spec.command[0].rpartition("/")[2] not in LAUNCHERS
    return replace(spec, resources=resources, launch=launch)


def _with_site_values(spec: JobSpec, given: Given) -> JobSpec:
    needs = spec.needs
    for key, apply in (("queue", with_queues), ("account", with_accounts), ("qos", with_qos)):
        if key in given:
            needs = apply(needs, given[key])
    return replace(spec, needs=needs)


def _with_files(spec: JobSpec, given: Given, context: OptionContext) -> JobSpec:
    def is_pattern(path: str) -> bool:
        return bool(re.search(r"[*?[]", path)) and "://" not in path and not context.exists(path)

    inputs = tuple(
        Input(path, is_pattern=is_pattern(path), late=key == "in_late")
        for key in ("in", "in_late")
        for path in given.get(key, ())
    )
    spec = replace(spec, inputs=spec.inputs + inputs, exclude=spec.exclude + given.get("exclude", ()))
    named = [re.split(r"=(?=[A-Za-z][\w+.-]*://)", text, maxsplit=1) for text in given.get("out", ())]
    if outputs := tuple(Output(name, "".join(url) or None, is_pattern(name)) for name, *url in named):
        spec = replace(spec, outputs=(spec.outputs or ()) + outputs)
    if "stderr" in given:
        spec = replace(spec, join_streams=False)
    if "join" in given:
        spec = replace(spec, stderr=None)
    if "in_place" in given and spec.workplace is not Workplace.IN_PLACE:
        spec = replace(spec, workplace=Workplace.IN_PLACE, workdir=None)
    if "site_dir" in given:
        spec = replace(spec, workplace=Workplace.SITE_DIR, workdir=given["site_dir"])
    return spec


def _with_environment(spec: JobSpec, given: Given, context: OptionContext) -> JobSpec:
    env = dict(spec.env)
    for name, value in given.get("env", ()):
        if value is None and name not in context.environ:
            raise InvalidError(f"--env: {name} is not set here; export it, or write {name}=VALUE")
        env[name] = context.environ[name] if value is None else value
    for kind in ("python", "conda", "container"):
        if kind in given:
            spec = replace(spec, environment=Environment(kind, given[kind]))
    return replace(spec, env=env, credentials=spec.credentials + given.get("credential", ()))


def _with_labels(spec: JobSpec, given: Given) -> JobSpec:
    labels: dict[str, str] = {}
    for key, value in given.get("label", ()):
        if labels.setdefault(key, value) != value:
            raise InvalidError(f"--label: {key} is given several values, but holds one; keep one")
    if len(labels) > values.MAX_LABELS:
        raise InvalidError(f"--label: a job takes at most {values.MAX_LABELS} labels; give fewer")
    return replace(spec, labels=spec.labels | labels) if labels else spec


def _urls_in(typed: str, context: OptionContext) -> list[str]:
    """`@FILE` keeps URLs out of the shell's history and the list of processes."""
    if not typed.startswith("@"):
        return [typed.strip()]
    if "://" in typed:
        raise InvalidError("--notify: @ goes before the name of a file; leave it out before a URL")
    lines = context.read(typed[1:]).decode("utf-8-sig", "surrogateescape").splitlines()
    if urls := [url for line in lines if (url := line.strip()) and not url.startswith("#")]:
        return urls
    raise InvalidError(f"--notify: {typed[1:]} has no URL; write one on each line")


def _with_handling(spec: JobSpec, given: Given, context: OptionContext) -> JobSpec:
    after = (
        *spec.after,
        *(Dependency(job) for job in given.get("after", ())),
        *(Dependency(job, any_end=True) for job in given.get("after_any", ())),
        *(Dependency(job, by_index=True) for job in given.get("after_each", ())),
    )
    needs = replace(spec.needs, submit_args=spec.needs.submit_args + given.get("submit_arg", ()))
    spec = replace(spec, after=after, needs=needs)
    for key in given.keys() & {"begin", "deadline"}:
        try:
            spec = replace(spec, **{key: values.moment(given[key], context.now)})
        except InvalidError as error:
            raise InvalidError(f"--{key}: {error}") from None
    if "mail" in given:
        spec = replace(spec, notice=replace(spec.notice or Notice(), addresses=given["mail"]))
    if urls := [url for typed in given.get("notify", ()) for url in _urls_in(typed, context)]:
        spec = replace(spec, notify=tuple(dict.fromkeys((*spec.notify, *urls))))
    return spec


def _lay_out(resources: Resources, figures: Mapping[str, int], cpus: int | None) -> Resources:
    """`cpus` replaces the file's whole layout. The other figures replace only what they contradict."""
    if cpus:
        return _divide_cpus(
            replace(resources, **{name: figures.get(name) for name in _FIGURES}), figures, cpus
        )
    merged = replace(resources, **figures)
    if figures.keys() & {"nodes", "tasks_per_node"} and "tasks" not in figures:
        is_implied = merged.nodes and merged.tasks_per_node
        return replace(merged, tasks=None) if is_implied or not _tasks_fit(merged) else merged
    for name in ("nodes", "tasks_per_node"):
        if "tasks" in figures and name not in figures and not _tasks_fit(merged):
            merged = replace(merged, **{name: None})
    return merged


def _tasks_fit(resources: Resources) -> bool:
    nodes, tasks = resources.nodes, resources.task_count
    return not nodes or nodes <= tasks <= nodes * (resources.tasks_per_node or tasks)


def _divide_cpus(resources: Resources, figures: Mapping[str, int], cpus: int) -> Resources:
    if not resources.cpus_per_task:
        resources = replace(resources, cpus_per_task=max(cpus // resources.task_count, 1))
    elif not resources.tasks and not (resources.nodes and resources.tasks_per_node):
        resources = replace(resources, tasks=max(cpus // resources.cpus_per_task, 1))
    if resources.total_cpus != cpus or not _tasks_fit(resources):
        others = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in figures.items())
        raise InvalidError(
            f"--cpus {cpus} is the total over the job, and does not agree with {others}; "
            "make it the number of tasks times the CPUs of each, or leave it out"
        )
    return resources
