"""This base class holds what PBS Pro and Torque share: queues, routes, job states and most of `qsub`."""

import re
import shlex
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from broker.adapters.base import Adapter, NativeSubmission, Request, UnsoundReplyError
from broker.adapters.replies import (
    RefusalTable,
    clock_seconds,
    complaint,
    integer,
    sort_refusal,
    whole_output,
)
from broker.adapters.requests import host_choice, memory_mib, refuse_args, refuse_settings
from broker.model.errors import InvalidError
from broker.model.inventory import Inventory, Machine, MachineState, Queue
from broker.model.native import Accepted, Advice, Doubtful, NativeJob, Phase, Reply, SubmitOutcome
from broker.model.states import Cause

Record = dict[str, str]

_ATTRIBUTE = re.compile(r" +([\w.-]+) = ?(.*)")
_ID = r"\d+(?:\[\d*\])?(?:\.[\w.@:-]+)?"
_SUBMITTED = re.compile(rf"^({_ID})\s*$", re.MULTILINE)
_TASK = re.compile(r"\[(\d{1,18})\]")
_GONE = re.compile(r"Unknown Job Id|Job has finished")
_SELECTED = "selected:"

_PHASES = {
    "Q": Phase.PENDING,
    "W": Phase.PENDING,  # The job waits for its start time.
    "T": Phase.PENDING,  # The job is moving to another queue.
    "H": Phase.HELD,
    "R": Phase.RUNNING,
    "E": Phase.RUNNING,  # The job's files are being copied back.
    "S": Phase.SUSPENDED,
    "U": Phase.SUSPENDED,  # The workstation's owner is back.
    "C": Phase.ENDED,  # Torque uses this state.
    "F": Phase.ENDED,  # PBS Pro uses this state.
    "X": Phase.ENDED,  # PBS Pro uses this for a finished task of an array that goes on.
}

# Any other failure, such as a reply that was cut off, may have created the job.
_REFUSALS: RefusalTable = (
    ("would exceed|Maximum number of jobs|cannot connect to server|too busy", Advice.WAIT),
    ("script file.*(No such file|cannot be loaded)", Advice.WAIT),  # The shared file system lags.
    ("illegal|invalid option|usage:|cannot be used with|invalid in|duplicated resource", Advice.FAIL),
    ("(resource|minimum|size) limit|Bad Job Array|Unknown (queue|resource|node)", Advice.ELSEWHERE),
    ("Queue (is|does) .*not |Access (to|from)|Unauthorized|Bad UID|Invalid Account", Advice.ELSEWHERE),
    ("rejected|conflicts with", Advice.ELSEWHERE),
)


def read_records(text: str, heading: str) -> dict[str, Record]:
    """Return the records by name. Values fold with a tab, and what follows a bare newline is dropped.

    Text is read because PBS Pro's JSON can hold bad escapes, and `qstat -x` differs between the two systems.
    """
    records: dict[str, Record] = {}
    record: Record = {}
    in_value = False
    for line in text.replace("\r\n", "\n").replace("\n\t", "").split("\n"):
        if attribute := _ATTRIBUTE.fullmatch(line):
            record.setdefault(attribute[1], attribute[2].strip())
        elif (heading or not in_value) and (name := re.fullmatch(rf"{heading}(\S+)\s*", line)):
            record = records.setdefault(name[1], {})
        in_value = bool(attribute or (in_value and line.strip()))
    return records


def size(text: str | None) -> int | None:
    """Read `64gb` as bytes. The unit of `100mw` is the word of 8 bytes."""
    match = re.fullmatch(r"(\d{1,18})([kmgtp]?)([bw]?)", (text or "").lower())
    if not match:
        return None
    return int(match[1]) * (8 if match[3] == "w" else 1) << 10 * " kmgtp".index(match[2] or " ")


def listed(text: str | None) -> list[str]:
    return [word.strip() for word in (text or "").split(",") if word.strip()]


def machine_state(node: Record) -> MachineState:
    states = set(listed(node.get("state")))
    if states & {"down", "state-unknown", "stale", "Stale", "unresolvable", "MOM-list-not-sent"}:
        return MachineState.DOWN
    return MachineState.DRAINING if states & {"offline", "maintenance"} else MachineState.UP


def is_open(node: Record) -> bool:
    """Tell whether the node's unused CPUs can be had. An exclusive job prevents that."""
    return set(listed(node.get("state"))) <= {"free", "sleep", "<various>"}


