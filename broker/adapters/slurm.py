"""This adapter serves Slurm 20.11 and later, with or without accounting."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from msgspec.structs import replace

from broker.adapters import slurm_inventory, slurm_memory
from broker.adapters.base import Adapter, NativeSubmission, Request, UnsoundReplyError
from broker.adapters.replies import (
    RefusalTable,
    complaint,
    history_rows,
    listed_rows,
    parse_job_number,
    task_ranges,
)
from broker.adapters.requests import host_choice, memory_mib, minutes, plain, refuse_args, refuse_settings
from broker.model.errors import InvalidError
from broker.model.inventory import Inventory
from broker.model.native import Advice, Limit, NativeJob, Phase, Reply, SubmitOutcome
from broker.model.resources import Aspect, Layout
from broker.model.states import Cause

_PHASES = {
    "PENDING": Phase.PENDING,
    "CONFIGURING": Phase.PENDING,  # The job's nodes are booting.
    "REQUEUED": Phase.PENDING,
    "REQUEUE_FED": Phase.PENDING,
    "EXPEDITING": Phase.PENDING,
    "REQUEUE_HOLD": Phase.HELD,
    "RESV_DEL_HOLD": Phase.STUCK,
    "SPECIAL_EXIT": Phase.STUCK,
    "SUSPENDED": Phase.SUSPENDED,
    "STOPPED": Phase.SUSPENDED,
}
_ENDINGS = {
    "COMPLETED": Cause.EXITED,
    "FAILED": None,  # This covers signals, failed launches and exit codes, which versions report differently.
    "CANCELLED": Cause.CANCELLED,
    "REVOKED": Cause.CANCELLED,
    "TIMEOUT": Cause.TIME_LIMIT,
    "OUT_OF_MEMORY": Cause.MEMORY,
    "DEADLINE": Cause.DEADLINE,
    "NODE_FAIL": Cause.NODE_FAILURE,
    "BOOT_FAIL": Cause.NODE_FAILURE,
    "PREEMPTED": Cause.PREEMPTED,
}
# A site's filter may print any words, so Slurm's own are looked for only after this prefix.
_FAILED = "submission failed: .*"
_NO_ANSWER = "timed out|zero bytes|unable to contact|unexpected m|connection|communication|message receive"
_OVERLOAD = "temporarily|submissions disabled|rate limit|try again|standby mode|I/O error writing"
_FILTERED = "cli_filter plugin terminated"  # After this message, sbatch has sent nothing.
_REFUSALS: RefusalTable = (
    (r"\(connect failure\)", Advice.WAIT),
    # The controller may have acted on a request whose answer never came.
    (f"{_FAILED}({_NO_ANSWER})", None),
    (r"GrpSubmit|MaxSubmitJobsPerAccount", Limit.GROUP),
    (r"MaxSubmit", Limit.USER),
    (f"{_FAILED}({_OVERLOAD}|authentication error|required partition not available)|munge", Advice.WAIT),
    (rf"(?s)(\blater\b|temporar).*(submission failed|{_FILTERED})", Limit.UNKNOWN),
    # This also covers a bad account, which another partition may accept, and a bare policy error.
    (f"submission failed|invalid partition|{_FILTERED}", Advice.ELSEWHERE),
    (_NO_ANSWER, None),
    (_OVERLOAD, Limit.UNKNOWN),
    (r"unrecognized option|ambiguous|requires an argument|invalid|batch script", Advice.FAIL),
    (r"unable to open file", Advice.WAIT),  # The shared file system lags.
)
# Waiting cannot cure these pending reasons, from Slurm's job_state_reason.c. InvalidAccount is left out,
# since a cluster without accounting can show it for a job that then starts.
_NEVER_STARTS = re.compile(
    r"(QOS|Assoc)Max\w+Per(Job|JobLimit|Node)|QOSMin\w+|QOSNotAllowed|InvalidQOS|AccountNotAllowed"
    r"|Partition(Config|NodeLimit|TimeLimit)|MaxMemPerLimit|BadConstraints"
    r"|.*(not|not.in.group).permitted.to.use.this.partition.*"
)

_CLIENTS = ("sbatch", "squeue", "sinfo", "scontrol", "scancel", "sacct", "srun")
_JOB_ID = re.compile(r"^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?\s*$", re.MULTILINE)
_ID = r"(?P<job>\d+(?:\+\d+)?)(?:_(?P<tasks>[^|]+?))?"
_COLUMNS = r"\|(?P<state>[^|]+)\|(?P<queue>[^|]*)\|(?P<why>[^|]*)\|(?P<name>.*)"
_ROW = re.compile(_ID + _COLUMNS)
_HISTORY_ROW = re.compile(rf"(?P<peak>[^|]*)\|(?P<tres>[^|]*)\|{_ID}(?P<step>\.[^|]+)?{_COLUMNS}")
_RESERVED_OPTIONS = r"-[JaMW]|--(job-name|array|clusters?|wait|wrap|requeue|test-only|quiet)(=|$)"


class Slurm(Adapter):
    name = "slurm"
    detect_command = "scontrol ping 2>/dev/null | grep -qw UP"
    id_expression = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
    task_expression = "$SLURM_ARRAY_TASK_ID"
    hosts_command = 'scontrol show hostnames "$SLURM_JOB_NODELIST"'

    def _isolated(self, command: str) -> str:
        """Unset the variables from which Slurm takes options: SQUEUE_PARTITION alone would hide jobs."""
        variables = "(SBATCH|SQUEUE|SINFO|SCANCEL|SACCT|SCONTROL|SLURM_ARRAY)_[A-Z0-9_]*"
        lines = [f"unset SLURM_CLUSTERS $(env | sed -nE 's/^({variables})=.*/\\1/p')"]
        if self.site.cluster:
            # SLURM_CLUSTERS will not do: sacct ignores it, and sbatch would hand it to the job.
            option = shlex.quote(f"--clusters={self.site.cluster}")
            lines += [f'{name}() {{ command {name} {option} "$@"; }}' for name in _CLIENTS if name in command]
        return "({})".format("\n".join([*lines, command]))

    def inventory_commands(self) -> Mapping[str, str]:
        return {name: self._isolated(command) for name, command in slurm_inventory.COMMANDS.items()}

    def parse_inventory(self, replies: Mapping[str, Reply]) -> Inventory:
        return slurm_inventory.parse(replies, self.site)

    def submission(self, request: Request) -> NativeSubmission:
        return NativeSubmission(self._isolated(_sbatch_command(request)))

    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        return parse_job_number(request, reply, _JOB_ID, "{number}_{task}", _REFUSALS)

    def status_command(self) -> str:
        # Jobs are listed by user, because a listing by id fails once that job is purged. --all includes
        # hidden partitions.
        return self._isolated("squeue --me --all --array --states=all --noheader --format='%i|%T|%P|%r|%j'")

    def parse_status(self, reply: Reply) -> list[NativeJob]:
        # squeue can fail and exit 0. Not every `error:` counts: a stale slurm.conf causes harmless ones.
        if re.search("slurm_load_|timed out|Unable to contact", reply.stderr):
            raise UnsoundReplyError(f"squeue failed: {complaint(reply)}")
        return [job for row in listed_rows(reply, "squeue", _ROW) for job in _jobs(row)]

    def history_command(self, jobs: Sequence[NativeJob], age_s: int) -> str:
        numbers = ",".join(sorted({job.id.partition("_")[0] for job in jobs}))
        # Ids are reused, and sacct searches from 1970 unless told otherwise.
        return self._isolated(
            'SLURM_BITSTR_LEN=0 sacct --noheader --parsable2 --noconvert --user="$(id -u)"'
            f" --starttime=now-{minutes(age_s) + 1}minutes --jobs={shlex.quote(numbers)}"
            " --format=MaxRSS,AllocTRES,JobID,State,Partition,Reason,JobName"
        )

    def parse_history(self, reply: Reply) -> list[NativeJob]:
        rows = history_rows(reply, _HISTORY_ROW)
        killed = slurm_memory.killed_at_limit(rows)
        jobs = (job for row in rows if not row["step"] for job in _jobs(row))
        return [
            replace(job, cause=Cause.MEMORY, reason=killed[job.id]) if job.id in killed else job
            for job in jobs
        ]

    def cancel_command(self, ids: Sequence[str]) -> str:
        tasks_of = defaultdict(list)
        for number, _, task in (id.partition("_") for id in ids):
            tasks_of[number].append(task)
        # Each array becomes one word, and so one request to the controller.
        words = [
            f"{number}_[{','.join(tasks)}]" if all(tasks) else number for number, tasks in tasks_of.items()
        ]
        return self._isolated(shlex.join(["scancel", *words]))

    def join_command(self, id: str, host: str) -> str:
        # In 22.05, --jobid takes only a plain number, which each task of an array has too.
        number = f"$(squeue --noheader --jobs={shlex.quote(id)} --format=%A | tail -n 1)"
        step = f"--overlap --nodes=1 --ntasks=1 --nodelist={shlex.quote(host)} --mpi=none --chdir=/ --quiet"
        return self._isolated(
            f'number={number} && srun --jobid="${{number:?the job has left the queue}}" {step} sh'
        )

    def launcher(self, layout: Layout) -> str:
        # In 22.05 and 23.02, srun does not inherit --cpus-per-task.
        return f"srun --ntasks={layout.tasks} --cpus-per-task={layout.cpus_per_task}"


def _limit(why: str) -> Limit | None:
    if re.fullmatch(r"QOSMax\w+PerUser(Limit)?|Max\w+RunMinsPerUser", why):
        return Limit.USER
    return Limit.GROUP if re.match(r"QOS|Assoc|Max\w+PerAccount", why) else None


def _jobs(row: re.Match[str]) -> Iterator[NativeJob]:
    state = row["state"].partition(" ")[0]  # sacct says `CANCELLED by 1001`.
    why = "" if row["why"] == "None" else row["why"]
    phase = Phase.ENDED if state in _ENDINGS else _PHASES.get(state, Phase.RUNNING)
    cause = _ENDINGS.get(state)
    if phase is Phase.PENDING and why.startswith("JobHeld"):
        phase = Phase.HELD
    elif phase in (Phase.PENDING, Phase.HELD) and re.search("failed.requeued.held", why):
        phase, cause = Phase.STUCK, Cause.NOT_STARTED
    # A filter can put a job in several partitions. The reason is then that of only one of them.
    is_conclusive = state == "PENDING" and "," not in row["queue"]
    if is_conclusive and _NEVER_STARTS.fullmatch(why):
        phase, cause = Phase.STUCK, Cause.REFUSED
    if state in ("PENDING", "RUNNING"):
        reason = why
    else:  # `why` may be left over from the time when the job was pending.
        reason = f"{row['state']} ({why})" if why and cause in (None, Cause.NOT_STARTED) else row["state"]
    ids = {row["job"]: 1}
    if row["tasks"]:
        ids = {f"{row['job']}_{task}": task for task in chain.from_iterable(task_ranges(row["tasks"]))}
    for id, task in ids.items():
        yield NativeJob(
            id=id,
            name=row["name"],
            task=task,
            phase=phase,
            reason=reason,
            cause=cause,
            queue=row["queue"] or None,
            is_booting=state == "CONFIGURING",
            limit=_limit(why) if is_conclusive else None,
        )


def _sbatch_command(request: Request) -> str:
    refuse_settings(
        request, "Slurm", "parallel_environment", "mpi_environment", "memory_resource", "memory_unit"
    )
    refuse_args(request, _RESERVED_OPTIONS)
    options = {
        "job-name": request.name,
        "partition": plain(request.queue, "queue"),
        "account": request.settings.account,
        "qos": request.settings.qos,
        "reservation": request.reservation,
        "array": f"1-{request.tasks}" if request.tasks > 1 else None,
        **_resource_options(request),
        "chdir": "/",
        "output": "/dev/null",
    }
    words = ["sbatch", "--parsable", "--no-requeue"]
    words += [f"--{option}={value}" for option, value in options.items() if value]
    words += ["--exclusive"] * (request.layout.exclusive and Aspect.EXCLUSIVE not in request.written)
    look_up, host_options = _host_options(request)
    rest = shlex.join([*request.written_words, *request.settings.submit_args, request.script])
    return look_up + " ".join([shlex.join(words), *host_options, rest])


def _resource_options(request: Request) -> dict[str, object]:
    """Build the options for those aspects that the job does not give in its own words."""
    layout, written = request.layout, request.written
    options = {} if Aspect.CPUS in written else _cpu_options(request)
    if layout.walltime_s and Aspect.TIME not in written:
        options["time"] = minutes(layout.walltime_s)
    if Aspect.FEATURES not in written:
        options["constraint"] = "&".join(plain(each, "feature") for each in layout.features)
    if Aspect.MEMORY not in written:
        per = request.settings.memory_per or "node"
        if per == "job":
            raise InvalidError('Slurm does not count memory by the job; set `memory_per` to "node" or "cpu"')
        if layout.memory_per_node:
            options["mem-per-cpu" if per == "cpu" else "mem"] = f"{memory_mib(layout, per)}M"
    if layout.gpus_per_node and Aspect.GPUS not in written:
        resource = plain(request.settings.gpu_resource or "gpu", "`gpu_resource`")
        kind = f":{plain(layout.gpu_type, 'GPU type')}" if layout.gpu_type else ""
        options["gres"] = f"{resource}{kind}:{layout.gpus_per_node}"
    return options


def _cpu_options(request: Request) -> dict[str, object]:
    layout = request.layout
    # Since 23.11 the option also sets SLURM_TRES_PER_TASK, and srun then refuses any other count.
    is_asked = request.resources.cpus_per_task or layout.cpus_per_task > 1
    return {
        "nodes": layout.nodes,
        "ntasks": layout.tasks,
        "ntasks-per-node": layout.tasks_per_node if layout.nodes > 1 else None,
        "cpus-per-task": layout.cpus_per_task if is_asked else None,
    }


def _may_take_more_nodes(request: Request) -> bool:
    """Tell whether the job's own options leave Slurm free to use more nodes than the layout has."""
    words = request.written.get(Aspect.CPUS)
    return words is not None and (
        not request.resources.node_count or any(re.search(r"\d-\d", word) for word in words)
    )


def _host_options(request: Request) -> tuple[str, list[str]]:
    """Return `sh` text to run before sbatch, and sbatch's options as `sh` words."""
    only, avoid = host_choice(request)
    if not only:
        return "", [f"--exclude={','.join(avoid)}"] if avoid else []
    if len(only) <= request.layout.nodes and not _may_take_more_nodes(request):
        return "", [f"--nodelist={','.join(only)}"]
    # --nodelist means "all of these" before 23.02, so a choice among them excludes the rest.
    chosen = " ".join(f"-e {host}" for host in only)
    look_up = (
        f"nodes=$(sinfo --noheader --Node --partition={request.queue} --format=%N) || exit\n"
        f'others=$(echo "$nodes" | grep -vxF {chosen} | paste -sd, -)\n'
    )
    return look_up, ['${others:+"--exclude=$others"}']
