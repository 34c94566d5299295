"""This adapter serves Son of Grid Engine, and Univa's and Altair's Grid Engine."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from lxml.etree import _Element as Element

from broker.adapters import gridengine_inventory
from broker.adapters.base import Adapter, NativeSubmission, Request
from broker.adapters.gridengine_inventory import memory_size, parse_xml
from broker.adapters.replies import RefusalTable, integer, parse_job_number, task_ranges
from broker.adapters.requests import host_choice, memory_mib, minutes, plain, refuse_args, refuse_settings
from broker.model.errors import InvalidError
from broker.model.inventory import Inventory
from broker.model.native import Advice, NativeJob, Phase, Reply, SubmitOutcome
from broker.model.resources import Aspect
from broker.model.states import Cause

# A state is a set of letters. The first row that has one of them decides.
_PHASES = (
    ("E", Phase.STUCK),
    ("sSTNP", Phase.SUSPENDED),  # N and P are Univa's kinds of preemption.
    ("rtd", Phase.RUNNING),  # A hold does not stop a job that has started.
    ("h", Phase.HELD),
    ("qw", Phase.PENDING),
)
# These are the `failed` codes of sge_status(5). Any other means that the job could not be started.
_CAUSES = {
    **dict.fromkeys((0, 12, 13, 14, 15, 16, 30), Cause.EXITED),
    **dict.fromkeys((17, 100), Cause.SIGNAL),
    **dict.fromkeys((18, 19, 21, 22), Cause.NODE_FAILURE),
    **dict.fromkeys((24, 25), Cause.PREEMPTED),
}
_KILLED = "137"
_REFUSALS: RefusalTable = (
    (r"connection refused", Advice.WAIT),
    (r"commlib|unable to send message|unable to contact|failed receiving|timeout", None),
    (r"jobs are allowed|job count|try again|temporar", Advice.WAIT),
    (r"invalid option|unknown option|option must have|no option argument|not a valid object", Advice.FAIL),
    (r"unable to read script", Advice.WAIT),  # The shared file system lags.
    (r"unable to run job|no suitable queues|rejected|invalid advance reservation", Advice.ELSEWHERE),
)
_RESERVED_OPTIONS = r"-(N|t|b|r|sync|clear|verify)$"
_LOAD_VALUE = re.compile(r"(^|,)((mem|swap|virtual)_(free|used|total)|mf|vf|sf|(np_)?load_\w+|cpu)=")

_JOB_ID = re.compile(
    r"^(?:Your job(?:-array)? )?(\d+)(?:\.\d+-\d+:\d+)?(?: \(.*submitted)?\s*$", re.MULTILINE
)
_ACCOUNTING_KEYS = "jobname|jobnumber|taskid|slots|failed|deleted_by|exit_status|maxvmem|category"


class GridEngine(Adapter):
    name = "gridengine"
    detect_command = "qconf -sql >/dev/null 2>&1"
    id_expression = '$JOB_ID$([ "${SGE_TASK_ID:-undefined}" = undefined ] || echo ".$SGE_TASK_ID")'
    task_expression = "$SGE_TASK_ID"
    hosts_command = 'if [ -n "${PE_HOSTFILE:-}" ]; then cut -d" " -f1 "$PE_HOSTFILE"; else uname -n; fi'
    passes_environment = False

    def inventory_commands(self) -> Mapping[str, str]:
        return gridengine_inventory.commands(self.site)

    def parse_inventory(self, replies: Mapping[str, Reply]) -> Inventory:
        return gridengine_inventory.parse(replies, self.site)

    def submission(self, request: Request) -> NativeSubmission:
        refuse_settings(request, "Grid Engine", "qos", "memory_unit")
        refuse_args(request, _RESERVED_OPTIONS)
        queue = plain(request.queue, "queue")
        only, avoid = host_choice(request)
        options = {
            "-N": request.name,
            "-q": ",".join(f"{queue}@{host}" for host in only) or queue,
            "-P": request.settings.account,
            "-ar": request.reservation,
            "-t": f"1-{request.tasks}" if request.tasks > 1 else None,
            "-l": ",".join(_resources(request, avoid)),
            "-w": "e" if _can_be_verified(request) else "n",  # Without "e", an impossible job waits for ever.
            "-r": "n",
            "-b": "n",
            "-S": "/bin/sh",
            "-v": "PATH",
            "-wd": "/",
            "-o": "/dev/null",
            "-e": "/dev/null",
        }
        words = ["qsub", "-terse"]
        words += [word for option, value in options.items() if value for word in (option, value)]
        words += _parallel_environment(request)
        rest = shlex.join([*request.written_words, *request.settings.submit_args, request.script])
        return NativeSubmission(" ".join([shlex.join(words), *_gpu_option(request), rest]))

    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        return parse_job_number(request, reply, _JOB_ID, "{number}.{task}", _REFUSALS)

    def status_command(self) -> str:
        # XML is used because the table cuts names short. -s overrides a filter in ~/.sge_qstat.
        return 'qstat -xml -s a -u "$(id -un)"'

    def parse_status(self, reply: Reply) -> list[NativeJob]:
        entries = parse_xml(reply, "qstat", "job_info").iter("job_list")
        return list({job.id: job for entry in entries for job in _listed_jobs(entry)}.values())

    def history_command(self, jobs: Sequence[NativeJob], age_s: int) -> str:
        # qacct reads the whole accounting file at each call, and takes one pattern or none.
        tokens = sorted({job.name for job in jobs})
        only = shlex.quote(f"*{tokens[0]}*") if len(tokens) == 1 else ""
        keep = (
            '$1 == "jobname" { n = split($2, part, "-"); token = part[n]; '
            "if (n > 1) token = substr(token, 1, length(token) - 4); "
            f'ours = index(tokens, " " token " ") }} ours && $1 ~ /^({_ACCOUNTING_KEYS})$/'
        )
        return (
            f'qacct -o "$(id -un)" -d {age_s // 86400 + 1} -j {only}'
            f" | awk -v tokens={shlex.quote(' '.join(['', *tokens, '']))} {shlex.quote(keep)}"
        )

    def parse_history(self, reply: Reply) -> list[NativeJob]:
        texts = re.split(r"^(?=jobname\s)", reply.stdout, flags=re.MULTILINE)[1:]
        records = [dict(re.findall(r"^(\w+)[ \t]+(.*?)\s*$", text, re.MULTILINE)) for text in texts]
        needed = {"jobname", "jobnumber", "failed", "exit_status"}
        jobs = [_ended_job(record) for record in records if needed <= set(record)]
        return list({job.id: job for job in jobs}.values())  # A job that ran again has several records.

    def cancel_command(self, ids: Sequence[str]) -> str:
        return shlex.join(["qdel", *ids])

    def suspend_command(self, ids: Sequence[str]) -> str:
        return shlex.join(["qmod", "-sj", *ids])

    def resume_command(self, ids: Sequence[str]) -> str:
        return shlex.join(["qmod", "-usj", *ids])


def _can_be_verified(request: Request) -> bool:
    """`-w e` leaves out the values that hosts measure, so it refuses every job that asks for one."""
    words = [*_resources(request, ()), *request.written_words, *request.settings.submit_args]
    return not any(map(_LOAD_VALUE.search, words))


def _resources(request: Request, avoid: Sequence[str]) -> Iterator[str]:
    layout, settings = request.layout, request.settings
    if layout.walltime_s and Aspect.TIME not in request.written:
        yield f"h_rt={minutes(layout.walltime_s) * 60}"
    if layout.memory_per_node and Aspect.MEMORY not in request.written:
        size = memory_mib(layout, settings.memory_per or "cpu")
        yield f"{plain(settings.memory_resource or 'h_vmem', '`memory_resource`')}={size}M"
    if layout.exclusive and Aspect.EXCLUSIVE not in request.written:
        yield "exclusive=true"
    for feature in layout.features:
        yield f"{plain(feature, 'feature')}=true"
    if avoid:
        yield f"hostname=!({'|'.join(avoid)})"


def _parallel_environment(request: Request) -> list[str]:
    layout = request.layout
    slots = layout.nodes * layout.cpus_per_node
    if slots == 1 or Aspect.CPUS in request.written:
        return []
    key = "mpi_environment" if layout.nodes > 1 else "parallel_environment"
    name = getattr(request.settings, key)
    if not name:
        wish = "several nodes" if layout.nodes > 1 else "several CPUs"
        raise InvalidError(f"for {wish} on Grid Engine, set `{key}`; `qconf -spl` lists the choices")
    return ["-pe", name.replace("{cpus_per_node}", str(layout.cpus_per_node)), str(slots)]


def _gpu_option(request: Request) -> list[str]:
    """Return `sh` words that ask the site whether it counts GPUs by the slot, the job or the host."""
    layout = request.layout
    if Aspect.GPUS in request.written:
        return []
    if layout.gpu_type:
        raise InvalidError(f"Grid Engine has no GPU types; ask for {layout.gpu_type!r} in `submit_args`")
    if not (gpus := layout.gpus_per_node):
        return []
    resource = plain(request.settings.gpu_resource or "gpu", "`gpu_resource`")
    per_slot = gpus * 10**6 // layout.cpus_per_node / 10**6  # Rounding up would make the sum exceed `gpus`.
    choice = f'$6 == "YES" ? "{per_slot:g}" : $6 == "JOB" ? {gpus * layout.nodes} : {gpus}'
    program = f'$1 == "{resource}" {{ n = {choice} }} END {{ print n ? n : {gpus} }}'
    return ["-l", f'"{resource}=$(qconf -sc | awk {shlex.quote(program)})"']


def _listed_jobs(entry: Element) -> Iterator[NativeJob]:
    number, state = entry.findtext("JB_job_number", ""), entry.findtext("state", "")
    phase = next((phase for letters, phase in _PHASES if set(letters) & set(state)), Phase.RUNNING)
    reason = "" if state in ("qw", "r") else f"state {state}"
    if phase is Phase.STUCK:
        reason += f"; `qstat -j {number}` tells why"
    tasks = chain.from_iterable(task_ranges(entry.findtext("tasks", "")))
    for id, task in ({f"{number}.{task}": task for task in tasks} or {number: 1}).items():
        yield NativeJob(
            id=id,
            name=entry.findtext("JB_name", ""),
            task=task,
            phase=phase,
            reason=reason,
            cause=Cause.NOT_STARTED if phase is Phase.STUCK else None,
            queue=entry.findtext("queue_name", "").partition("@")[0] or None,
        )


def _ended_job(record: Mapping[str, str]) -> NativeJob:
    task = integer(record.get("taskid"))
    return NativeJob(
        id=f"{record['jobnumber']}.{task}" if task else record["jobnumber"],
        name=record["jobname"],
        task=task or 1,
        phase=Phase.ENDED,
        reason=" ".join(f"failed {record['failed']}, exit_status {record['exit_status']}".split()),
        cause=_cause(record),
    )


def _cause(record: Mapping[str, str]) -> Cause:
    failed = record["failed"]
    if "enforced" in failed:
        by_time, by_memory = bool(re.search("_rt|_cpu", failed)), bool(re.search("mem|rss", failed))
        # Univa names one limit. Son of Grid Engine's code 37 names three, so the job's peak decides.
        return (
            Cause.MEMORY if by_memory and (not by_time or _reached_memory_limit(record)) else Cause.TIME_LIMIT
        )
    if record.get("deleted_by", "NONE") != "NONE":
        return Cause.CANCELLED
    cause = _CAUSES.get(integer(failed.partition(" ")[0]) or 0, Cause.NOT_STARTED)
    # Without Univa's `deleted_by`, SIGKILL is all that qdel leaves behind.
    if cause is Cause.SIGNAL and record["exit_status"].startswith(_KILLED):
        return Cause.CANCELLED
    return cause


def _reached_memory_limit(record: Mapping[str, str]) -> bool:
    asked = re.search(r"h_vmem=([^,\s]+)", record.get("category", ""))
    limit = (memory_size(asked[1]) or 0) * (integer(record.get("slots")) or 1) if asked else 0
    return 0 < limit <= (memory_size(record.get("maxvmem")) or 0)
