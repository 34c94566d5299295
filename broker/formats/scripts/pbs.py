"""These rules translate the options of `qsub` in PBS Professional, OpenPBS and Torque."""

import re
from collections.abc import Iterator

from broker.formats.draft import Outcome, ignore, ignored, refuse, within
from broker.formats.option_values import count, integer
from broker.formats.reading import MAX_BYTES
from broker.formats.scripts import actions as do
from broker.formats.scripts import mappings
from broker.formats.scripts.dialect import Dialect, Job, NativeOnlyError, Option, Rule
from broker.model.errors import InvalidError
from broker.model.placeholders import INDEX, JOB_ID
from broker.model.spec import Fact, Limit

_USUAL_SIZE = re.compile(r"[1-9][0-9]{0,5}[kmgt]b?", re.IGNORECASE)
_ONLY_PBS = {"-J", "-l select", "-l place"}
_ONLY_TORQUE = {"-t", "-d", "-w", "-l procs", "-l feature"}


def _itemise(options: list[Option]) -> Iterator[Option]:
    for option in options:
        yield from do.each_request(option, {}) if option.name in ("-l", "-W") else [option]


def _schedulers(job: Job) -> tuple[str, ...]:
    pbs, torque = _ONLY_PBS & job.given.keys(), _ONLY_TORQUE & job.given.keys()
    return ("pbs", "torque") if bool(pbs) == bool(torque) else ("pbs",) if pbs else ("torque",)


def _chunks(text: str) -> tuple[int, dict[str, str]]:
    """Count the chunks of `2:ncpus=8:big+1:ncpus=8:big`, and tell what each has. They must be alike."""
    total, shapes = 0, []
    for chunk in text.split("+"):
        parts = chunk.split(":")
        total += count(parts.pop(0)) if "=" not in parts[0] else 1
        shapes.append({key.lower(): value for key, _, value in (part.partition("=") for part in parts)})
    if any(shape != shapes[0] for shape in shapes):
        raise NativeOnlyError(instead=_like_the_largest(total, shapes))
    return count(str(total)), shapes[0]


def _like_the_largest(nodes: int, shapes: list[dict[str, str]]) -> str:
    def most(*keys: str) -> int:
        return max((int(each[key]) for each in shapes for key in keys if _is_count(each.get(key))), default=0)

    tasks, gpus = most("mpiprocs", "ppn") or 1, most("ngpus", "gpus")
    options = f"--nodes {nodes} --tasks-per-node {tasks} --cpus-per-task {-(-most('ncpus') // tasks) or 1}"
    if sizes := [each["mem"] for each in shapes if _USUAL_SIZE.fullmatch(each.get("mem", ""))]:
        options += f" --mem {max(sizes, key=do.size)}"
    return f"{options} --gpus {gpus}" if gpus else options


def _is_count(text: str | None) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,9}", text or ""))


def _site_resources(job: Job, resources: dict[str, str]) -> None:
    """A resource within a chunk has the same mapping as one for the whole job."""
    for name, value in resources.items():
        mappings.require(job, mappings.guessed(mappings.request(f"-l {name}", value), name))


