"""This adapter serves IBM Spectrum LSF 10.1."""

import re
import shlex
from collections.abc import Mapping, Sequence
from math import ceil

from broker.adapters import lsf_inventory
from broker.adapters.base import Adapter, NativeSubmission, Request, UnsoundReplyError
from broker.adapters.replies import RefusalTable, complaint, integer, listed_rows, sort_refusal
from broker.adapters.requests import host_choice, memory_bytes, minutes, plain, refuse_args, refuse_settings
from broker.model.errors import InvalidError
from broker.model.inventory import Inventory
from broker.model.native import Accepted, Advice, NativeJob, Phase, Reply, SubmitOutcome
from broker.model.states import Cause
from broker.model.units import GIB, KIB, MIB

# The name is last because it can hold anything.
_FIELDS = "jobid jobindex stat exit_code queue exit_reason pend_reason job_name delimiter='^'"
_ROW = re.compile(r" *(\d+)\^(\d{1,18}|-)\^" + r"([^^]*)\^" * 5 + "(.*)")
_NO_JOBS = re.compile(r"^No (unfinished )?job found", re.MULTILINE)
_ACCOUNTED = re.compile(
    r"Job <(\d+)(?:\[(\d{1,18})\])?>, (?:Job Name <(.*?)>, )?.*?Status <(\w+)>, Queue <(.*?)>"
)
_UNITS = {"KB": KIB, "MB": MIB, "GB": GIB}

# UNKWN and ZOMBI are left out on purpose: the job's host is out of contact, and it may be running.
_PHASES = {
    **dict.fromkeys(("PEND", "PROV", "WAIT"), Phase.PENDING),
    "PSUSP": Phase.HELD,
    "RUN": Phase.RUNNING,
    **dict.fromkeys(("USUSP", "SSUSP"), Phase.SUSPENDED),
    **dict.fromkeys(("DONE", "EXIT", "PDONE", "PERR", "POST_DONE", "POST_ERR"), Phase.ENDED),
}
# bjobs gives the reason as a TERM_ word, or in the words after it.
_CAUSES = {
    r"TERM_(RUNLIMIT|CPULIMIT|DEADLINE)|run time limit|CPU usage limit": Cause.TIME_LIMIT,
    r"TERM_(MEMLIMIT|SWAP)|(memory|swap) usage limit": Cause.MEMORY,
    r"TERM_((FORCE_)?(OWNER|ADMIN)|BUCKET_KILL)|killed by (owner|root)": Cause.CANCELLED,
    r"TERM_PREEMPT|after preemption": Cause.PREEMPTED,
    r"TERM_(ZOMBIE|REMOVE_HUNG_JOB)": Cause.NODE_FAILURE,
    r"TERM_(CWD_NOTEXIST|PRE_EXEC_FAIL)": Cause.NOT_STARTED,
    r"TERM_EXTERNAL_SIGNAL": Cause.SIGNAL,
}
_REFUSALS: RefusalTable = (
    ("aborted by esub", Advice.ELSEWHERE),  # The words before this phrase are the site's own.
    ("library call|timed? ?out|End of file|XDR", None),  # "Job not submitted" follows a lost reply too.
    ("threshold reached|LSF (is down|daemon .* not responding)|Cannot create job info file", Advice.WAIT),
    ("usage:|illegal option|Bad (argument|resource requirement)|Syntax error", Advice.FAIL),
    ("Job not submitted", Advice.ELSEWHERE),
)
_RESERVED_OPTIONS = r"-(J|r|K|I[A-Za-z]*|pack|Q)$"


