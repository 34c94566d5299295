"""These actions and rules are shared by the options of several schedulers."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from posixpath import join, normpath

from msgspec import ValidationError, convert
from msgspec.structs import replace

from broker.formats import option_values
from broker.formats.draft import MAX_SECONDS, Outcome, ignore, ignored, one_of, refuse, within, yes_or_no
from broker.formats.option_values import count, integer, next_moment, variable
from broker.formats.reading import MAX_BYTES, Fate
from broker.formats.scripts import mappings
from broker.formats.scripts.dialect import Action, Job, NativeOnlyError, Option, Rule
from broker.model.errors import InvalidError
from broker.model.placeholders import JOB_ID
from broker.model.resources import Aspect
from broker.model.spec import Alert, Array, Dependency, Limit, Notice, Stream, Workplace

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,9})?)([kmgtp]?)(i?b|w)?", re.ASCII | re.IGNORECASE)
_LIST_ITEM = re.compile(r"""(?:'[^']*'|"[^"]*"|[^,])+""")
_SIGNALS = {
    "1": "HUP",
    "2": "INT",
    "3": "QUIT",
    "10": "USR1",
    "12": "USR2",
    "15": "TERM",
    "24": "XCPU",
}


def size(text: str, bare_unit: int = 1) -> int:
    match = _SIZE.fullmatch(text)
    if not match:
        raise InvalidError(f"{text!r} is not a size; write one such as 512M or 4G")
    unit = 1024 ** " kmgtp".index(match[2].lower() or " ") if match[2] or match[3] else bare_unit
    word = 8 if match[3] in ("w", "W") else 1
    return within(math.ceil(float(match[1]) * unit * word), MAX_BYTES, "size")


def seconds(text: str, units: tuple[int, ...] = (86400, 3600, 60, 1)) -> int:
    """Read a time of colon-separated fields, aligned with `units` from the right."""
    fields = text.split(":")
    if len(fields) > len(units) or not re.fullmatch(r"\d{0,10}(:\d{0,10})*(\.\d+)?", text, re.ASCII):
        raise InvalidError(
            f"{text!r} is not a time; write one such as 02:30{':00' if units[-1] == 1 else ''}"
        )
    total = sum(float(field or 0) * unit for field, unit in zip(fields[::-1], units[::-1], strict=False))
    return within(total, MAX_SECONDS, "time limit")


def least_of_range(job: Job, text: str, separator: str = "-", *, is_kept: bool = False) -> int:
    """`is_kept` means that the job's own scheduler is given the whole range."""
    least, ranged, most = text.partition(separator)
    smallest = count(least or "1")
    if (
        ranged
        and (not most or integer(most, least=smallest) > smallest)
        and (job.options.portable or not is_kept)
    ):
        job.report.warn(f"the job gets the least of the range {text}, which is {smallest}")
    return smallest


def resource(field: str, parse: Callable[[str], int] = count) -> Rule:
    return Rule(lambda job, value: job.set_resources(**{field: parse(value)}))


def need(field: str) -> Rule:
    return Rule(lambda job, value: job.set_needs(**{field: value}))


def limit(which: Limit, parse: Callable[[str], int] = size) -> Rule:
    return Rule(lambda job, value: job.set(limits=job.spec.limits | {which: parse(value)}))


def label(key: str) -> Rule:
    def keep(job: Job, value: str) -> Outcome:
        job.set(labels=job.spec.labels | {key: value})
        return Outcome(Fate.USED, "kept as a label")

    return Rule(keep)


def rules(names: str, action: Action, arity: int = 1) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), Rule(action, arity))


def aspects(**names: str) -> dict[str, Aspect]:
    """Map each option to its aspect, given a comma-separated list of options for each aspect."""
    return {name.strip(): Aspect(aspect) for aspect, text in names.items() for name in text.split(",")}


def native(job: Job, value: str) -> None:
    raise NativeOnlyError


def hint(job: Job, value: str) -> None:
    raise NativeOnlyError(hint=True)


def other_cluster(job: Job, value: str) -> None:
    if job.must_translate:
        raise NativeOnlyError(instead="--site {value}")
    raise InvalidError("the site decides the cluster; remove the option and use --site")


client_only = ignore("it only affects the submitting command")
interactive = refuse("a queued job has no terminal; remove the option")
only_verifies = refuse("this would only verify the job; remove the option and use `broker check`")

NAME = Rule(lambda job, value: job.set(name=value))
HOLD = Rule(lambda job, value: job.set(hold=True), 0)
PRIORITY = Rule(lambda job, value: job.set(priority=integer(value)))
SHELL = Rule(lambda job, value: None)  # The shell is read from `Job.given` when the command is made.


def array(job: Job, text: str) -> None:
    if job.spec.array:
        raise InvalidError("the job is an array already; give its indices once")
    job.set(array=replace(option_values.array(text), index_name=None))