def _select(job: Job, text: str) -> None:
    chunks, each = _chunks(text)
    cpus = count(each.pop("ncpus", each.get("mpiprocs", "1")))
    ranks = integer(each.pop("mpiprocs", "1"), least=0) or 1
    memory = do.size(each.pop("mem")) if "mem" in each else None
    gpus = integer(each.pop("ngpus", "0"), least=0) or None
    if "ompthreads" in each:
        job.env["OMP_NUM_THREADS"] = str(count(each.pop("ompthreads")))
    if cpus == ranks == 1 < chunks and not gpus and "scatter" not in job.given.get("-l place", ""):
        job.set_resources(tasks=chunks, memory_total=memory and within(memory * chunks, MAX_BYTES, "size"))
    else:
        job.set_resources(nodes=chunks, tasks_per_node=ranks, cpus_per_task=-(-cpus // ranks))
        job.set_resources(memory_per_node=memory, gpus_per_node=gpus)
    if "host" in each:
        do.hosts(job, [each.pop("host")])
    _site_resources(job, each)


def _nodes(job: Job, text: str) -> None:
    first, colon, rest = text.partition(":")
    if re.fullmatch(r"[a-z][\w.-]*\d[\w.-]*", first) and "+" not in text:
        do.hosts(job, [first])
        text = f"1{colon}{rest}"
    elif "+" in text and not all(chunk[:1].isdigit() for chunk in text.split("+")):
        raise NativeOnlyError
    nodes, each = _chunks(text)
    job.set_resources(nodes=nodes, tasks_per_node=count(each.pop("ppn", "1")))
    if "ncpus" in each:
        job.set_resources(
            cpus_per_task=-(-count(each.pop("ncpus")) // (job.spec.resources.tasks_per_node or 1))
        )
    if "gpus" in each:
        job.set_resources(gpus_per_node=integer(each.pop("gpus"), least=0) or None)
    gpu_modes = {"shared", "default", "exclusive_process", "exclusive_thread", "reseterr"} & each.keys()
    for name, value in each.items():
        is_property = name and not value and name not in gpu_modes
        if is_property and not mappings.use(job, mappings.request(f"-l {name}", "")):
            job.features[name] = None
    _site_resources(job, {name: value for name, value in each.items() if value})
    if gpu_modes:
        raise NativeOnlyError(hint=True)


def _cpus(job: Job, text: str) -> Outcome | None:
    if count(text) <= (job.spec.resources.total_cpus or 0):
        return ignored("the nodes asked for have that many")
    job.set_resources(cpus_per_task=-(-count(text) // job.spec.resources.task_count))
    return None


def _place(job: Job, text: str) -> None:
    ways = set(text.split(":"))
    job.set_resources(exclusive=bool(ways & {"excl", "exclhost"}))
    packs_several = "pack" in ways and job.spec.resources.node_count != 1
    if packs_several or ways - {"excl", "exclhost", "shared", "free", "scatter", "vscatter", "pack"}:
        raise NativeOnlyError


def _virtual_memory(job: Job, text: str) -> None:
    """Many sites schedule by vmem alone, so it stands for memory unless that is given too."""
    if not {"-l mem", "-l pmem"} & job.given.keys():
        do.total_memory(job, do.size(text), 1)
    raise NativeOnlyError(hint=True)


def _stream(field: str) -> Rule:
    def action(job: Job, pattern: str) -> Outcome | None:
        if job.given.get("-j") == {"stdout": "eo", "stderr": "oe"}[field]:
            return ignored("-j joins this stream to the other")
        known = {"PBS_JOBID": JOB_ID, "PBS_JOBNAME": job.spec.title, "HOME": "~", "PBS_O_WORKDIR": "."}
        known |= dict.fromkeys(("PBS_ARRAYID", "PBS_ARRAY_INDEX", "array_index"), INDEX)
        local = re.sub(r"^[\w.-]+:(?=[/~$])", "", pattern)  # A host before the path is the submit host.
        path = do.fill_pattern(job, local, r"\$\{(\w+)\}|\$(\w+)|\^(array_index)\^", known, {"USER": "user"})
        if (
            "-t" in job.given
            and INDEX not in path
            and JOB_ID not in path
            and not re.search(r"[/.]$|^/dev/", path)
        ):
            path += f"-{INDEX}"
        do.stream(job, "stdout" if job.given.get("-j") == "eo" else field, path.removeprefix("./") or ".")
        return None

    return Rule(action, late=True)


def _join(job: Job, how: str) -> None:
    if how not in ("oe", "eo", "n"):
        raise InvalidError(f"{how!r} is not a way to join the streams; write oe, eo or n")
    do.join_streams(job, how != "n")


def _depend(job: Job, text: str) -> None:
    for condition in text.split(","):
        kind, *ids = condition.split(":")
        if kind.removesuffix("array") not in ("afterok", "afterany") or not ids:
            raise InvalidError(f"{kind!r} cannot be waited for; use afterok or afterany, with ids")
        do.wait_for(job, [each.removesuffix("[]") for each in ids], any_end=kind.startswith("afterany"))


def _feature(job: Job, text: str) -> None:
    do.prefer_native(job)
    if not re.fullmatch(r"[\w.-]+(:[\w.-]+)*", text):
        raise NativeOnlyError
    job.features |= dict.fromkeys(text.split(":"))


def _queue(job: Job, text: str) -> Outcome | None:
    name, _, server = text.partition("@")
    if server:
        job.report.warn(f"the server {server} is not used: the site decides that; choose one with --site")
    return do.queues(job, [name]) if name else None


def _project(job: Job, name: str) -> None:
    if not job.options.portable or "-A" in job.given:
        raise NativeOnlyError(hint=True)
    job.set_needs(account=name)


def _mail_to(job: Job, addresses: str) -> Outcome | None:
    if "-m" not in job.given:
        do.mail_letters(job, "a")
    return do.mail_to(job, addresses)


_RULES = {
    "-N": do.NAME,
    "-S": do.SHELL,
    "-q": Rule(_queue),
    "-A": do.need("account"),
    "-P": Rule(_project),
    "-o": _stream("stdout"),
    "-e": _stream("stderr"),
    "-j": Rule(_join),
    "-d": Rule(do.directory),
    "-w": Rule(do.directory),
    "-v": Rule(do.variables),
    "-V": Rule(do.whole_environment, 0),
    "-J": Rule(do.array),
    "-t": Rule(do.array),
    "-h": do.HOLD,
    "-a": Rule(do.begin_at_digits),
    "-p": do.PRIORITY,
    "-r": Rule(do.rerun),
    "-m": Rule(do.mail_letters),
    "-M": Rule(_mail_to, late=True),
    "-n": Rule(lambda job, value: job.set_resources(exclusive=True), 0),
    "-l walltime": do.resource("walltime_s", do.seconds),
    "-l select": Rule(_select),
    "-l nodes": Rule(_nodes),
    "-l procs": do.resource("tasks"),
    "-l ncpus": Rule(_cpus, late=True),
    "-l ngpus": Rule(
        lambda job, value: job.set_resources(gpus_per_node=integer(value, least=0) or None), late=True
    ),
    "-l place": Rule(_place, late=True),
    "-l mem": Rule(lambda job, value: do.total_memory(job, do.size(value), 1)),
    "-l pmem": Rule(
        lambda job, value: do.total_memory(job, do.size(value), job.spec.resources.task_count), late=True
    ),
    "-l vmem": Rule(_virtual_memory),
    "-l pvmem": do.limit(Limit.VIRTUAL_MEMORY),
    "-l cput": do.limit(Limit.CPU_TIME, do.seconds),
    "-l pcput": do.limit(Limit.CPU_TIME, do.seconds),
    "-l host": Rule(lambda job, value: do.hosts(job, [value])),
    "-l feature": Rule(_feature),
    "-l qos": do.need("qos"),
    "-l wd": Rule(ignore("the job starts in its own directory anyway")),
    "-W depend": Rule(_depend),
    "-W max_run_subjobs": Rule(do.throttle, late=True),
    "-W block": Rule(do.client_only),
    "-W stagein": Rule(refuse("the job runs in a directory of its own; use --in")),
    "-W stageout": Rule(refuse("the job runs in a directory of its own; use --out")),
    "-W group_list": Rule(do.native),
    **do.rules("-l -W -u", do.native),
    **do.rules("-c", do.hint),
    **do.rules("-k -R", ignore("output and errors always come home")),
    **do.rules("-z -f", do.client_only, 0),
    **do.rules("-I -X", do.interactive, 0),
    **do.rules("-F", refuse("give the script's arguments after `--` on the command line")),
    **do.rules("-C", refuse("directives start with #PBS; remove the option")),
}

PBS = Dialect(
    name="pbs",
    title="PBS",
    prefix="#PBS",
    rules=_RULES,
    itemise=_itemise,
    schedulers=_schedulers,
    variables=r"PBS_\w+",
    commands=("pbsdsh", "pbs_tmrsh"),
    index_variables=("PBS_ARRAY_INDEX", "PBS_ARRAYID"),
    aliases={"PBS_O_WORKDIR": Fact.WORKDIR, "PBS_JOBNAME": Fact.NAME, "PBS_ARRAY_ID": Fact.ARRAY_ID},
    fallback_aliases={
        "PBS_JOBID": Fact.JOB_ID,
        "PBS_NODEFILE": Fact.NODEFILE,
        "PBS_QUEUE": Fact.QUEUE,
        "PBS_NP": Fact.CPUS,
        "PBS_NCPUS": Fact.CPUS,
        "PBS_NUM_NODES": Fact.NODES,
        "NCPUS": Fact.CPUS_PER_TASK,
    },
    on_demand=lambda job: {"PBS_NUM_PPN": str(job.spec.resources.tasks_per_node or 1)},
    default_shell="/bin/bash",  # PBS uses the login shell.
)