class Lsf(Adapter):
    name = "lsf"
    detect_command = "LSB_NTRIES=1 timeout 20 bqueues >/dev/null"
    id_expression = '$LSB_JOBID$([ "${LSB_JOBINDEX:-0}" = 0 ] || echo "[$LSB_JOBINDEX]")'
    task_expression = "$LSB_JOBINDEX"
    hosts_command = 'cat "$LSB_DJOB_HOSTFILE"'

    def _bounded(self, *words: str) -> str:
        """Add a timeout: LSF's commands retry for ever, so an abandoned bsub could submit hours later."""
        return f"LSB_NTRIES=1 timeout {max(int(self.site.timeout * 0.8), 1)} {shlex.join(words)}"

    def inventory_commands(self) -> Mapping[str, str]:
        commands = {name: self._bounded(*words.split()) for name, words in lsf_inventory.COMMANDS.items()}
        return commands | {"queues": commands["queues"] + ' -u "$(id -un)"'}

    def parse_inventory(self, replies: Mapping[str, Reply]) -> Inventory:
        return lsf_inventory.parse(replies)

    def submission(self, request: Request) -> NativeSubmission:
        refuse_settings(request, self.name, "parallel_environment", "mpi_environment")
        refuse_args(request, _RESERVED_OPTIONS)
        layout, settings = request.layout, request.settings
        name = f"{request.name}[1-{request.tasks}]" if request.tasks > 1 else request.name
        # LSF fills each host before the next, so few tasks would leave the last hosts out.
        slots = max(layout.cpus, (layout.nodes - 1) * layout.cpus_per_node + layout.cpus_per_task)
        memory = _memory(request)
        options = {
            "-J": name,
            "-q": plain(request.queue, "queue"),
            "-cwd": "/",
            "-o": "/dev/null",
            "-n": str(slots),
            "-R": _requirement(request, memory),
            "-M": memory if settings.memory_resource in (None, "mem") else None,
            "-gpu": _gpus(request),
            "-W": str(minutes(layout.walltime_s)) if layout.walltime_s else None,
            "-m": " ".join(host_choice(request)[0]),
            "-P": settings.account,
            "-sla": settings.qos,
            "-U": request.reservation,
        }
        words = [word for flag, value in options.items() if value for word in (flag, value)]
        words += ["-rn", *["-x"] * layout.exclusive, *settings.submit_args]
        # A stub script is used, because a path on the command line would pass through a second shell.
        stub = f"{request.token}.lsf"
        return NativeSubmission(
            f"{self._bounded('bsub', *words)} <{shlex.quote(stub)}",
            {stub: f"#!/bin/sh\nexec /bin/sh {shlex.quote(request.script)}\n"},
        )

    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        if job := re.search(r"Job <(\d+)> is submitted", reply.stdout + reply.stderr):
            tasks = range(1, request.tasks + 1)
            return Accepted(tuple(f"{job[1]}[{task}]" for task in tasks) if request.tasks > 1 else (job[1],))
        return sort_refusal(request, reply, _REFUSALS)

    def status_command(self) -> str:
        return self._bounded("bjobs", "-a", "-noheader", "-o", _FIELDS)

    def parse_status(self, reply: Reply) -> list[NativeJob]:
        said_none = _NO_JOBS.search(f"{reply.stdout}\n{reply.stderr}")
        if said_none and reply.status in (0, 255) and not _ROW.search(reply.stdout):
            return []
        rows = listed_rows(reply, "bjobs", _ROW)
        if not rows:
            raise UnsoundReplyError(
                f"bjobs listed no job, and did not say that there is none: {complaint(reply)}"
            )
        return [_job(*(field.strip().removeprefix("-") for field in row.groups())) for row in rows]

    def history_command(self, jobs: Sequence[NativeJob], age_s: int) -> str | None:
        return self._bounded("bacct", "-l", *(job.id for job in jobs)) if jobs else None

    def parse_history(self, reply: Reply) -> list[NativeJob]:
        jobs = []
        unfolded = re.sub(r"\r?\n {21}", "", reply.stdout)  # bacct folds lines in mid-word.
        for record in re.split(r"^(?=Job <)", unfolded, flags=re.MULTILINE):
            if head := _ACCOUNTED.match(record):
                number, index, name, state, queue = head.groups("")
                reason = "".join(re.findall(r"Completed <exit>; (.*?)\.?\s*$", record, re.MULTILINE))
                jobs.append(_job(number, index, state, "", queue, reason, "", name))
        return jobs

    def cancel_command(self, ids: Sequence[str]) -> str:
        # bkill exits 255 both for a job that is gone and for a controller that is down, so its words decide.
        return (
            f"said=$({self._bounded('bkill', *ids)} 2>&1) || "
            """{ ! printf '%s\\n' "$said" | grep -v '^Job <' >&2; }"""
        )

    def suspend_command(self, ids: Sequence[str]) -> str | None:
        return self._bounded("bstop", *ids)

    def resume_command(self, ids: Sequence[str]) -> str | None:
        return self._bounded("bresume", *ids)


def _job(
    number: str, index: str, state: str, code: str, queue: str, ending: str, waiting: str, name: str
) -> NativeJob:
    task = integer(index) or 0
    phase = _PHASES.get(state, Phase.RUNNING)
    cause = None
    if phase is Phase.ENDED:
        cause = next((cause for words, cause in _CAUSES.items() if re.search(words, ending)), None)
        if not cause and (state != "EXIT" or code.isdecimal()):
            cause = Cause.SIGNAL if (integer(code) or 0) > 128 else Cause.EXITED
    return NativeJob(
        id=f"{number}[{task}]" if task else number,
        name=name.removesuffix(f"[{task}]"),
        task=task or 1,
        phase=phase,
        reason=(ending or waiting.rstrip(";")) if state in _PHASES else f"state {state}",
        cause=cause,
        queue=queue or None,
    )


def _memory(request: Request) -> str | None:
    """Write the amount with its unit, unless `memory_unit` says that the site takes bare numbers."""
    if not request.layout.memory_per_node:
        return None
    unit = request.settings.memory_unit
    amount = ceil(memory_bytes(request.layout, request.settings.memory_per or "node") / _UNITS[unit or "MB"])
    return str(amount) if unit else f"{amount}MB"


def _requirement(request: Request, memory: str | None) -> str:
    layout, settings = request.layout, request.settings
    conditions = [plain(feature, "feature") for feature in layout.features]
    conditions += [f"hname!='{host}'" for host in host_choice(request)[1]]
    usage = [f"{plain(settings.memory_resource or 'mem', '`memory_resource`')}={memory}"] if memory else []
    if layout.gpus_per_node and settings.gpu_resource:
        usage.append(f"{plain(settings.gpu_resource, '`gpu_resource`')}={layout.gpus_per_node}")
    sections = {
        "select": " && ".join(conditions),
        "rusage": ":".join(usage),
        "span": f"ptile={layout.cpus_per_node}" if layout.nodes > 1 else "hosts=1",
    }
    return " ".join(f"{section}[{text}]" for section, text in sections.items() if text)


def _gpus(request: Request) -> str | None:
    layout = request.layout
    if layout.gpu_type and request.settings.gpu_resource:
        raise InvalidError(
            f"LSF takes the GPU type {layout.gpu_type} only with `bsub -gpu`; remove `gpu_resource`, or ask "
            "for the site's resource for that type as a feature"
        )
    if not layout.gpus_per_node or request.settings.gpu_resource:
        return None
    model = f":gmodel={plain(layout.gpu_type, 'GPU type')}" if layout.gpu_type else ""
    return f"num={layout.gpus_per_node}{model}"
