"""These rules translate the options of LSF's `bsub`."""

import re
from collections.abc import Iterator

from broker.formats.draft import Outcome, ignore, ignored, refuse
from broker.formats.option_values import count, next_moment
from broker.formats.scripts import actions as do
from broker.formats.scripts import mappings
from broker.formats.scripts.dialect import Dialect, Job, NativeOnlyError, Option, Request, Rule
from broker.model.errors import InvalidError
from broker.model.placeholders import ARRAY_ID, INDEX
from broker.model.spec import Fact, Limit, Notice
from broker.model.units import MIB

_SECTION = re.compile(r"\b(select|rusage|span|order|same|affinity|cu)\s*\[([^\[\]]*)\]")
_COMPARISON = re.compile(r"(\w+)(==?|>=?)([\w.-]+)")
_USUAL_MEGABYTES = range(100, 1_000_000)


def _itemise(options: list[Option]) -> Iterator[Option]:
    """Split `-R "span[hosts=1] rusage[mem=4G]"` into the options `-R span` and `-R rusage`."""
    for option in options:
        if option.name == "-R" and not _SECTION.sub("", option.value).strip():
            for each in _SECTION.finditer(option.value):
                yield Option(option.line, f"-R {each[1]}", each[2].replace(" ", ""), ("-R", each[0]))
        else:
            yield option


def _name(job: Job, text: str) -> None:
    match = re.fullmatch(r"([^\[\]]*)(?:\[([^\[\]]*)\](%\d+)?)?", text)
    if not match:
        raise InvalidError(f"{text!r} is not a name; write NAME or NAME[1-100]%10")
    job.set(name=match[1] or job.spec.name)
    if match[2] is not None:
        do.array(job, match[2] + (match[3] or ""))


def _minutes(text: str) -> int:
    return do.seconds(text.partition("/")[0], (3600, 60))


def _slots(job: Job, text: str) -> None:
    slots = do.least_of_range(job, text, ",")
    if job.given.get("-R span") == "hosts=1":
        job.set_resources(cpus_per_task=slots)
    else:
        job.set_resources(tasks=slots)


def _span(job: Job, text: str) -> None:
    if match := re.fullmatch(r"ptile=(\d+)", text):
        job.set_resources(tasks_per_node=min(count(match[1]), job.spec.resources.task_count))
    elif text != "hosts=1":
        raise NativeOnlyError


