"""On a plain host, jobs are background processes, which the engine keeps within its CPUs and memory."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from shlex import join, quote

from broker.adapters.base import Adapter, NativeSubmission, Request, UnsoundReplyError
from broker.adapters.replies import integer, real
from broker.model.errors import InvalidError
from broker.model.inventory import Inventory, Machine, Queue, canonical_arch
from broker.model.native import Accepted, Doubtful, NativeJob, Phase, Reply, SubmitOutcome
from broker.model.units import KIB

QUEUE = "default"

_DESCRIBE_HOST = """\
echo "name $(uname -n)"; echo "os $(uname -s)"; echo "version $(uname -r)"; echo "arch $(uname -m)"
echo "cpus $(OMP_NUM_THREADS= nproc || getconf _NPROCESSORS_ONLN || sysctl -n hw.ncpu)"
cat /proc/meminfo || echo "bytes $(sysctl -n hw.memsize || sysctl -n hw.physmem)"
read -r load _ </proc/loadavg && echo "load $load"
grep -E '^(physical id|cpu cores|siblings)' /proc/cpuinfo | sort -u
nvidia-smi --query-gpu=name --format=csv,noheader | sed 's/^/gpu /'"""
_TASK = re.compile(r"\s*(\d+)\s+(\S+)\s+.*\bsh \./\S+ broker-task (\w+) (\d{1,18})\s*")


class Direct(Adapter):
    name = "direct"
    detect_command = "true"
    id_expression = "$$"
    task_expression = "$3"
    hosts_command = "uname -n"
    has_queue = False

    def inventory_commands(self) -> Mapping[str, str]:
        return {"host": _DESCRIBE_HOST}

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
        gpus = Counter(name.lower().replace(" ", "-") for name in values("gpu") if "failed" not in name)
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
        runner = quote("./" + request.script.rpartition("/")[2])
        # The arguments are there for `ps` to show. A session of its own lets each job outlive the login.
        return NativeSubmission(
            "detach=$(command -v setsid) || { detach=nohup; set -m; }; task=0\n"
            f"while [ $((task += 1)) -le {request.tasks} ]; do\n"
            f'  "$detach" sh {runner} broker-task {request.token} $task </dev/null >/dev/null 2>&1 &\n'
            '  echo "started $!"\n'
            "done"
        )

    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        ids = re.findall(r"^started (\d+)$", reply.stdout, re.MULTILINE)
        if len(ids) == request.tasks:
            return Accepted(tuple(ids))
        return Doubtful(reply.stderr.strip() or f"only {len(ids)} of {request.tasks} jobs were started")

    def status_command(self) -> str:
        return "COLUMNS=500 ps -A -o pid= -o stat= -o args="

    def parse_status(self, reply: Reply) -> list[NativeJob]:
        if reply.status:
            raise UnsoundReplyError(f"`ps` failed: {reply.stderr.strip()}")
        tasks = filter(None, map(_TASK.fullmatch, reply.stdout.splitlines()))
        return [
            NativeJob(
                id=pid, name=token, task=int(task), phase=Phase.SUSPENDED if "T" in state else Phase.RUNNING
            )
            for pid, state, token, task in (match.groups() for match in tasks)
        ]

    def join_command(self, id: str, host: str) -> str:
        return "sh"

    def cancel_command(self, ids: Sequence[str]) -> str:
        return f"kill -KILL {join(ids)}"  # The runner's watcher then ends the job.
