"""Slurm 20.11 and later, with or without accounting."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from broker.adapters import slurm_inventory
from broker.adapters.base import Adapter, NativeSubmission, Request, UnsoundReplyError
from broker.adapters.replies import RefusalTable, complaint, listed_rows, sort_refusal, task_ranges
from broker.adapters.requests import (
    host_choice,
    mebibytes,
    minutes,
    plain,
    refuse_settings,
    refuse_submit_args,
)
from broker.model.errors import InvalidError
from broker.model.inventory import Inventory
from broker.model.native import Accepted, Advice, NativeJob, Phase, Reply, SubmitOutcome
from broker.model.resources import Layout
from broker.model.states import Cause

_PHASES = {
    "PENDING": Phase.PENDING,
    "CONFIGURING": Phase.PENDING,  # its nodes are booting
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
    "FAILED": None,  # a signal, a failed launch or an exit code: versions disagree on how to tell
    "CANCELLED": Cause.CANCELLED,
    "REVOKED": Cause.CANCELLED,
    "TIMEOUT": Cause.TIME_LIMIT,
    "OUT_OF_MEMORY": Cause.MEMORY,
    "DEADLINE": Cause.DEADLINE,
    "NODE_FAIL": Cause.NODE_FAILURE,
    "BOOT_FAIL": Cause.NODE_FAILURE,
    "PREEMPTED": Cause.PREEMPTED,
}
_REFUSALS: RefusalTable = (
    (r"\(connect failure\)", Advice.WAIT),
    # The controller may have acted on a request whose answer never came.
    (r"timed out|zero bytes|unable to contact|unexpected m|connection|communication|message receive", None),
    (r"(Max|Grp)Submit|temporarily|submissions disabled|rate limit|try again|standby mode", Advice.WAIT),
    (r"authentication error|munge|I/O error writing|required partition not available", Advice.WAIT),
    # Also a bad account, which another partition may accept, and a policy error without its reason code.
    (r"submission failed|invalid partition", Advice.ELSEWHERE),
    (r"unrecognized option|ambiguous|requires an argument|invalid|batch script", Advice.FAIL),
    (r"unable to open file", Advice.WAIT),  # the file system lags
)
_RESERVED_OPTIONS = r"-[JaMW]|--(job-name|array|clusters?|wait|wrap|requeue|test-only|quiet)(=|$)"

_JOB_ID = re.compile(r"^(?:Submitted batch job )?(\d+)(?:;\S+| on cluster \S+)?\s*$", re.MULTILINE)
_ROW = re.compile(
    r"(?P<job>\d+(?:\+\d+)?)(?:_(?P<tasks>[^|]+))?\|(?P<state>[^|]+)\|(?P<queue>[^|]*)\|(?P<why>[^|]*)\|(?P<name>.*)"
)


def _isolated(command: str) -> str:
    """Slurm's commands take options from the environment: SQUEUE_PARTITION alone would hide jobs."""
    variables = "(SBATCH|SQUEUE|SINFO|SCANCEL|SACCT|SCONTROL|SLURM_ARRAY)_[A-Z0-9_]*"
    forget = f"unset SLURM_CLUSTERS $(env | sed -nE 's/^({variables})=.*/\\1/p')"
    return f"({forget}\n{command})"


