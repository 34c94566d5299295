"""On a plain host, jobs are background processes, which the engine keeps within its CPUs and memory."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from shlex import join, quote

from broker.adapters.base import Adapter, NativeSubmission, Request, UnsoundReplyError
from broker.adapters.replies import integer, real
from broker.model.errors import InvalidError
from broker.model.inventory import Inventory, Machine, Queue, canonical_arch
from broker.model.native import Accepted, Advice, Doubtful, NativeJob, Phase, Refused, Reply, SubmitOutcome
from broker.model.states import Cause
from broker.model.units import KIB

QUEUE = "default"

_DESCRIBE_HOST = """\
echo "name $(uname -n)"; echo "os $(uname -s)"; echo "version $(uname -r)"; echo "arch $(uname -m)"
echo "cpus $(OMP_NUM_THREADS= nproc || getconf _NPROCESSORS_ONLN || sysctl -n hw.ncpu)"
cat /proc/meminfo || echo "bytes $(sysctl -n hw.memsize || sysctl -n hw.physmem)"
read -r load _ </proc/loadavg && echo "load $load"
grep -E '^(physical id|cpu cores|siblings)' /proc/cpuinfo | sort -u
list_gpus | sed 's/^[^,]*, [^,]*, /gpu /'"""
_TASK = re.compile(r"\s*(\d+)\s+(\S+)\s+.*\bsh \./\S+ broker-(task|gpus|cgroup) (\w+) (\d{1,18})\s*")
_FUNCTIONS, _SUPERVISOR = (
    files(__package__).joinpath(name).read_text() for name in ("direct_host.sh", "direct_supervisor.sh")
)
_CPU_PERIOD_US = 100_000
_NO_FLOCK = "a plain host needs the program `flock` to give out its GPUs; install util-linux there"


class Direct(Adapter):
    name = "direct"
    detect_command = "true"
    id_expression = "$$"
    task_expression = "$3"
    hosts_command = "uname -n"
    has_queue = False

    def inventory_commands(self) -> Mapping[str, str]:
        return {"host": _FUNCTIONS + _DESCRIBE_HOST}

    def parse_inventory(self, replies: Mapping[str, Reply]) -> Inventory:
        text = replies["host"].stdout

        def values(key: str) -> list[str]:
            return re.findall(rf"^{key}[\s:]+(\S.*?)(?: kB)?$", text, re.MULTILINE)

        def number(key: str) -> int:
            return next(filter(None, map(integer, values(key))), 0)

        cpus = self.site.cpus or number("cpus")
        if not cpus or not all(map(values, ("name", "os", "version", "arch"))):
            raise UnsoundReplyError("the host does not say how many CPUs it has; set `cpus` in the config")
        physical = number("MemTotal") * KIB or number("bytes")
        gpus = Counter(name.lower().replace(" ", "-") for name in values("gpu"))
        cores = number("cpu cores")
        machine = Machine(
            name=values("name")[0],
            cpus=cpus,
            free_cpus=cpus,  # The engine subtracts what broker's own jobs take.
            memory_bytes=self.site.memory or physical or None,
            virtual_memory_bytes=physical + number("SwapTotal") * KIB or None,
            gpus=dict(gpus),
            free_gpus=gpus.total(),
            arch=canonical_arch(values("arch")[0]),
            os=values("os")[0].lower(),
            os_version=values("version")[0],
            sockets=len(values("physical id")) or None,
            cores_per_socket=cores or None,
            threads_per_core=number("siblings") // cores if cores else None,
            load=next(map(real, values("load")), None),
        )
        return Inventory(
            queues=(Queue(name=QUEUE, machines=(machine.name,), is_default=True),), machines=(machine,)
        )

    def submission(self, request: Request) -> NativeSubmission:
        settings = request.settings
        asked = {"submit_args": settings.submit_args, "qos": settings.qos, "reservation": request.reservation}
        if given := " or ".join(f"`{name}`" for name, value in asked.items() if value):
            raise InvalidError(f"a plain host has no scheduler, so it takes no {given}; leave that out")
        layout, runner = request.layout, quote("./" + request.script.rpartition("/")[2])
        limits = {
            "runner": runner,
            "cpu_max": "max" if layout.exclusive else f"'{layout.cpus * _CPU_PERIOD_US} {_CPU_PERIOD_US}'",
            "memory_max": layout.memory_per_node or "",
            "gpu_count": layout.gpus_per_node,
            "gpu_type": quote(layout.gpu_type or ""),
        }
        variables = "".join(f"{name}={value}\n" for name, value in limits.items())
        # After a lost reply, an earlier supervisor may be reading the file.
        write = f"printf %s {quote(variables + _FUNCTIONS + _SUPERVISOR)} >new.sh && mv new.sh supervisor.sh"
        if layout.gpus_per_node:
            choice = f"command -v flock >/dev/null || {{ echo {quote(_NO_FLOCK)} >&2; exit 1; }}; role=gpus\n"
        else:
            choice = "role=task; ! find_job_cgroups || role=cgroup\n" + "hide_gpus\n" * (not layout.exclusive)
        # The arguments are there for `ps` to show. A session of its own lets each job outlive the login.
        return NativeSubmission(
            f"{_FUNCTIONS}{choice}"
            f"script={runner}; [ $role = task ] || {{ {write} && script=./supervisor.sh; }} || exit\n"
            "detach=$(command -v setsid) || { detach=nohup; set -m; }; task=0\n"
            f"while [ $((task += 1)) -le {request.tasks} ]; do\n"
            f'  "$detach" sh "$script" broker-$role {request.token} $task </dev/null >/dev/null 2>&1 &\n'
            '  echo "started $!"\n'
            "done"
        )

    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        ids = re.findall(r"^started (\d+)$", reply.stdout, re.MULTILINE)
        if len(ids) == request.tasks:
            return Accepted(tuple(ids))
        if _NO_FLOCK in reply.stderr:
            return Refused(Advice.ELSEWHERE, _NO_FLOCK)
        return Doubtful(reply.stderr.strip() or f"only {len(ids)} of {request.tasks} jobs were started")

    def status_command(self) -> str:
        return "COLUMNS=500 ps -A -o pid= -o stat= -o args="

    def parse_status(self, reply: Reply) -> list[NativeJob]:
        if reply.status:
            raise UnsoundReplyError(f"`ps` failed: {reply.stderr.strip()}")
        found = [match.groups() for match in map(_TASK.fullmatch, reply.stdout.splitlines()) if match]
        started = {(token, task) for _, _, role, token, task in found if role == "task"}
        jobs = []
        for pid, state, role, token, task in found:
            if role == "task":
                phase = Phase.SUSPENDED if "T" in state else Phase.RUNNING
                jobs.append(NativeJob(id=pid, name=token, task=int(task), phase=phase))
            elif (token, task) not in started:  # A supervisor stands for its task until there is a runner.
                reason = "waiting for free GPUs" if role == "gpus" else ""
                jobs.append(NativeJob(id=pid, name=token, task=int(task), phase=Phase.PENDING, reason=reason))
        return jobs

    def history_command(self, jobs: Sequence[NativeJob], age_s: int) -> str | None:
        """A supervisor leaves its job's cgroup behind if the kernel has killed the runner too."""
        if self.site.host:
            return None
        calls = "".join(f"report_memory_kill {join((job.name, job.id, str(job.task)))}\n" for job in jobs)
        return f"{_FUNCTIONS}find_job_cgroups || exit 0\n{calls}"

    def parse_history(self, reply: Reply) -> list[NativeJob]:
        said = "the kernel killed its runner too"
        return [
            NativeJob(id=pid, name=token, task=int(task), phase=Phase.ENDED, cause=Cause.MEMORY, reason=said)
            for token, pid, task in re.findall(r"^killed (\w+) (\d+) (\d{1,18})$", reply.stdout, re.MULTILINE)
        ]

    def join_command(self, id: str, host: str) -> str:
        return "sh"

    def cancel_command(self, ids: Sequence[str]) -> str:
        return f"kill -KILL {join(ids)}"  # The runner's watcher then ends the job.
