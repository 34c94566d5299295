"""These rules translate the options of Slurm's `sbatch`."""

import re

from broker.formats import option_values
from broker.formats.draft import MAX_SECONDS, Outcome, ignore, ignored, refuse, within
from broker.formats.option_values import count, integer, next_moment
from broker.formats.reading import MAX_BYTES
from broker.formats.scripts import actions as do
from broker.formats.scripts import mappings
from broker.formats.scripts.dialect import Dialect, Job, NativeOnlyError, Rule
from broker.model.errors import InvalidError
from broker.model.placeholders import ARRAY_ID, ARRAY_SIZE, FIRST_INDEX, INDEX, JOB_ID, LAST_INDEX
from broker.model.resources import Aspect
from broker.model.spec import Fact
from broker.model.units import MIB

_SECONDS_IN = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}
_NAMED_HOURS = {
    "midnight": "00:00",
    "elevenses": "11:00",
    "noon": "12:00",
    "fika": "15:00",
    "teatime": "16:00",
}
_MAIL_TYPES = re.compile(
    r"NONE|BEGIN|END|FAIL|ALL|REQUEUE|INVALID_DEPEND|STAGE_OUT|ARRAY_TASKS|TIME_LIMIT(_\d+)?"
)


def _time(job: Job, text: str) -> None:
    """A bare number is minutes, two fields are minutes and seconds, and after days the hours come first."""
    if re.fullmatch(r"unlimited|infinite|-1|[0:-]*0", text, re.IGNORECASE):
        return job.set_resources(walltime_s=None)
    match = re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", text, re.ASCII)
    if not match:
        raise InvalidError(f"{text!r} is not a time; write minutes, HH:MM:SS or D-HH:MM")
    fields = [int(field) for field in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
    total = int(match[1] or 0) * 86400 + sum(field * unit for field, unit in zip(fields, units, strict=False))
    return job.set_resources(walltime_s=within(total, MAX_SECONDS, "time limit"))


def _moment(job: Job, text: str) -> float:
    typed = _NAMED_HOURS.get(text.lower(), text.lower())
    if match := re.fullmatch(rf"now(?:\+(\d{{1,9}})(?:({'|'.join(_SECONDS_IN)})s?)?)?", typed):
        return job.options.now + int(match[1] or 0) * _SECONDS_IN[match[2] or "second"]
    if typed in ("today", "tomorrow"):
        return next_moment(job.options, None, None, None, "0", "0", "0") - 86400 * (typed == "today")
    match = re.fullmatch(r"(?:(\d{4})-(\d\d)-(\d\d)t?)?(?:(\d\d?):(\d\d)(?::(\d\d))? ?([ap]m)?)?", typed)
    if not match:
        raise InvalidError(f"{text!r} is not a moment; write 16:00, now+1hour or 2030-01-20T12:34")
    hour = str(int(match[4]) % 12 + 12 * (match[7] == "pm")) if match[7] else match[4]
    return next_moment(job.options, match[1], match[2], match[3], hour, match[5], match[6])


def _memory(job: Job, text: str) -> None:
    if re.fullmatch(r"0+[KMGT]?B?", text, re.IGNORECASE):  # Zero asks for all of the node's memory.
        raise NativeOnlyError(instead="--exclusive")
    job.set_resources(memory_per_node=do.size(text, MIB))


def _gpus(job: Job, text: str, sharers: int = 1, times: int = 1) -> None:
    """Ask for `times` this many GPUs, spread over `sharers` nodes."""
    if "," in text:
        raise NativeOnlyError
    kind, number = option_values.gpus(text)
    if number and number * times % sharers:
        raise NativeOnlyError
    job.set_resources(gpu_type=kind, gpus_per_node=number and count(str(number * times // sharers)))


def _gres(job: Job, text: str) -> None:
    items = [re.sub(r"^gres[:/]", "", each).partition(":") for each in text.split(",")]
    if len(items) > 1 and (not job.options.portable or [name for name, _, _ in items].count("gpu") > 1):
        raise NativeOnlyError
    for name, _, amount in items:
        if name == "gpu":
            _gpus(job, amount or "1")
        else:
            mappings.require(job, mappings.request(f"--gres {name.lower()}", amount))
    if len(items) > 1:  # Slurm is not given these words, since a part of them is mapped.
        job.mapped_aspects.add(Aspect.GPUS)


def _nodes(job: Job) -> int:
    """A count of GPUs that is not for each node needs a definite number of nodes."""
    if not job.spec.resources.node_count:
        raise NativeOnlyError
    return job.spec.resources.node_count


def _gpus_per_node(job: Job) -> int:
    if not job.spec.resources.gpus_per_node:
        raise NativeOnlyError
    return job.spec.resources.gpus_per_node


def _cpus_per_gpu(job: Job, text: str) -> None:
    cpus = count(text) * _gpus_per_node(job) * _nodes(job)
    job.set_resources(cpus_per_task=count(str(-(-cpus // job.spec.resources.task_count))))


def _memory_per_gpu(job: Job, text: str) -> None:
    job.set_resources(memory_per_node=within(do.size(text, MIB) * _gpus_per_node(job), MAX_BYTES, "size"))


def _memory_per_cpu(job: Job, text: str) -> None:
    do.total_memory(job, do.size(text, MIB), job.spec.resources.total_cpus or 1)


def _overcommit(job: Job, value: str) -> None:
    """The tasks share one CPU on each node, so their number says nothing of where the job fits."""
    job.set_resources(nodes=job.spec.resources.node_count, tasks=None, tasks_per_node=None)
    raise NativeOnlyError


def _tasks_per_gpu(job: Job, text: str) -> None:
    do.prefer_native(job)
    if job.spec.resources.tasks or job.spec.resources.tasks_per_node:  # Slurm then works out the GPUs.
        raise NativeOnlyError
    job.set_resources(tasks_per_node=count(str(count(text) * _gpus_per_node(job))))


def _at_least(fact: str) -> Rule:
    def action(job: Job, text: str) -> None:
        do.prefer_native(job)
        job.conditions.append(f"{fact} >= {count(text)}")

    return Rule(action)


def _constraint(job: Job, text: str) -> None:
    if re.fullmatch(r"[A-Za-z_]\w*(\|[A-Za-z_]\w*)+", text, re.ASCII):
        do.prefer_native(job)
        job.conditions.append(text.replace("|", " || "))  # Each feature of a machine is a fact.
        return
    if not re.fullmatch(r"[\w.:-]+([&,][\w.:-]+)*", text):
        raise NativeOnlyError
    job.features = dict.fromkeys(re.split("[&,]", text))


def _exclusive(job: Job, scope: str) -> None:
    if scope:
        raise NativeOnlyError(instead="--exclusive")
    job.set_resources(exclusive=True)


def _node_list(job: Job, text: str) -> None:
    """Slurm uses every named node, which equals broker's `hosts` only for a job of one node."""
    if job.spec.resources.node_count != 1:
        raise NativeOnlyError
    do.hosts(job, [text])


def _stream(field: str) -> Rule:
    def action(job: Job, pattern: str) -> None:
        known = {"j": JOB_ID, "J": JOB_ID, "A": ARRAY_ID, "a": INDEX, "x": job.spec.title, "%": "%"}
        known |= {"n": "0", "t": "0", "s": "batch"}
        if re.search(r"%\d+[A-Za-z]", pattern):
            job.report.warn("numbers in the file's name are not padded with zeros")
        path = do.fill_pattern(job, pattern, r"%\d*([A-Za-z%])", known, {"N": "node", "u": "user"})
        do.stream(job, field, path, append=job.given.get("--open-mode", "").lower() == "append")
        if field == "stdout" and "--error" not in job.given:
            do.join_streams(job, True)

    return Rule(action, late=True)


def _open_mode(job: Job, mode: str) -> None:
    if mode.lower() not in ("append", "truncate"):
        raise InvalidError(f"{mode!r} is neither append nor truncate")


def _dependency(job: Job, text: str) -> None:
    for condition in text.split(","):
        kind, *ids = (f"afterany:{condition}" if condition[:1].isdigit() else condition).split(":")
        if kind not in ("afterok", "afterany", "aftercorr") or not ids:
            raise InvalidError(f"{kind!r} cannot be waited for; use afterok, afterany or aftercorr, with ids")
        members = [each.replace("_", ".") for each in ids]
        do.wait_for(job, members, any_end=kind == "afterany", by_index=kind == "aftercorr")


def _mail_type(job: Job, text: str) -> None:
    kinds = set(text.upper().split(","))
    if not all(map(_MAIL_TYPES.fullmatch, kinds)):
        raise InvalidError(f"{text!r} is not a list of mail types; use BEGIN, END, FAIL, ALL or NONE")
    if unserved := kinds - {"NONE", "BEGIN", "END", "FAIL", "ALL", "TIME_LIMIT"}:
        job.report.warn(
            f"{', '.join(sorted(unserved))} has no effect: mail is for a start, an end or a failure"
        )
    do.notify(
        job,
        on_start=bool(kinds & {"BEGIN", "ALL"}),
        on_done=bool(kinds & {"END", "ALL"}),
        on_failure=bool(kinds & {"END", "FAIL", "ALL", "TIME_LIMIT"}),
    )


def _signal(job: Job, text: str) -> Outcome:
    """With B: Slurm signals the script's shell alone, and without it only the steps."""
    match = re.fullmatch(r"(?:([BR]{1,2}):)?(\w+)(?:@(\d{1,5}))?", text, re.ASCII | re.IGNORECASE)
    if not match:
        raise InvalidError(f"{text!r} is not a signal and its seconds; write one such as B:USR1@60")
    flags = (match[1] or "").upper()
    if "R" in flags:  # R refers to the end of a reservation.
        raise NativeOnlyError
    return do.alert(job, match[2], int(match[3] or 60), "program" if flags else "children")


def _export(job: Job, text: str) -> Outcome | None:
    first, _, rest = text.partition(",")
    if first.upper() not in ("ALL", "NONE", "NIL"):
        rest = text
    do.variables(job, rest)
    outcome = do.whole_environment(job, "") if first.upper() == "ALL" else ignored("that is the default")
    return None if rest else outcome


def _array_variables(job: Job) -> dict[str, str]:
    count = {"SLURM_ARRAY_TASK_COUNT": ARRAY_SIZE}
    if not (array := job.options.array or job.spec.array):
        return count if job.options.portable else {}
    step = do.step_of(array, job.given.get("--array", ""))
    return count | {
        "SLURM_ARRAY_TASK_MIN": FIRST_INDEX,
        "SLURM_ARRAY_TASK_MAX": LAST_INDEX,
        "SLURM_ARRAY_TASK_STEP": step,
    }


_RULES = {
    "--job-name": do.NAME,
    "--time": Rule(_time),
    "--nodes": Rule(lambda job, value: job.set_resources(nodes=do.least_of_range(job, value, is_kept=True))),
    "--ntasks": do.resource("tasks"),
    "--ntasks-per-node": do.resource("tasks_per_node"),
    "--cpus-per-task": do.resource("cpus_per_task"),
    "--mem": Rule(_memory),
    "--gres": Rule(_gres),
    "--gpus-per-node": Rule(_gpus),
    "--gpus": Rule(lambda job, value: _gpus(job, value, _nodes(job)), late=True),
    "--gpus-per-task": Rule(
        lambda job, value: _gpus(job, value, _nodes(job), job.spec.resources.task_count), late=True
    ),
    "--ntasks-per-gpu": Rule(_tasks_per_gpu, late=True),
    "--cpus-per-gpu": Rule(_cpus_per_gpu, late=True),
    "--mem-per-gpu": Rule(_memory_per_gpu, late=True),
    "--mem-per-cpu": Rule(_memory_per_cpu, late=True),
    "--constraint": Rule(_constraint),
    "--sockets-per-node": _at_least("sockets"),
    "--cores-per-socket": _at_least("cores_per_socket"),
    "--exclude": Rule(lambda job, value: do.avoid_hosts(job, value.split(","))),
    "--exclusive": Rule(_exclusive, 0),
    "--nodelist": Rule(_node_list, late=True),
    "--partition": Rule(lambda job, value: do.queues(job, value.split(","))),
    "--account": do.need("account"),
    "--qos": do.need("qos"),
    "--reservation": do.need("reservation"),
    "--chdir": Rule(do.directory),
    "--input": _stream("stdin"),
    "--output": _stream("stdout"),
    "--error": _stream("stderr"),
    "--open-mode": Rule(_open_mode),
    "--export": Rule(_export),
    "--array": Rule(do.array),
    "--dependency": Rule(_dependency),
    "--hold": do.HOLD,
    "--begin": Rule(lambda job, value: job.set(begin=_moment(job, value))),
    "--deadline": Rule(lambda job, value: job.set(deadline=_moment(job, value))),
    "--nice": Rule(lambda job, value: job.set(priority=-integer(value or "100")), 0),
    "--requeue": Rule(lambda job, value: do.rerun(job, "yes"), 0),
    "--no-requeue": Rule(lambda job, value: do.rerun(job, "no"), 0),
    "--mail-type": Rule(_mail_type),
    "--mail-user": Rule(do.mail_to, late=True),
    "--signal": Rule(_signal, late=True),
    "--comment": do.label("comment"),
    **do.rules("--parsable --quiet --verbose --wait --ignore-pbs", do.client_only, 0),
    **do.rules("--kill-on-invalid-dep", ignore("a job whose parent fails never starts")),
    **do.rules("--test-only", do.only_verifies, 0),
    **do.rules("--clusters", do.other_cluster),
    **do.rules("--wrap", refuse("the script is the command; remove the option")),
    **do.rules("--export-file", refuse("the file is not read; pass its variables with --env")),
    **do.rules("--time-min --hint --distribution --prefer --switches --wckey --profile --priority", do.hint),
    **do.rules("--mem-bind --gpu-bind --cpu-freq --gpu-freq --acctg-freq --wait-all-nodes", do.hint),
    **do.rules("--oversubscribe --no-kill --spread-job --use-min-nodes --get-user-env", do.hint, 0),
    **do.rules("--licenses --tmp --mincpus", do.native),
    **do.rules("--ntasks-per-core --ntasks-per-socket --gpus-per-socket", do.native),
    **do.rules("--threads-per-core --gres-flags --nodefile", do.native),
    **do.rules("--extra-node-info --core-spec --network --container", do.native),
    "--overcommit": Rule(_overcommit, 0, late=True),
    **do.rules("--contiguous --propagate --reboot", do.native, 0),
}
_SHORT = """
    A account  a array  B extra-node-info  b begin  C constraint  c cpus-per-task  D chdir  d dependency
    e error  F nodefile  G gpus  H hold  i input  J job-name  k no-kill  L licenses  M clusters
    m distribution  N nodes  n ntasks  O overcommit  o output  p partition  Q quiet  q qos  S core-spec
    s oversubscribe  t time  v verbose  W wait  w nodelist  x exclude
"""
_OLD_NAMES = {"--workdir": "--chdir", "--tasks-per-node": "--ntasks-per-node", "--cluster": "--clusters"}

SLURM = Dialect(
    name="slurm",
    title="Slurm",
    prefix="#SBATCH",
    rules=_RULES,
    synonyms={f"-{short}": f"--{long}" for short, long in re.findall(r"(\w) (\S+)", _SHORT)} | _OLD_NAMES,
    aspects=do.aspects(
        cpus="--nodes, --ntasks, --ntasks-per-node, --cpus-per-task, --cpus-per-gpu, --ntasks-per-gpu",
        memory="--mem, --mem-per-cpu, --mem-per-gpu",
        gpus="--gres, --gpus, --gpus-per-node, --gpus-per-task, --gpus-per-socket",
        time="--time",
        features="--constraint",
        exclusive="--exclusive",
        other="--nice, --comment",
    ),
    schedulers=lambda job: ("slurm",),
    variables=r"SLURMD?_\w+",
    commands=("srun", "scontrol", "sbcast"),
    index_variables=("SLURM_ARRAY_TASK_ID",),
    aliases={
        "SLURM_ARRAY_JOB_ID": Fact.ARRAY_ID,
        "SLURM_JOB_NAME": Fact.NAME,
        "SLURM_SUBMIT_DIR": Fact.WORKDIR,
    },
    fallback_aliases={
        "SLURM_JOB_ID": Fact.JOB_ID,
        "SLURM_JOB_PARTITION": Fact.QUEUE,
        "SLURM_CPUS_PER_TASK": Fact.CPUS_PER_TASK,
        "SLURM_NTASKS": Fact.TASKS,
        "SLURM_NPROCS": Fact.TASKS,
        "SLURM_JOB_NUM_NODES": Fact.NODES,
        "SLURM_NNODES": Fact.NODES,
    },
    on_demand=_array_variables,
)