class Slurm(Adapter):
    name = "slurm"
    detect_command = "scontrol ping 2>/dev/null | grep -qw UP"
    id_expression = "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}"
    task_expression = "$SLURM_ARRAY_TASK_ID"
    hosts_command = 'scontrol show hostnames "$SLURM_JOB_NODELIST"'

    def inventory_commands(self) -> Mapping[str, str]:
        return {name: _isolated(command) for name, command in slurm_inventory.COMMANDS.items()}

    def parse_inventory(self, replies: Mapping[str, Reply]) -> Inventory:
        return slurm_inventory.parse(replies, self.site)

    def submission(self, request: Request) -> NativeSubmission:
        refuse_settings(
            request, "Slurm", "parallel_environment", "mpi_environment", "memory_resource", "memory_unit"
        )
        refuse_submit_args(request, _RESERVED_OPTIONS)
        options = {
            "job-name": request.token,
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
        words += ["--exclusive"] * request.layout.exclusive
        look_up, host_options = _host_options(request)
        rest = shlex.join([*request.settings.submit_args, request.script])
        return NativeSubmission(_isolated(look_up + " ".join([shlex.join(words), *host_options, rest])))

    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        numbers = _JOB_ID.findall(reply.stdout)
        if reply.status != 0 or not numbers:
            return sort_refusal(request, reply, _REFUSALS)
        if request.tasks == 1:
            return Accepted((numbers[-1],))
        return Accepted(tuple(f"{numbers[-1]}_{task}" for task in range(1, request.tasks + 1)))

    def status_command(self) -> str:
        # By user, because a listing by id fails once that job is purged. --all reaches hidden partitions.
        return _isolated("squeue --me --all --array --states=all --noheader --format='%i|%T|%P|%r|%j'")

    def parse_status(self, reply: Reply) -> list[NativeJob]:
        # squeue can fail and exit 0. Not every `error:` counts: a stale slurm.conf causes harmless ones.
        if re.search("slurm_load_|timed out|Unable to contact", reply.stderr):
            raise UnsoundReplyError(f"squeue failed: {complaint(reply)}")
        return [job for row in listed_rows(reply, "squeue", _ROW) for job in _jobs(row)]

    def history_command(self, jobs: Sequence[NativeJob], age_s: int) -> str:
        numbers = ",".join(sorted({job.id.partition("_")[0] for job in jobs}))
        # Ids are reused, and sacct searches from 1970 unless told otherwise.
        return _isolated(
            'SLURM_BITSTR_LEN=0 sacct --noheader --parsable2 --allocations --user="$(id -u)"'
            f" --starttime=now-{minutes(age_s) + 1}minutes --jobs={shlex.quote(numbers)}"
            " --format=JobID,State,Partition,Reason,JobName"
        )

    def parse_history(self, reply: Reply) -> list[NativeJob]:
        try:
            return [job for row in listed_rows(reply, "sacct", _ROW) for job in _jobs(row)]
        except UnsoundReplyError:
            return []

    def cancel_command(self, ids: Sequence[str]) -> str:
        tasks_of = defaultdict(list)
        for number, _, task in (id.partition("_") for id in ids):
            tasks_of[number].append(task)
        # One word, and so one request to the controller, for each array.
        words = [
            f"{number}_[{','.join(tasks)}]" if all(tasks) else number for number, tasks in tasks_of.items()
        ]
        return _isolated(shlex.join(["scancel", *words]))

    def launcher(self, layout: Layout) -> str:
        # In 22.05 and 23.02, srun does not inherit --cpus-per-task.
        return f"srun --ntasks={layout.tasks} --cpus-per-task={layout.cpus_per_task}"


def _resource_options(request: Request) -> dict[str, object]:
    layout, settings = request.layout, request.settings
    options: dict[str, object] = {
        "nodes": layout.nodes,
        "ntasks": layout.tasks,
        "ntasks-per-node": layout.tasks_per_node if layout.nodes > 1 else None,
        "cpus-per-task": layout.cpus_per_task,
        "time": layout.walltime_s and minutes(layout.walltime_s),
        "constraint": "&".join(plain(feature, "feature") for feature in layout.features),
    }
    if settings.memory_per == "job":
        raise InvalidError('Slurm does not count memory by the job; set `memory_per` to "node" or "cpu"')
    if layout.memory_per_node and settings.memory_per == "cpu":
        options["mem-per-cpu"] = f"{mebibytes(layout.memory_per_node, layout.cpus_per_node)}M"
    elif layout.memory_per_node:
        options["mem"] = f"{mebibytes(layout.memory_per_node)}M"
    if layout.gpus_per_node:
        resource = plain(settings.gpu_resource or "gpu", "`gpu_resource`")
        kind = f":{plain(layout.gpu_type, 'GPU type')}" if layout.gpu_type else ""
        options["gres"] = f"{resource}{kind}:{layout.gpus_per_node}"
    return options


def _host_options(request: Request) -> tuple[str, list[str]]:
    """`sh` text to run before sbatch, and its options, as `sh` words."""
    only, avoid = host_choice(request)
    if not only:
        return "", [f"--exclude={','.join(avoid)}"] if avoid else []
    if len(only) <= request.layout.nodes:
        return "", [f"--nodelist={','.join(only)}"]
    # --nodelist means "all of these" before 23.02, so a choice among them excludes the rest.
    chosen = " ".join(f"-e {host}" for host in only)
    look_up = (
        f"nodes=$(sinfo --noheader --Node --partition={request.queue} --format=%N) || exit\n"
        f'others=$(echo "$nodes" | grep -vxF {chosen} | paste -sd, -)\n'
    )
    return look_up, ['${others:+"--exclude=$others"}']


def _jobs(row: re.Match[str]) -> Iterator[NativeJob]:
    state = row["state"].partition(" ")[0]  # sacct says `CANCELLED by 1001`
    why = "" if row["why"] == "None" else row["why"]
    phase = Phase.ENDED if state in _ENDINGS else _PHASES.get(state, Phase.RUNNING)
    cause = _ENDINGS.get(state)
    if phase is Phase.PENDING and why.startswith("JobHeld"):
        phase = Phase.HELD
    elif phase in (Phase.PENDING, Phase.HELD) and re.search("failed.requeued.held", why):
        phase, cause = Phase.STUCK, Cause.NOT_STARTED
    if state in ("PENDING", "RUNNING"):
        reason = why
    else:  # `why` may be left over from the wait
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
        )
