"""Run one script twice: by a native submit after a login, and through broker. Then compare what it saw."""

import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from msgspec.structs import replace

from broker.cli.job_spec import read_job_file
from broker.model.errors import FitsNowhereError, InvalidError
from tests.drmaa.wire import Session
from tests.lab import lab
from tests.system.harness import Installation

# Each line of a report is `KIND NAME=VALUE`. The name of its file shows that the index was right.
_PROBE = r"""
exec >"report.$index" 2>&1
while IFS= read -r -d '' pair; do echo "variable ${pair//$'\n'/ }"; done < <(env -0)
echo "shell module=$(type -t module)"
echo "shell umask=$(umask)"
echo "shell limits=$(ulimit -Sa | grep -E 'stack|open files|cpu time|file size|virtual' | xargs)"
"""
_SLURM = rf"""index=${{SLURM_ARRAY_TASK_ID:-single}}{_PROBE}
scontrol show job "$SLURM_JOB_ID" | awk '/^JobId/ && seen++ {{ exit }} 1' |
    grep -oE '[^ =]+=[^ ]*' | sed 's/^/record /'
echo "answer squeue=$(squeue -h -j "$SLURM_JOB_ID" -o '%l %m %f %b %P' | sort -u)"
echo "srun tasks=$(srun sh -c 'echo $SLURM_PROCID:$SLURM_CPUS_PER_TASK' 2>&1 | sort | xargs)"
"""
_GRID_ENGINE = rf"""index=${{SGE_TASK_ID/undefined/single}}{_PROBE}
qstat -j "$JOB_ID" | sed -nE 's/^([a-z_ -]+): +(.*)/record \1=\2/p'
[ -z "$PE_HOSTFILE" ] || echo "answer hosts=$(cut -d' ' -f2,3 "$PE_HOSTFILE")"
"""
# A DRMAA job's JOB_ID and SGE_TASK_ID are those that the library gave to its caller.
_NATIVE_IDS = 'JOB_ID=$(basename "${SGE_JOB_SPOOL_DIR%.*}") SGE_TASK_ID=undefined\n'

# The differences that docs/batch-scripts.md allows, by the first cell of its table's rows.
ALLOWED = {
    "name": "record (JobName|job_name)|variable (REQNAME|REQUEST)",
    "streams": "record (StdOut|StdErr|std..._path_list|merge)|variable SGE_STD..._PATH",
    "directory": "record (WorkDir|cwd|sge_o_workdir)|variable OLDPWD",
    "script": "record (Command|script_file|shell_list|SubmitLine)|variable (SHLVL|_)",
    "array": "record (ArrayJobId|ArrayTaskId|ArrayTaskThrottle|job-array tasks)",
    "requeue": "record (Requeue|restart)",
    "queue": "record (hard_queue_list|verify_suitable_queues)",
    "variables": "record env_list|variable (BROKER_.*|SLURM_EXPORT_ENV|SLURM_GET_USER_ENV)",
}
# These differ between any two native runs. They must still be there in both, or in neither.
_OF_ONE_RUN = re.compile(
    r"record (JobId|Priority|\w+Time|LastSchedEval|Scheduler|AllocNode:Sid|NodeList|BatchHost"
    r"|job_number|exec_file|submission_time)"
    r"|variable (PWD|HOSTNAME|SSH_\w+|TMP|TMPDIR|JOB_ID|JOB_SCRIPT|PE_HOSTFILE|SGE_JOB_SPOOL_DIR"
    r"|SGE_O_WORKDIR|SGE_CWD_PATH|SLURMD_NODENAME|CUDA_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
    r"|ROCR_VISIBLE_DEVICES|ZE_AFFINITY_MASK"
    r"|SLURM_(JOB_?ID|ARRAY_JOB_ID|(JOB_)?NODELIST|SUBMIT_DIR|TASK_PID|TOPOLOGY_ADDR|JOB_GPUS|JOB_\w+_TIME))"
)
# These follow from the nodes that happen to be free, if the request leaves their number open.
_OF_THE_NODES = re.compile(
    r"record (NumNodes|TRES|AllocTRES)"
    r"|variable SLURM_(NNODES|JOB_NUM_NODES|TASKS_PER_NODE|JOB_CPUS_PER_NODE|CPUS_ON_NODE)"
)
# docs/drmaa.md lists these.
_FOR_DRMAA = re.compile(
    r"variable (JOB_ID|JOB_NAME|NSLOTS|SGE_(TASK_ID|O_WORKDIR|CWD_PATH)|SLURM_JOB_NAME|SLURM_SUBMIT_DIR)"
)


