"""These rules translate the options of Grid Engine's `qsub`."""

import re
from collections.abc import Iterator

from broker.formats.draft import MAX_SECONDS, Outcome, ignored, one_of, refuse, within, yes_or_no
from broker.formats.option_values import integer
from broker.formats.reading import Fate
from broker.formats.scripts import actions as do
from broker.formats.scripts.dialect import Dialect, Job, NativeOnlyError, Option, Rule
from broker.model.errors import InvalidError
from broker.model.inventory import canonical_arch
from broker.model.placeholders import ARRAY_ID, FIRST_INDEX, INDEX, LAST_INDEX
from broker.model.spec import Fact, Limit

_SHORTCUTS = {
    "-l h": "-l hostname",
    "-l a": "-l arch",
    "-l q": "-l qname",
    "-l mf": "-l mem_free",
    "-l vf": "-l virtual_free",
    "-l excl": "-l exclusive",
    "-l gpus": "-l gpu",
    "-l ngpus": "-l gpu",
}
_SITE_MEMORY = ("s_vmem", "h_data", "h_rss", "virtual_free", "m_mem_free", "mem", "mem_req", "tmem")
_NOTIFY_S = 60  # A queue usually leaves this long between its warning and the kill.
_SYSTEMS = {"lx": "linux", "sol": "sunos", "darwin": "darwin", "fbsd": "freebsd"}
# Sites name their parallel environments freely. These words mark one that spans machines.
_SPANS_MACHINES = re.compile(r"mpi|orte|mvapich|fill|round|^rr|^dc|dist|hydra", re.IGNORECASE)


def command_under_shell(job: Job) -> tuple[str, ...]:
    """Apply -b, -shell and -S to a job that is given as words instead of a script, as DRMAA gives it."""
    shell, command = job.given.get("-S"), job.spec.command
    if not yes_or_no(job.given.get("-b", "yes")):
        return (shell, *command) if shell else command
    if yes_or_no(job.given.get("-shell", "no")):
        return (shell or "/bin/sh", "-c", " ".join(command))
    return command


def _itemise(options: list[Option]) -> Iterator[Option]:
    soft = False
    for option in options:
        soft = option.name == "-soft" or (soft and option.name != "-hard")
        if soft and option.name in ("-l", "-q"):
            yield option._replace(name=f"-soft {option.name}", words=("-soft", *option.words, "-hard"))
        else:
            yield from do.each_request(option, _SHORTCUTS) if option.name == "-l" else [option]


def _parallel_environment(job: Job, text: str) -> Outcome:
    name, _, slots = text.partition(" ")
    wanted = do.least_of_range(job, slots, is_kept=True)
    spans = _SPANS_MACHINES.search(name)
    job.set_resources(tasks=wanted if spans else None, cpus_per_task=None if spans else wanted)
    shape = "MPI tasks" if spans else "CPUs of one machine"
    if not job.options.portable:
        return Outcome(Fate.USED, f"matched as {shape}, and given to Grid Engine as written")
    return Outcome(Fate.USED, f"as {shape}; the site's settings name the parallel environment")


def _memory(job: Job, text: str) -> None:
    do.total_memory(job, do.size(text), job.spec.resources.total_cpus or 1)


def _site_memory(job: Job, text: str) -> None:
    """A site that has its own name for memory may insist on it."""
    _memory(job, text)
    if not job.options.portable:
        raise NativeOnlyError


def _gpus(job: Job, text: str) -> None:
    if not re.fullmatch(r"\d*|true|false", text, re.IGNORECASE):
        raise NativeOnlyError
    number = integer(text, least=0) if text.isdigit() else int(yes_or_no(text or "true"))
    job.set_resources(gpus_per_node=number or None)


