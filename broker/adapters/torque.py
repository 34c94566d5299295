"""This adapter serves Torque 4 to 6, with its own scheduler, Maui or Moab."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from broker.adapters.base import Request
from broker.adapters.pbs_family import (
    PbsFamily,
    Record,
    is_open,
    listed,
    machine_state,
    memory_demand,
    node_shares,
    resource_word,
    size,
)
from broker.adapters.replies import integer, real
from broker.model.errors import InvalidError
from broker.model.inventory import Machine, canonical_arch
from broker.model.native import NativeJob
from broker.model.states import Cause

# The keys are values of `exit_status`. PBS Pro gives the same numbers other meanings.
_CAUSES: dict[int, Cause] = {
    **dict.fromkeys((-1, -2, -3, -8, -9, -13), Cause.NOT_STARTED),
    -4: Cause.NODE_FAILURE,
    -10: Cause.MEMORY,
    -11: Cause.TIME_LIMIT,
    -12: Cause.TIME_LIMIT,
    271: Cause.CANCELLED,  # This is 256 plus the TERM that qdel sends.
}
# This matches one job's CPUs in a node's `jobs`: `3/ID` up to Torque 4, and `0-2,5/ID` since.
_SLOTS = re.compile(r"(?:^|,)\s*((?:\d{1,18}(?:-\d{1,18})?,)*\d{1,18}(?:-\d{1,18})?)/")


class Torque(PbsFamily):
    name = "torque"
    detect_command = "qstat --version 2>&1 | grep -qi '^version:' && qstat -B >/dev/null"
    task_expression = "$PBS_ARRAYID"
    history_options = "-f"  # A job stays listed for `keep_completed` seconds.
    max_array_attribute = "max_job_array_size"
    reserved_options = r"-[NtrIXxz]"

    def options(self, request: Request) -> list[str]:
        layout, settings = request.layout, request.settings
        words = ["-q", request.queue, "-r", "n"]
        if request.tasks > 1:
            words += ["-t", f"1-{request.tasks}"]
        if layout.exclusive:
            words.append("-n")
        extras = [resource_word(feature, "feature") for feature in layout.features]
        if layout.gpus_per_node:
            resource = resource_word(settings.gpu_resource or "gpus", "`gpu_resource`")
            extras.insert(0, f"{resource}={layout.gpus_per_node}")
        if layout.gpu_type:
            raise InvalidError(
                f"Torque cannot ask for {layout.gpu_type} GPUs; ask for the site's node property for them "
                "as a feature"
            )
        shares = (
            ":".join([f"{host or nodes}:ppn={tasks * layout.cpus_per_task}", *extras])
            for host, nodes, tasks in node_shares(request)
        )
        words += ["-l", f"nodes={'+'.join(shares)}"]
        if layout.memory_per_node:
            words += ["-l", memory_demand(request, "job")[0]]
        if settings.qos:
            words += ["-l", f"qos={resource_word(settings.qos, '`qos`')}"]
        if request.reservation:
            words += ["-l", f"advres={resource_word(request.reservation, 'reservation')}"]
        return words

    def job(self, job_id: str, job: Record) -> NativeJob:
        read = super().job(job_id, job)
        # The server appends each task's index to the array's name.
        return replace(read, name=read.name.removesuffix(f"-{read.task}")) if "[" in job_id else read

    def cause(self, job: Record) -> Cause | None:
        status = integer(job.get("exit_status"))
        if status is None:
            return Cause.CANCELLED  # The job never started.
        if status in _CAUSES:
            return _CAUSES[status]
        if status < 0:
            return None
        return Cause.SIGNAL if status > 128 else Cause.EXITED

    def cancel_command(self, ids: Sequence[str]) -> str:
        # qdel goes on after an id that is unknown (153) or complete (170).
        return f"qdel {shlex.join(ids)} || case $? in 153 | 170) ;; *) false ;; esac"

    def machine(self, name: str, node: Record) -> Machine:
        status = dict(part.partition("=")[::2] for part in listed(node.get("status")))
        uname = status.get("uname", "").split()
        system, release, processor = (uname[0], uname[2], uname[-1]) if len(uname) > 3 else (None,) * 3
        cpus, gpus = integer(node.get("np")) or 0, integer(node.get("gpus")) or 0
        runs = [run.split("-") for slots in _SLOTS.findall(node.get("jobs", "")) for run in slots.split(",")]
        busy = sum(int(run[-1]) - int(run[0]) + 1 for run in runs)
        busy_gpus = len(re.findall(r"gpu_state=(?:Exclusive|Shared)", node.get("gpu_status", "")))
        return Machine(
            name=name,
            cpus=cpus,
            free_cpus=max(cpus - busy, 0) if is_open(node) else 0,
            state=machine_state(node),
            memory_bytes=size(status.get("physmem")),
            virtual_memory_bytes=size(status.get("totmem")),
            gpus={"": gpus} if gpus else {},
            free_gpus=max(gpus - busy_gpus, 0) if is_open(node) else 0,
            features=tuple(listed(node.get("properties"))),
            arch=processor and canonical_arch(processor),
            os=system and system.lower(),
            os_version=release,
            sockets=integer(node.get("total_sockets")),
            load=real(status.get("loadave")),
        )

    def members(self, name: str, queue: Record, nodes: Mapping[str, Record]) -> Iterable[str]:
        needed = set(filter(None, queue.get("resources_default.neednodes", "").split(":")))
        return [host for host, node in nodes.items() if needed <= set(listed(node.get("properties")))]