def step_of(array: Array, typed: str) -> str:
    """Return the distance between the first two indices, or else the step that was typed."""
    first, *second = islice(array.indices, 2)
    return str(second[0] - first) if second else typed.partition("%")[0].partition(":")[2] or "1"


def throttle(job: Job, text: str) -> Outcome | None:
    most = integer(text, least=0)
    if not job.spec.array:
        job.report.warn(f"the script declares no array to throttle; submit it with --array FIRST-LAST%{most}")
        return ignored("there is no array")
    job.set(array=replace(job.spec.array, throttle=most or None))
    return None


def rerun(job: Job, answer: str) -> Outcome:
    job.set(retries=int(yes_or_no(answer)))
    return Outcome(Fate.USED, "one retry" if job.spec.retries else "no retry")


def alert(job: Job, signal: str, before_s: int, to: str = "all") -> Outcome:
    """Broker sends the signal itself: the scheduler would signal the runner, and at the wrong time."""
    name = _SIGNALS.get(signal, signal.upper().removeprefix("SIG"))
    try:
        job.set(alert=convert({"signal": name, "before_s": max(before_s, 1), "to": to}, Alert))
    except ValidationError:
        raise NativeOnlyError from None
    limit_s = job.spec.resources.walltime_s
    if limit_s and limit_s <= max(before_s, 1):
        job.set(alert=None)
        job.report.warn("no signal is sent, since it would come before the job starts; allow more time")
        return ignored("the time limit is too short for it")
    return Outcome(Fate.USED, f"{name}, {before_s} s before the time limit")


def queues(job: Job, names: list[str]) -> Outcome | None:
    table = job.options.mappings.get("queues", {}) if job.options.portable else {}
    job.mapped_queues = (job.report.line, names) if table.keys() & names else None
    if job.mapped_queues:
        return mappings.outcome_of(" or ".join(filter(None, (table.get(name, name) for name in names))))
    if len(names) == 1 and re.fullmatch(r"[^*?\[/]+", names[0]):
        job.set_needs(queue=names[0], queues=())
    else:
        job.conditions.append(one_of("queue", names))
    if job.options.portable:
        job.report.warn(
            f"only sites with the queue {' or '.join(names)} match; to go elsewhere, add "
            f'[portable.queues."{names[0]}"] to broker.toml, with as = "--queue SITE/QUEUE" or ignore = true'
        )
    return None


def prefer_native(job: Job) -> None:
    """The translation that follows is less exact than the scheduler's own reading, so it needs --portable."""
    if not job.must_translate:
        raise NativeOnlyError


def avoid_hosts(job: Job, names: list[str]) -> None:
    prefer_native(job)
    if not all(re.fullmatch(r"[\w.*-]+", name) for name in names):
        raise NativeOnlyError
    job.conditions.append(f"!({one_of('machine', names)})")


def hosts(job: Job, names: list[str]) -> None:
    if not all(re.fullmatch(r"[\w.-]+", name) for name in names):
        raise NativeOnlyError
    job.set_needs(hosts=tuple(names))


def total_memory(job: Job, each: int, times: int) -> None:
    """If a script gives several figures for memory, the largest holds."""
    job.set_resources(
        memory_total=max(within(each * times, MAX_BYTES, "size"), job.spec.resources.memory_total or 0)
    )


def directory(job: Job, path: str) -> None:
    path = re.sub(r"^\$(HOME|\{HOME\})(?=/|$)", "~", path)
    path = re.sub(r"^\$\{?(PWD|PBS_O_WORKDIR|SGE_O_WORKDIR|LS_SUBCWD)\}?(?=/|$)", ".", path)
    in_place = job.spec.workplace is Workplace.IN_PLACE
    if path.partition("/")[0] == "~":
        job.set(workplace=Workplace.SITE_DIR, workdir=normpath(f".{path[1:]}"))
    elif re.search(r"\$|%[A-Za-z]|^~", path):
        raise InvalidError(
            "variables cannot be filled in here; write the directory out, or cd to it in the script"
        )
    elif path.startswith("/"):
        job.set(workplace=Workplace.IN_PLACE if in_place else Workplace.SITE_DIR, workdir=path)
    elif in_place and job.spec.directory:
        job.set(workdir=normpath(join(job.spec.directory, path)))
    elif normpath(path).partition("/")[0] == "..":
        raise InvalidError("the directory lies outside the job's own; give its absolute path at the site")
    else:
        workdir = None if normpath(path) == "." else normpath(path)
        job.set(workplace=Workplace.IN_PLACE if in_place else Workplace.STAGED, workdir=workdir)