def _arch(job: Job, text: str) -> None:
    match = re.fullmatch(r"([a-z]+)(?:\d*|\*)-(\w+)", text)
    if not match or match[1] not in _SYSTEMS:
        raise NativeOnlyError
    job.set_needs(os=_SYSTEMS[match[1]], arch=canonical_arch(match[2]))


def _hosts(job: Job, text: str) -> None:
    if re.fullmatch(r"!\([^!&()]+\)|![^!&|()]+(&![^!&|()]+)*", text):
        do.avoid_hosts(job, re.findall(r"[^!&|()]+", text))
    elif "*" in text and re.fullmatch(r"[\w.*|-]+", text):
        do.prefer_native(job)
        job.conditions.append(one_of("machine", text.split("|")))
    else:
        do.hosts(job, text.strip("()").split("|"))


def _queues(job: Job, text: str) -> Outcome | None:
    instances = [each.partition("@") for each in text.split(",")]
    names = list(dict.fromkeys(name or "*" for name, _, _ in instances))
    if any(host for _, _, host in instances):
        if len(names) > 1:
            raise NativeOnlyError
        do.hosts(job, [host for _, _, host in instances])
    return do.queues(job, names) if names != ["*"] else None


def _stream(field: str) -> Rule:
    def action(job: Job, pattern: str) -> Outcome | None:
        if field == "stderr" and job.spec.join_streams:
            return ignored("-j joins errors to the output")
        known = {
            "JOB_ID": ARRAY_ID,
            "TASK_ID": INDEX,
            "SGE_TASK_ID": INDEX,
            "JOB_NAME": job.spec.title,
            "HOME": "~",
        }
        local = re.sub(r"^[\w.-]*:(?=[/~$])|^:", "", pattern)
        variable = rf"\$\{{(\w+)\}}|\$({'|'.join(known)}|USER|HOSTNAME|\w+)"
        path = do.fill_pattern(job, local, variable, known, {"USER": "user", "HOSTNAME": "node"})
        do.stream(job, field, path, append=True)
        return None

    return Rule(action, late=True)


def _answer(job: Job, text: str) -> None:
    yes_or_no(text)


def _verify(job: Job, level: str) -> Outcome | None:
    if level not in ("e", "w", "n", "p", "v"):
        raise InvalidError(f"{level!r} is not a level of validation; write e, w or n")
    if level in "pv":
        do.only_verifies(job, level)
    return ignored("a job that fits nowhere is always refused")


def _now(job: Job, answer: str) -> Outcome:
    if yes_or_no(answer):
        raise InvalidError("a start at once cannot be promised; remove the option")
    return ignored("that is the default")


def _soft_time(job: Job, text: str) -> Outcome:
    soft = do.seconds(text)
    hard = job.spec.resources.walltime_s or within(soft + _NOTIFY_S, MAX_SECONDS, "time limit")
    job.set_resources(walltime_s=hard)
    return do.alert(job, "USR1", hard - soft) if soft < hard else ignored("h_rt comes no later")


def _notify(job: Job, value: str) -> Outcome:
    return ignored("s_rt gives the warning") if job.spec.alert else do.alert(job, "USR2", _NOTIFY_S)


def _array_variables(job: Job) -> dict[str, str]:
    array = job.options.array or job.spec.array
    if not array:
        return {}
    step = do.step_of(array, job.given.get("-t", ""))
    return {"SGE_TASK_FIRST": FIRST_INDEX, "SGE_TASK_LAST": LAST_INDEX, "SGE_TASK_STEPSIZE": step}