def _memory(job: Job, text: str, wanted: Request) -> None:
    """Each site sets the unit of a bare number, and whether memory is for a slot or a host."""
    amount, _, scope = text.partition("/")
    size, bare = do.size(amount, MIB), not amount[-1].isalpha()
    slots = job.spec.resources.total_cpus or 1
    unsure_scope = slots > 1 and scope not in ("task", "job", "host")
    if bare and size // MIB not in _USUAL_MEGABYTES and job.options.portable:
        option = "--mem-per-cpu" if scope == "task" else "--mem"
        unit = "G" if size // MIB < _USUAL_MEGABYTES.start else "K"
        problem = f"the unit of {amount} depends on the site; write it, as in {amount}GB or {amount}KB"
        exact = mappings.for_this_value(wanted, f"{option} {amount}{unit}")
        mappings.require(job, exact._replace(problem=problem))
        return
    if not job.options.portable and (unsure_scope or (bare and size // MIB not in _USUAL_MEGABYTES)):
        raise NativeOnlyError
    if bare:
        job.report.warn(f"{amount} is read as megabytes; write {amount}MB to be sure")
    if unsure_scope:
        job.report.warn(
            f"{amount} is read as the memory of each host; write {amount}/task if it is for each slot"
        )
    if scope in ("task", "job"):
        do.total_memory(job, size, slots if scope == "task" else 1)
    else:
        job.set_resources(memory_per_node=max(size, job.spec.resources.memory_per_node or 0))


def _term(section: str, text: str) -> tuple[str, Request]:
    """Return the resource that `model==X` or `avx` names, and the request for it."""
    exact = f"-R {section}[{text}]"
    if match := _COMPARISON.fullmatch(text) or re.fullmatch(r"(\w+)(=)(.+)", text):
        return match[1], Request((exact, f"-R {section}[{match[1]}]"), match[3])
    return text, Request((exact,), "")


def _usage(job: Job, text: str) -> None:
    terms = [_term("rusage", each) for each in re.split("[,:]", text)]
    is_known = all(name in ("mem", "ngpus_physical", "ngpus_excl_p") for name, _ in terms)
    if "||" in text or not (is_known or job.options.portable):
        raise NativeOnlyError
    for name, wanted in terms:
        if mappings.use(job, wanted):
            continue
        if name == "mem":
            _memory(job, wanted.value, wanted)
        elif name in ("ngpus_physical", "ngpus_excl_p"):
            job.set_resources(gpus_per_node=count(wanted.value))
        else:
            mappings.require(job, mappings.guessed(wanted, name))


def _requirement(job: Job, text: str) -> None:
    """A requirement without a section's name is a selection."""
    if re.search(r"[\[{]", text):
        raise NativeOnlyError
    _select(job, text.replace(" ", ""))


def _select(job: Job, text: str) -> None:
    """`mem>4000` only repeats a reservation of memory, where there is one."""
    reserves = "mem=" in job.given.get("-R rusage", "")
    if not job.options.portable or (reserves and re.fullmatch(r"mem>=?\w+", text)):
        raise NativeOnlyError(hint=True)
    for term in [text] if re.search(r"\|\||\(", text) else text.split("&&"):
        name, wanted = _term("select", term)
        if not mappings.use(job, wanted) and not _select_builtin(job, term, wanted, reserves):
            if re.fullmatch(r"[A-Za-z]\w*(\|\|[A-Za-z]\w*)+", term):
                wanted = wanted._replace(instead=f"--requires '{term}'")
            mappings.require(job, mappings.guessed(wanted, name))


def _select_builtin(job: Job, term: str, wanted: Request, reserves_memory: bool) -> bool:
    """Translate a term about one of LSF's own resources, and return False for any other."""
    if not job.must_translate:
        return False
    if re.fullmatch(r"mem>=?[\w.]+", term):
        if not reserves_memory:
            _memory(job, f"{wanted.value}/host", wanted)
    elif match := re.fullmatch(r"""hname(!=|==?)['"]?([\w.-]+)['"]?""", term):
        (do.avoid_hosts if match[1] == "!=" else do.hosts)(job, [match[2]])
    elif match := re.fullmatch(r"(?:n(cpus|gpus))(>=?\d{1,9})", term):
        job.conditions.append(match[1] + match[2])
    else:
        return term in ("type==any", "type=any")
    return True


def _gpus(job: Job, text: str) -> None:
    settings = {
        key: value for key, _, value in (each.partition("=") for each in text.split(":") if each != "-")
    }
    number = settings.pop("num", "1").removesuffix("/host")
    if number.endswith("/task"):
        raise NativeOnlyError(instead=f"--gpus {number.removesuffix('/task')}")
    job.set_resources(gpus_per_node=count(number), gpu_type=settings.pop("gmodel", None))
    hints = settings.keys() & {"mode", "j_exclusive", "mps", "aff"}
    for name in sorted(settings.keys() - hints):
        mappings.require(job, mappings.request(f"-gpu {name.lower()}", settings[name]))
    if hints:
        raise NativeOnlyError(hint=True)


def _stream(field: str, append: bool = False) -> Rule:
    def action(job: Job, pattern: str) -> None:
        known = {"J": ARRAY_ID, "I": INDEX if job.spec.array else "0"}
        do.stream(job, field, do.fill_pattern(job, pattern, r"%([JI])", known, {}), append)
        if field == "stdout" and not {"-e", "-eo"} & job.given.keys():
            do.join_streams(job, True)

    return Rule(action, late=True)


def _depend(job: Job, text: str) -> None:
    for condition in text.replace(" ", "").split("&&"):
        match = re.fullmatch(r"(done|ended)\(([^()]*?)(\[\*\])?\)|(\d+)", condition)
        if not match:
            raise InvalidError(f"{condition!r} cannot be waited for; use done(ID) or ended(ID), joined by &&")
        do.wait_for(job, [match[4] or match[2]], any_end=match[1] == "ended", by_index=bool(match[3]))


def _moment(job: Job, text: str) -> float:
    match = re.fullmatch(r"(?:(?:(?:(\d{4}):)?(\d\d?):)?(\d\d?):)?(\d\d?):(\d\d?)", text, re.ASCII)
    if not match:
        raise InvalidError(f"{text!r} is not a moment; write [[[year:]month:]day:]hour:minute")
    return next_moment(job.options, *match.groups(), None)


def _mail(job: Job, value: str) -> None:
    at_end = "-N" in job.given
    do.notify(job, on_start="-B" in job.given, on_done=at_end, on_failure=at_end or "-Ne" in job.given)


def _mail_to(job: Job, addresses: str) -> Outcome | None:
    if not job.spec.notice and not {"-o", "-oo"} & job.given.keys():  # LSF then mails its report.
        job.set(notice=Notice())
    return do.mail_to(job, addresses)


def _environment(job: Job, text: str) -> Outcome | None:
    first, _, rest = text.partition(",")
    if first.strip() == "none":
        return ignored("that is the default")
    do.variables(job, rest if first.strip() == "all" else text)
    outcome = do.whole_environment(job, "") if first.strip() == "all" else None
    return None if rest else outcome


def _warning(job: Job, signal: str) -> Outcome:
    return do.alert(job, signal, _minutes(job.given.get("-wt", "1")))


def _warning_time(job: Job, text: str) -> None:
    if not job.spec.alert:  # The signal is the queue's default, or one that broker does not send.
        raise NativeOnlyError


def _nodes(job: Job, text: str) -> None:
    job.set_resources(nodes=count(text), exclusive=True)
    if not job.options.portable:
        raise NativeOnlyError


_RULES = {
    "-J": Rule(_name),
    "-n": Rule(_slots),
    "-nnodes": Rule(_nodes),
    "-W": do.resource("walltime_s", _minutes),
    "-c": do.limit(Limit.CPU_TIME, _minutes),
    "-M": Rule(lambda job, value: _memory(job, value, mappings.request("-M", value)), late=True),
    "-R rusage": Rule(_usage, late=True),
    "-R span": Rule(_span, late=True),
    "-R select": Rule(_select),
    "-R": Rule(_requirement),
    "-R order": Rule(do.hint),
    "-gpu": Rule(_gpus),
    "-x": Rule(lambda job, value: job.set_resources(exclusive=True), 0),
    "-q": Rule(lambda job, value: do.queues(job, value.split())),
    "-m": Rule(do.native),  # The value may name groups of hosts.
    "-P": do.need("account"),
    "-U": do.need("reservation"),
    "-cwd": Rule(do.directory),
    "-i": _stream("stdin"),
    "-o": _stream("stdout", append=True),
    "-oo": _stream("stdout"),
    "-e": _stream("stderr", append=True),
    "-eo": _stream("stderr"),
    "-env": Rule(_environment),
    "-w": Rule(_depend),
    "-H": do.HOLD,
    "-b": Rule(lambda job, value: job.set(begin=_moment(job, value))),
    "-t": Rule(lambda job, value: job.set(deadline=_moment(job, value))),
    "-sp": do.PRIORITY,
    "-r": Rule(lambda job, value: do.rerun(job, "yes"), 0),
    "-rn": Rule(lambda job, value: do.rerun(job, "no"), 0),
    "-wa": Rule(_warning, late=True),
    "-wt": Rule(_warning_time, late=True),
    "-u": Rule(_mail_to, late=True),
    "-Jd": do.label("description"),
    **do.rules("-B -N -Ne", _mail, 0),
    **do.rules("-K", do.client_only, 0),
    **do.rules("-ti", ignore("a job whose parent fails never starts"), 0),
    **do.rules("-I -Ip -Is -IS -XF", do.interactive, 0),
    **do.rules("-clusters", do.other_cluster),
    **do.rules("-f -outdir", refuse("the job runs in a directory of its own; use --in and --out")),
    **do.rules("-Q", refuse("the scheduler must not requeue the job; use --retries")),
    **do.rules("-G -g -We -L -Lp -sla", do.hint),
    **do.rules("-a -app -alloc_flags -E -Ep -ext -k -s -C -D -F -S -T -v -p", do.native),
}

LSF = Dialect(
    name="lsf",
    title="LSF",
    prefix="#BSUB",
    rules=_RULES,
    itemise=_itemise,
    schedulers=lambda job: ("lsf",),
    variables=r"LSB_\w+",
    commands=("blaunch", "jsrun"),
    index_variables=("LSB_JOBINDEX",),
    aliases={"LS_SUBCWD": Fact.WORKDIR, "LSB_JOBNAME": Fact.NAME},
    fallback_aliases={
        "LSB_JOBID": Fact.ARRAY_ID,
        "LSB_QUEUE": Fact.QUEUE,
        "LSB_DJOB_NUMPROC": Fact.CPUS,
        "LSB_MAX_NUM_PROCESSORS": Fact.CPUS,
        "LSB_DJOB_HOSTFILE": Fact.NODEFILE,
    },
    launcher_reads_index=True,  # blaunch finds its allocation by the index.
)