class Case(NamedTuple):
    site: str
    options: str
    way: str = "script"  # or "array", or "drmaa"

    @property
    def is_slurm(self):
        return self.site != "sge"

    @property
    def script(self):
        prefix, array, body = (
            ("#SBATCH", "-a 3-7:4", _SLURM) if self.is_slurm else ("#$", "-t 3-7:4", _GRID_ENGINE)
        )
        lines = [self.options, self.usual, array * (self.way == "array")] if self.way != "drmaa" else []
        if self.way == "drmaa" and not self.is_slurm:
            body = _NATIVE_IDS + body
        return "\n".join(["#!/bin/bash", *(f"{prefix} {line}" for line in lines if line), body, "echo end"])

    @property
    def usual(self):
        """Each names its queue, since broker would choose the one that is free."""
        if self.site == "centre":
            return "-p batch -A lab"
        return "-p short" if self.is_slurm else "-q short -cwd -S /bin/bash"

    @property
    def reports(self):
        return ["report.3", "report.7"] if self.way == "array" else ["report.single"]

    @property
    def leaves_nodes_open(self):
        fixed = re.search(r"(-N ?|--nodes[= ])\d+( |$)", self.options)
        return self.is_slurm and not fixed and bool(re.search(r"-N|-n |--n|--gpus", self.options))


def differences(daemon, directory, cases, at_once=4):
    """A line for each difference."""

    def compare(number, case):
        work = directory / str(number)
        work.mkdir()
        with ThreadPoolExecutor(1) as pool:
            native = pool.submit(_natively, case)
            ours = _through_broker(Installation(daemon.home, work), case)
        return _compare(case, native.result(), ours)

    with ThreadPoolExecutor(at_once) as pool:
        found = pool.map(compare, range(len(cases)), cases)
        return "\n".join(
            f"{case}: {key}: natively {native!r}, through broker {ours!r}"
            for case, each in zip(cases, found, strict=True)
            for key, (native, ours) in each.items()
        )


def _natively(case):
    """The reports by name, or the scheduler's refusal."""
    options = f"{case.options} {case.usual}" if case.way == "drmaa" else ""
    submit = f"{'sbatch' if case.is_slurm else 'qsub'} {options} probe.sh"
    ended = " && ".join(f"grep -qsx end {name}" for name in case.reports)
    reply = lab.ssh(
        case.site,
        f"""cd "$(mktemp -d "$HOME/native.XXXXXX")" && trap 'rm -rf "$PWD"' EXIT || exit
printf %s {shlex.quote(case.script)} >probe.sh
until bash -lic {shlex.quote(submit)} >said 2>&1; do
    grep -q MaxSubmitJob said || {{ cat said; exit 3; }}
    sleep 1
done
until {ended}; do sleep 0.2; done
tail -vn +1 report.*""",
        timeout=600,
    )
    if reply.status == 3:
        return reply.stdout
    assert reply.status == 0, reply.stderr
    _, *parts = re.split(r"^==> (\S+) <==$", reply.stdout, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _through_broker(broker, case):
    (broker.directory / "probe.sh").write_text(case.script)
    (broker.directory / "probe.sh").chmod(0o755)
    if case.way == "drmaa":
        native = f"--staged --site {case.site} {case.options} {case.usual}"
        job = Session(broker).run("./probe.sh", native_specification=native)
    else:
        try:  # not by the command, whose start would cost more than the job
            [spec] = read_job_file(str(broker.directory / "probe.sh")).jobs
            needs = replace(spec.needs, sites=(case.site,))
            job = broker.client.submit(replace(spec, needs=needs, directory=str(broker.directory)))
        except (FitsNowhereError, InvalidError) as refusal:
            return str(refusal)
    for each in broker.client.wait(job):
        if each.state != "done":
            return each.reason
    return {path.name: path.read_text() for path in broker.directory.glob("report.*")}


def _compare(case, native, ours):
    if isinstance(native, str) or isinstance(ours, str):
        refusals = tuple(each if isinstance(each, str) else None for each in (native, ours))
        return {} if all(refusals) and "no-such" in case.options else {"refusal": refusals}
    if sorted(native) != sorted(ours):
        return {"files": (sorted(native), sorted(ours))}
    found = {}
    for name in case.reports:
        one, other = _facts(case, native[name]), _facts(case, ours[name])
        assert "variable HOME" in one and any(key.startswith("record ") for key in one), native[name]
        if not case.is_slurm:  # Grid Engine passes on none of the login's variables, and broker does
            one = {key: value for key, value in _at_login(case).items() if key in other} | one
        found |= {
            key: (one.get(key), other.get(key)) for key in one | other if one.get(key) != other.get(key)
        }
    return found


def _at_login(case):
    variables = lab.ssh(case.site, "bash -lic 'env -0'").stdout.replace("\n", " ").split("\0")
    return _facts(case, "\n".join(f"variable {each}" for each in variables if each))


def _facts(case, report):
    facts = {}
    for key, _, value in (line.partition("=") for line in report.splitlines() if line):
        if re.fullmatch("|".join(ALLOWED.values()), key) or (
            case.way == "drmaa" and _FOR_DRMAA.fullmatch(key)
        ):
            continue
        # Grid Engine adds this line while any queue is full, whoever fills it. It says nothing of the job.
        if key == "record scheduling info":
            continue
        varies = _OF_ONE_RUN.fullmatch(key) or (case.leaves_nodes_open and _OF_THE_NODES.fullmatch(key))
        facts[key] = (
            "set" if varies else sorted(value.split(",")) if key == "record hard resource_list" else value
        )
    return facts