class PbsFamily(Adapter):
    id_expression = "$PBS_JOBID"
    hosts_command = 'cat "$PBS_NODEFILE"'
    passes_environment = False

    history_options: ClassVar[str]
    max_array_attribute: ClassVar[str]
    reserved_options: ClassVar[str]

    @abstractmethod
    def options(self, request: Request) -> list[str]:
        """Return the words of `qsub` that differ between the dialects."""

    @abstractmethod
    def cause(self, job: Record) -> Cause | None:
        """Tell why a job ended."""

    @abstractmethod
    def machine(self, name: str, node: Record) -> Machine: ...

    @abstractmethod
    def members(self, name: str, queue: Record, nodes: Mapping[str, Record]) -> Iterable[str]:
        """Name the nodes on which an execution queue runs its jobs."""

    def inventory_commands(self) -> Mapping[str, str]:
        return {"server": "qstat -B -f", "queues": "qstat -Q -f", "nodes": "pbsnodes -a"}

    def parse_inventory(self, replies: Mapping[str, Reply]) -> Inventory:
        servers = read_records(whole_output(replies["server"], "qstat -B"), "Server: ")
        queues = read_records(whole_output(replies["queues"], "qstat -Q"), "Queue: ")
        nodes = read_records(whole_output(replies["nodes"], "pbsnodes"), "")
        if not (servers and queues):
            raise UnsoundReplyError("qstat listed no server or no queue")
        server = next(iter(servers.values()))
        return Inventory(
            queues=tuple(
                self._queue(name, queues, server, nodes)
                for name, queue in queues.items()
                if queue.get("from_route_only") != "True"
                and not re.fullmatch(r"[RSM]\d+", name)  # These queues are reservations.
            ),
            machines=tuple(self.machine(name, node) for name, node in nodes.items() if "state" in node),
            version=server.get("pbs_version"),
            max_array_size=integer(server.get(self.max_array_attribute)),
        )

    def _queue(
        self, name: str, queues: Mapping[str, Record], server: Record, nodes: Mapping[str, Record]
    ) -> Queue:
        queue = queues[name]
        ends = _execution_queues(name, queues)

        def limit(resource: str) -> int | None:
            """A routing queue takes what the most generous of its destinations does."""
            key = f"resources_max.{resource}"
            texts = [queue.get(key) or end.get(key) or server.get(key) for end in ends.values()]
            limits = [clock_seconds(text) or integer(text) for text in texts]
            return max(filter(None, limits)) if limits and all(limits) else None

        reached = {node for end in ends for node in self.members(end, ends[end], nodes)}
        counts = " ".join(each.get("state_count", "") for each in (ends | {name: queue}).values())
        pending = sum(map(int, re.findall(r"Queued:(\d{1,18})", counts)))
        shut = [word for word in ("enabled", "started") if queue.get(word) != "True"]
        return Queue(
            name=name,
            machines=tuple(node for node in nodes if node in reached and "state" in nodes[node]),
            is_default=name == server.get("default_queue"),
            closed=f"the queue is not {shut[0]}" if shut else None,
            max_walltime_s=limit("walltime"),
            max_nodes=limit("nodect"),
            max_cpus=limit("ncpus"),
            pending_jobs=pending,
            pending_cpus=pending,  # This is a lower bound: the true figure needs a list of all jobs.
        )

    def submission(self, request: Request) -> NativeSubmission:
        refuse_settings(request, self.name, "parallel_environment", "mpi_environment", "memory_unit")
        refuse_args(request, self.reserved_options)
        words = ["qsub", "-N", request.name, "-S", "/bin/sh", "-m", "n", "-j", "oe", "-o", "/dev/null"]
        words += self.options(request)
        if seconds := request.layout.walltime_s:
            words += ["-l", f"walltime={seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"]
        if request.settings.account:
            words += ["-A", request.settings.account]
        # qsub runs a copy of the file that it is given, in the home directory.
        stub = f"{request.token}.pbs"
        return NativeSubmission(
            shlex.join([*words, *request.settings.submit_args, stub]),
            {stub: f"#!/bin/sh\nexec /bin/sh {shlex.quote(request.script)}\n"},
        )

    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        ids = _SUBMITTED.findall(reply.stdout)
        if reply.status == 0 and ids and ("[]" in ids[-1]) == (request.tasks > 1):
            return Accepted(tuple(ids[-1].replace("[]", f"[{task}]") for task in range(1, request.tasks + 1)))
        if ids:
            return Doubtful(f"qsub named the job {ids[-1]}, but: {complaint(reply)}")
        # The usage text would crowd out the complaint before it.
        stderr = re.sub(r"(?s)(usage:).*", r"\1 qsub [options] script", reply.stderr)
        return sort_refusal(request, Reply(reply.status, reply.stdout, stderr), _REFUSALS)

    def status_command(self) -> str:
        # `qstat -u` cuts ids short, so qselect finds them. Array ids look like patterns, hence `set -f`.
        return (
            f'set -f; ids=$(qselect -u "$(id -un)") && echo {_SELECTED} $ids && '
            '{ [ -z "$ids" ] || qstat -f -t $ids; }'
        )

    def parse_status(self, reply: Reply) -> list[NativeJob]:
        """The listing is complete if each selected job is either listed or said to have gone since."""
        selected = re.search(rf"^{_SELECTED}(.*)\n", reply.stdout, re.MULTILINE)
        if not selected or reply.status not in (0, 35, 153) or not reply.stdout.endswith("\n"):
            raise UnsoundReplyError(f"listing the jobs failed: {complaint(reply)}")
        records = read_records(reply.stdout, "Job Id: ")
        gone = [word for line in reply.stderr.splitlines() if _GONE.search(line) for word in line.split()]
        # Torque lists the tasks of an array in place of the array.
        answered = {form for each in (*records, *gone) for form in _local_forms(each)}
        wanted = [each for each in selected[1].split() if re.fullmatch(_ID, each)]
        if missing := [each for each in wanted if each.partition(".")[0] not in answered]:
            raise UnsoundReplyError(f"qstat left out job {missing[0]}: {complaint(reply)}")
        return self._jobs(records)

    def history_command(self, jobs: Sequence[NativeJob], age_s: int) -> str | None:
        return f"qstat {self.history_options} {shlex.join(job.id for job in jobs)}" if jobs else None

    def parse_history(self, reply: Reply) -> list[NativeJob]:
        return [job for job in self._jobs(read_records(reply.stdout, "Job Id: ")) if job.phase is Phase.ENDED]

    def _jobs(self, records: Mapping[str, Record]) -> list[NativeJob]:
        jobs = []
        for job_id, job in records.items():
            array = records.get(_TASK.sub("[]", job_id), {})
            # PBS Pro holds an array as a whole, and goes on listing its tasks as queued.
            held = job.get("job_state") == "Q" and array.get("job_state") == "H"
            if "[]" not in job_id:
                jobs.append(self.job(job_id, array if held else job))
        return jobs

    def job(self, job_id: str, job: Record) -> NativeJob:
        state = job.get("job_state", "")
        phase = _PHASES.get(state, Phase.RUNNING)
        reason = job.get("comment", "") if state in _PHASES else f"state {state or 'not given'}"
        cause = self.cause(job) if phase is Phase.ENDED else None
        if phase is Phase.HELD and "too many failed attempts" in reason:
            phase, cause = Phase.STUCK, Cause.NOT_STARTED
        elif phase is Phase.HELD and job.get("Hold_Types") == "s" and "depend" in job:
            phase = Phase.PENDING
        elif phase is Phase.PENDING and reason.startswith("Can Never Run"):
            phase, cause = Phase.STUCK, Cause.REFUSED
        task = _TASK.search(job_id)
        return NativeJob(
            id=job_id,
            name=job.get("Job_Name", ""),
            task=int(task[1]) if task else 1,
            phase=phase,
            reason=reason,
            cause=cause,
            queue=job.get("queue"),
        )