def stream(job: Job, field: str, path: str, append: bool = False) -> None:
    """A relative path of a staged job is at the gateway. Any other is where the scheduler would put it."""
    if field != "stdin" and (path.endswith("/") or path.rpartition("/")[2] in (".", "..", "~")):
        path = join(path, f"{job.spec.title}.{field[3]}{JOB_ID}").removeprefix("./")
    at_site = path.startswith(("/", "~/")) or job.spec.workplace is not Workplace.STAGED
    if not at_site and job.spec.workdir:
        path = join(job.spec.workdir, path)
    job.set(**{field: Stream(path, at_site, append and field != "stdin")})
    if job.spec.stdout and job.spec.stdout == job.spec.stderr:
        join_streams(job, True)


def join_streams(job: Job, joined: bool) -> None:
    job.set(join_streams=joined, stderr=None if joined else job.spec.stderr)


def fill_pattern(
    job: Job, path: str, pattern: str, values: Mapping[str, str], unknown: Mapping[str, str]
) -> str:
    """Replace each match by the value of its last group. `unknown` has stand-in words for a file's name."""

    def fill(match: re.Match[str]) -> str:
        key = match[match.lastindex or 0]
        if key in values:
            return values[key]
        if key in unknown and "/" in path[match.end() :]:
            raise InvalidError(f"{match[0]} cannot be filled in within a directory's name; write it out")
        job.report.warn(
            f"{match[0]} cannot be filled in, so the file's name has {unknown.get(key, match[0])!r} there"
        )
        return unknown.get(key, match[0])

    return re.sub(pattern, fill, path)


def wait_for(job: Job, ids: Iterable[str], *, any_end: bool = False, by_index: bool = False) -> None:
    for each in ids:
        if not re.fullmatch(r"\d{1,9}(\.\d{1,10})?", each, re.ASCII):
            raise InvalidError(
                f"{each!r} is not the id of a broker job; write one such as 12, or use --after"
            )
        job.after.append(Dependency(job=each, any_end=any_end, by_index=by_index))
    job.report.warn("the ids to wait for are taken as broker's, not as the scheduler's")


def notify(job: Job, *, on_start: bool, on_done: bool, on_failure: bool) -> None:
    notice = replace(job.spec.notice or Notice(), on_start=on_start, on_done=on_done, on_failure=on_failure)
    job.set(notice=notice if on_start or on_done or on_failure else None)


def mail_letters(job: Job, letters: str) -> None:
    if set(letters) - set("abefjnps,"):
        raise InvalidError(f"{letters!r} is not a set of mail events; use the letters a, b and e, or n")
    notify(job, on_start="b" in letters, on_done="e" in letters, on_failure=bool(set(letters) & set("aef")))


def mail_to(job: Job, addresses: str) -> Outcome | None:
    if not job.spec.notice:
        return ignored("no mail is asked for")
    job.set(notice=replace(job.spec.notice, addresses=tuple(filter(None, re.split(r"[,\s]+", addresses)))))
    return None


def list_items(text: str) -> list[str]:
    return [item.strip() for item in _LIST_ITEM.findall(text) if item.strip()]


def variables(job: Job, text: str) -> None:
    for item in list_items(text):
        name, value = variable(item)
        if value is not None:
            job.env[name] = value[1:-1] if re.fullmatch(r"""(['"]).*\1""", value) else value
        elif job.environ is None:
            job.report.warn(f"{name} is not copied from your shell; submit with --env {name}")
        elif name in job.environ:
            job.env[name] = job.environ[name]


def whole_environment(job: Job, value: str) -> Outcome | None:
    if job.environ is None:
        job.report.warn("your shell's variables are not copied to the site; pass those needed with --env")
        return ignored("the job gets the site's environment")
    job.env = {
        name: text for name, text in job.environ.items() if name.isascii() and name.isidentifier()
    } | job.env
    return None


def each_request(option: Option, synonyms: Mapping[str, str]) -> Iterator[Option]:
    """Split `-l a=1,b=2` into the options `-l a` and `-l b`."""
    items: list[str] = []
    for item in list_items(option.value):
        if items and items[-1].startswith("depend=") and "=" not in item:
            items[-1] += f",{item}"
        else:
            items.append(item)
    for item in items:
        key, _, value = item.partition("=")
        name = f"{option.name} {key.strip().lower()}"
        yield Option(option.line, synonyms.get(name, name), value.strip(), (option.name, item))


def begin_at_digits(job: Job, text: str) -> None:
    match = re.fullmatch(r"(?:(?:(\d\d|\d{4})?(\d\d))?(\d\d))?(\d\d)(\d\d)(?:\.(\d\d))?", text, re.ASCII)
    if not match:
        raise InvalidError(f"{text!r} is not a time to begin; write [[[YYYY]MM]DD]hhmm[.SS]")
    job.set(begin=next_moment(job.options, *match.groups()))