_RULES = {
    "-N": do.NAME,
    "-S": do.SHELL,
    "-b": Rule(_answer),
    "-shell": Rule(_answer),
    "-q": Rule(_queues),
    "-P": do.need("account"),
    "-ar": do.need("reservation"),
    "-pe": Rule(_parallel_environment, 2),
    "-i": _stream("stdin"),
    "-o": _stream("stdout"),
    "-e": _stream("stderr"),
    "-j": Rule(lambda job, value: do.join_streams(job, yes_or_no(value))),
    "-cwd": Rule(lambda job, value: do.directory(job, "."), 0),
    "-wd": Rule(do.directory),
    "-v": Rule(do.variables),
    "-V": Rule(do.whole_environment, 0),
    "-t": Rule(do.array),
    "-tc": Rule(do.throttle, late=True),
    "-hold_jid": Rule(lambda job, value: do.wait_for(job, value.split(","), any_end=True)),
    "-hold_jid_ad": Rule(lambda job, value: do.wait_for(job, value.split(","), any_end=True, by_index=True)),
    "-h": do.HOLD,
    "-a": Rule(do.begin_at_digits),
    "-p": do.PRIORITY,
    "-r": Rule(do.rerun),
    "-m": Rule(do.mail_letters),
    "-M": Rule(do.mail_to, late=True),
    "-w": Rule(_verify),
    "-now": Rule(_now),
    "-l h_rt": do.resource("walltime_s", do.seconds),
    "-l hostname": Rule(_hosts),
    "-l qname": Rule(_queues),
    "-l arch": Rule(_arch),
    "-l gpu": Rule(_gpus),
    "-l exclusive": Rule(lambda job, value: job.set_resources(exclusive=yes_or_no(value or "true"))),
    "-l h_cpu": do.limit(Limit.CPU_TIME, do.seconds),
    "-l h_stack": do.limit(Limit.STACK_SIZE),
    "-l h_fsize": do.limit(Limit.FILE_SIZE),
    **{f"-l {name}": Rule(_memory, late=True) for name in ("h_vmem", "mem_free")},
    **{f"-l {name}": Rule(_site_memory, late=True) for name in _SITE_MEMORY},
    "-l s_rt": Rule(_soft_time, late=True),
    "-notify": Rule(_notify, 0, late=True),
    "-soft -l": Rule(do.hint),
    "-soft -q": Rule(do.hint),
    **do.rules("-soft -hard", lambda job, value: None, 0),
    **do.rules("-A -R -js -ac -sc -dc -dl -c", do.hint),
    **do.rules("-l -masterq -ckpt -jsv -jc", do.native),
    **do.rules("-sync", do.client_only),
    **do.rules("-terse", do.client_only, 0),
    **do.rules("-verify", do.only_verifies, 0),
    **do.rules("-clear", refuse("it would undo the options that track the job; remove it"), 0),
    **do.rules("-@ -C", refuse("only #$ lines of the script itself are read; write the options there")),
}

GRID_ENGINE = Dialect(
    name="gridengine",
    title="Grid Engine",
    prefix="#$",
    rules=_RULES,
    synonyms=_SHORTCUTS,
    itemise=_itemise,
    aspects=do.aspects(
        cpus="-pe",
        memory=", ".join(f"-l {name}" for name in ("h_vmem", "mem_free", *_SITE_MEMORY)),
        gpus="-l gpu",
        time="-l h_rt",
        exclusive="-l exclusive",
        limits="-l h_cpu, -l h_stack, -l h_fsize",
        other="-p",
    ),
    schedulers=lambda job: ("gridengine",),
    variables=r"SGE_\w+|PE_HOSTFILE",
    commands=("qrsh",),
    index_variables=("SGE_TASK_ID",),
    aliases={"SGE_O_WORKDIR": Fact.WORKDIR, "SGE_CWD_PATH": Fact.WORKDIR, "JOB_NAME": Fact.NAME},
    fallback_aliases={
        "JOB_ID": Fact.ARRAY_ID,
        "NSLOTS": Fact.CPUS,
        "NHOSTS": Fact.NODES,
        "QUEUE": Fact.QUEUE,
    },
    on_demand=_array_variables,
    attaches_values=False,
    reads_whole_script=True,
    launcher_reads_index=True,  # qrsh -inherit finds its allocation by JOB_ID and SGE_TASK_ID.
)