def resource_word(name: str, what: str) -> str:
    """Check a name for use inside `-l`, where `:` and `+` would start another demand."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise InvalidError(f"{what} {name!r} cannot be passed on; use only letters, digits and . - _")
    return name


def memory_demand(request: Request, default_per: str) -> tuple[str, str]:
    """Return a demand such as `mem=4096mb`, and what it counts: a cpu, a node or the job."""
    resource = resource_word(request.settings.memory_resource or "mem", "`memory_resource`")
    per = request.settings.memory_per or ("cpu" if resource in ("pmem", "pvmem") else default_per)
    return f"{resource}={memory_mib(request.layout, per)}mb", per


def node_shares(request: Request) -> list[tuple[str | None, int, int]]:
    """Spread the tasks evenly, as entries of (host or None for any, nodes, tasks on each).

    Neither dialect can say "any of these machines", so the first allowed ones are named.
    """
    layout = request.layout
    each, more = divmod(max(layout.tasks, layout.nodes), layout.nodes)
    if not layout.hosts:
        shares = (more, each + 1), (layout.nodes - more, each)
        return [(None, nodes, tasks) for nodes, tasks in shares if nodes]
    if len(layout.hosts) < layout.nodes:
        raise InvalidError(f"{layout.nodes} nodes do not fit on {', '.join(layout.hosts)}; allow more hosts")
    hosts = host_choice(request)[0][: layout.nodes]
    return [(resource_word(host, "host"), 1, each + (place < more)) for place, host in enumerate(hosts)]


def _execution_queues(name: str, queues: Mapping[str, Record]) -> dict[str, Record]:
    """Find the queues in which a job submitted to this one may end up. Routes can form loops."""
    reached = [name]
    for source in reached:
        destinations = (each.partition("@")[0] for each in listed(queues[source].get("route_destinations")))
        reached += [each for each in destinations if each in queues and each not in reached]
    return {each: queues[each] for each in reached if queues[each].get("queue_type") != "Route"}


def _local_forms(job_id: str) -> tuple[str, str]:
    local = job_id.partition(".")[0]
    return local, _TASK.sub("[]", local)
