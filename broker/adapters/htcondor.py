"""This adapter serves HTCondor pools whose machines share a file system with the access point."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from broker.adapters import htcondor_inventory
from broker.adapters.base import Adapter, NativeSubmission, Request, UnsoundReplyError
from broker.adapters.htcondor_inventory import POOL
from broker.adapters.replies import RefusalTable, complaint, history_rows, integer, listed_rows, sort_refusal
from broker.adapters.requests import host_choice, memory_mib, minutes, plain, refuse_args, refuse_settings
from broker.model.errors import InvalidError
from broker.model.inventory import Inventory
from broker.model.native import Accepted, Advice, NativeJob, Phase, Reply, SubmitOutcome
from broker.model.states import Cause

_IDLE, _RUNNING, _REMOVED, _COMPLETED, _HELD, _SUSPENDED = 1, 2, 3, 4, 5, 7
_PHASES = {_IDLE: Phase.PENDING, _RUNNING: Phase.RUNNING, _SUSPENDED: Phase.SUSPENDED}
_HELD_BY_A_PERSON = (1, 15)
_HOLD_CAUSES = {1: Cause.CANCELLED, 34: Cause.MEMORY, 46: Cause.TIME_LIMIT, 47: Cause.TIME_LIMIT}
_REFUSALS: RefusalTable = (
    (r"MAX_JOBS_PER_SUBMISSION", Advice.ELSEWHERE),
    (r"MAX_JOBS_|can't find address|failed to connect to (local )?queue manager", Advice.WAIT),
    (r"parse error|invalid|don't know about|ERROR: on line|unexpected", Advice.FAIL),
    (r"submit requirement|failed to commit.*\n+ERROR", Advice.ELSEWHERE),
)
_RESERVED_COMMANDS = (
    r"(?i)\s*(executable|arguments|environment|batch_name|initialdir|universe|periodic_remove"
    r"|should_transfer_files|transfer_executable|max_materialize|max_idle|max_retries|on_exit_remove)\s*="
)
_SUBMIT_FILE = "htcondor.sub"

_JOB_IDS = re.compile(r"^(\d+)\.0 - \1\.(\d{1,18})\s*$", re.MULTILINE)
# Columns are used because one bad string spoils a -json listing. Free text comes last.
_COLUMNS = {
    "ClusterId": r"\d+",
    "ProcId": r"\d{1,18}",
    "JobStatus": r"\w+",
    "LastJobStatus": r"\w+",
    "NumJobStarts": r"\w+",
    "HoldReasonCode": r"\w+",
    "ExitBySignal": r"\w+",
    "JobBatchName": r"[^\t]*",
    "RemoveReason": r"[^\t]*",
    "HoldReason": r".*",
}
_FORMAT = f"-af:t {' '.join(_COLUMNS)}"
_ROW = re.compile("\t".join(f"(?P<{name}>{pattern})" for name, pattern in _COLUMNS.items()))


class HTCondor(Adapter):
    name = "htcondor"
    detect_command = "condor_q -totals >/dev/null 2>&1"
    # HTCondor tells a job neither its id nor its task, so the submit file sets this variable.
    id_expression = "$BROKER_CONDOR_ID"
    task_expression = "$((${BROKER_CONDOR_ID#*.} + 1))"
    hosts_command = "uname -n"
    passes_environment = False

    def inventory_commands(self) -> Mapping[str, str]:
        return htcondor_inventory.commands(self.site)

    def parse_inventory(self, replies: Mapping[str, Reply]) -> Inventory:
        return htcondor_inventory.parse(replies, self.site)

    def submission(self, request: Request) -> NativeSubmission:
        _check(request)
        script = request.script.replace("'", "''").replace('"', '""')
        account = request.settings.account
        lines = [
            "executable = /bin/sh",
            f"arguments = \"'{_literal(script, 'the spool path')}'\"",
            f"batch_name = {request.name}",
            "initialdir = /",
            "should_transfer_files = NO",
            "transfer_executable = false",
            "notification = never",
            "getenv = HOME, PATH, USER, LOGNAME, LANG",
            'environment = "BROKER_CONDOR_ID=$(Cluster).$(Process)"',
            *([f"accounting_group = {plain(account, '`account`')}"] if account else []),
            *_resources(request),
            *request.settings.submit_args,
            f"requirements = {' && '.join(_requirements(request))}",
            f"periodic_remove = {' || '.join(_removals(request))}",
            f"queue {request.tasks}",
        ]
        return NativeSubmission(
            f"condor_submit -terse {_SUBMIT_FILE}", {_SUBMIT_FILE: "\n".join(lines) + "\n"}
        )

    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        match = _JOB_IDS.search(reply.stdout)
        if reply.status != 0 or not match or int(match[2]) + 1 != request.tasks:
            return sort_refusal(request, reply, _REFUSALS)
        return Accepted(tuple(f"{match[1]}.{process}" for process in range(request.tasks)))

    def status_command(self) -> str:
        return f'condor_q "$(id -un)" {_FORMAT}'

    def parse_status(self, reply: Reply) -> list[NativeJob]:
        if re.search("Failed to fetch|^Error", reply.stderr, re.MULTILINE):
            raise UnsoundReplyError(f"condor_q failed: {complaint(reply)}")
        return [_job(row) for row in listed_rows(reply, "condor_q", _ROW)]

    def history_command(self, jobs: Sequence[NativeJob], age_s: int) -> str:
        ids = ", ".join(_string(job.id, "job id") for job in jobs)
        wanted = f'member(strcat(ClusterId, ".", ProcId), {{{ids}}})'
        # The history file is read from its end, and -match and -since both stop the search early.
        since = f"EnteredCurrentStatus < time() - {age_s + 60}"
        search = shlex.join(["-constraint", wanted, "-match", str(len(jobs)), "-since", since])
        return f"condor_history {search} {_FORMAT}"

    def parse_history(self, reply: Reply) -> list[NativeJob]:
        return [_job(row) for row in history_rows(reply, _ROW)]

    def cancel_command(self, ids: Sequence[str]) -> str:
        return shlex.join(["condor_rm", *ids])

    def join_command(self, id: str, host: str) -> str:
        refusal = "condor_ssh_to_job has failed; ask the pool's administrators whether they allow it"
        # The schedd cannot reach a job in its first seconds, and -auto-retry would wait far longer than that.
        return (
            f"(tries=20; until said=$(condor_ssh_to_job {shlex.quote(id)} 'exec sh' 2>&1 >&3); do\n"
            "case $said in *-auto-retry*) [ $((tries -= 1)) = 0 ] || { sleep 1; continue; } ;; esac\n"
            f"printf '%s\\n' \"$said\" {shlex.quote(refusal)} >&2; exit 1; done) 3>&1"
        )

    def suspend_command(self, ids: Sequence[str]) -> str:
        return shlex.join(["condor_suspend", *ids])

    def resume_command(self, ids: Sequence[str]) -> str:
        return shlex.join(["condor_continue", *ids])


def _check(request: Request) -> None:
    foreign = ("qos", "parallel_environment", "mpi_environment", "memory_resource", "memory_unit")
    refuse_settings(request, "HTCondor", *foreign)
    refuse_args(request, _RESERVED_COMMANDS)
    for line in request.settings.submit_args:
        if not re.fullmatch(r"\s*\+?[\w.]+ *=.*(?<!\\)", line):
            raise InvalidError(
                f"HTCondor's `submit_args` are lines of a submit file; write {line!r} as key=value"
            )
    layout = request.layout
    for is_asked, message in (
        (request.queue != POOL, f"HTCondor has no queues; use `queue` {POOL!r}"),
        (request.reservation, "HTCondor has no reservations; remove `reservation`"),
        (layout.nodes > 1, "jobs on HTCondor run on one machine; set `nodes` to 1"),
        (layout.exclusive, "HTCondor has no `exclusive` nodes; ask for all of a machine's CPUs instead"),
        (request.settings.memory_per == "cpu", "HTCondor counts memory by the job; remove `memory_per`"),
    ):
        if is_asked:
            raise InvalidError(message)


def _literal(text: str, what: str) -> str:
    """Escape text for a submit file, which expands macros. `$$` is refused, because it has no escape."""
    if re.search(r"[\n\r]|\$\$", text):
        raise InvalidError(f"{what} {text!r} has a line break or `$$`, which HTCondor cannot take; rename it")
    return text.replace("$", "$(DOLLAR)")


def _string(text: str, what: str) -> str:
    """Quote text as a ClassAd string."""
    return '"' + _literal(text, what).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _resources(request: Request) -> Iterator[str]:
    layout = request.layout
    yield f"request_cpus = {layout.cpus}"
    if layout.memory_per_node:
        yield f"request_memory = {memory_mib(layout, 'node')}"
    if layout.gpus_per_node:
        resource = plain(request.settings.gpu_resource or "GPUs", "`gpu_resource`")
        yield f"request_{resource} = {layout.gpus_per_node}"
    if layout.gpu_type:
        yield f"require_gpus = DeviceName == {_string(layout.gpu_type, 'GPU type')}"


def _requirements(request: Request) -> Iterator[str]:
    yield "($(requirements:true))"  # This keeps any requirements from `submit_args`.
    yield "NumJobStarts == 0"  # An evicted job would otherwise start again.
    for feature in request.layout.features:
        yield f"TARGET.'{plain(feature, 'feature')}' =?= true"
    only, avoid = host_choice(request)
    if only or avoid:
        hosts = ", ".join(_string(host, "host") for host in only or avoid)
        yield f"{'' if only else '!'}member(TARGET.Machine, {{{hosts}}})"


def _removals(request: Request) -> Iterator[str]:
    yield f"(JobStatus == {_IDLE} && NumJobStarts > 0)"
    # allowed_execute_duration is not used, because it needs HTCondor 9.4 and acts late.
    if limit := request.layout.walltime_s:
        yield f"(JobStatus == {_RUNNING} && time() - JobCurrentStartDate > {minutes(limit) * 60})"


def _job(row: re.Match[str]) -> NativeJob:
    phase, cause, reason = _condition(row)
    return NativeJob(
        id=f"{row['ClusterId']}.{row['ProcId']}",
        name=_defined(row["JobBatchName"]),
        task=int(row["ProcId"]) + 1,
        phase=phase,
        reason=reason,
        cause=cause,
        queue=POOL,
    )


def _defined(value: str) -> str:
    return "" if value == "undefined" else value


def _condition(row: re.Match[str]) -> tuple[Phase, Cause | None, str]:
    status = integer(row["JobStatus"]) or 0
    if status == _COMPLETED:
        return Phase.ENDED, Cause.SIGNAL if row["ExitBySignal"] == "true" else Cause.EXITED, "completed"
    if status == _REMOVED:
        reason = _defined(row["RemoveReason"])
        if "attribute PeriodicRemove" not in reason:
            return Phase.ENDED, _cause_in_words(reason) or Cause.CANCELLED, reason
        if integer(row["LastJobStatus"]) == _IDLE:
            return Phase.ENDED, Cause.PREEMPTED, "evicted from its machine"
        return Phase.ENDED, Cause.TIME_LIMIT, "removed at its time limit"
    if status == _HELD:
        reason, code = _defined(row["HoldReason"]), integer(row["HoldReasonCode"]) or 0
        has_started = bool(integer(row["NumJobStarts"]))
        # A hold kills a job that is running, so only one that has not started is merely held.
        if code in _HELD_BY_A_PERSON and not has_started:
            return Phase.HELD, None, reason
        cause = _HOLD_CAUSES.get(code) or _cause_in_words(reason)
        return Phase.STUCK, cause or (None if has_started else Cause.NOT_STARTED), reason
    return (
        _PHASES.get(status, Phase.RUNNING),
        None,
        "" if status in _PHASES else f"JobStatus {row['JobStatus']}",
    )


def _cause_in_words(reason: str) -> Cause | None:
    """Guess the cause from the text, because sites enforce limits by their own policies, without codes."""
    if "by user" in reason:
        return None
    if re.search("memory", reason, re.IGNORECASE):
        return Cause.MEMORY
    return Cause.TIME_LIMIT if re.search(r"wall ?(time|clock)|run ?time", reason, re.IGNORECASE) else None
