"""This adapter serves PBS Pro 13 and later, and OpenPBS."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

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
from broker.adapters.replies import complaint, integer
from broker.adapters.requests import refuse_settings
from broker.model.errors import InvalidError
from broker.model.indices import Indices
from broker.model.inventory import Machine
from broker.model.native import Advice, Refused, Reply, SubmitOutcome
from broker.model.sites import QueueSettings
from broker.model.states import Cause

_AVAILABLE = "resources_available."
_NOT_FEATURES = {"arch", "host", "vnode", "aoe", "eoe"}
_DELETED = "91"  # This is the substate of a deleted job.
_HOOK_REJECTED = 32  # qsub exits with this status, and prints the site's own words.

# The keys are values of `Exit_status`. Torque gives the same numbers other meanings.
_CAUSES = {
    **dict.fromkeys((-1, -2, -3, -10, -13, -16, -17, -21, -22, -23, -30), Cause.NOT_STARTED),
    **dict.fromkeys((-4, -14, -20), Cause.NODE_FAILURE),
    **dict.fromkeys((-26, -27), Cause.MEMORY),
    **dict.fromkeys((-28, -29), Cause.TIME_LIMIT),
}


class Pbs(PbsFamily):
    name = "pbs"
    detect_command = "qstat --version 2>&1 | grep -q '^pbs_version' && qstat -B >/dev/null"
    task_expression = "$PBS_ARRAY_INDEX"
    history_options = "-x -f"
    max_array_attribute = "max_array_size"
    reserved_options = r"-[NJrIXz]|--$|(-W)?block="

    def options(self, request: Request) -> list[str]:
        refuse_settings(request, self.name, "qos")
        # A reservation is a queue of its own. -f leaves no qsub daemon behind.
        words = ["-f", "-q", request.reservation.partition(".")[0] if request.reservation else request.queue]
        # An array must be rerunnable. A task that is run again finds its ticket gone.
        words += ["-J", f"1-{request.tasks}"] if request.tasks > 1 else ["-r", "n"]
        in_chunk, job_wide = _memory(request)
        extras = in_chunk + _gpus(request) + [_feature(name) for name in request.layout.features]
        cpus = request.layout.cpus_per_task
        chunks = (
            ":".join(
                [f"{nodes}:ncpus={tasks * cpus}:mpiprocs={tasks}:ompthreads={cpus}", *extras]
                + ([f"host={host}"] if host else [])
            )
            for host, nodes, tasks in node_shares(request)
        )
        words += ["-l", f"select={'+'.join(chunks)}", *job_wide]
        place = ["scatter"] * (request.layout.nodes > 1) + ["exclhost"] * request.layout.exclusive
        return [*words, "-l", f"place={':'.join(place)}"] if place else words

    def parse_submit(self, request: Request, reply: Reply) -> SubmitOutcome:
        if reply.status == _HOOK_REJECTED:
            return Refused(Advice.ELSEWHERE, complaint(reply))
        return super().parse_submit(request, reply)

    def cause(self, job: Record) -> Cause | None:
        if job.get("comment") == "Subjob finished":
            return None  # The server has dropped the record, and makes up an `Exit_status` of 0.
        status = integer(job.get("Exit_status"))
        if status in _CAUSES:
            return _CAUSES[status]
        if job.get("substate") == _DELETED:
            return Cause.CANCELLED
        if status is None or status < 0:
            return None
        return Cause.SIGNAL if status > 128 else Cause.EXITED

    def cancel_command(self, ids: Sequence[str]) -> str:
        # Each id gets its own call, because OpenPBS 23.06 has crashed on a list that held an unknown id.
        return (
            f"failed=0; for id in {shlex.join(_as_ranges(ids))}; do "
            'qdel "$id" || case $? in 35 | 153) ;; *) failed=1 ;; esac; done; [ $failed = 0 ]'
        )

    def machine(self, name: str, node: Record) -> Machine:
        has = {key.removeprefix(_AVAILABLE): text for key, text in node.items() if key.startswith(_AVAILABLE)}
        count_resource, type_resource = _gpu_resources(self.site)

        def unused(resource: str) -> int:
            left = (size(has.get(resource)) or 0) - (size(node.get(f"resources_assigned.{resource}")) or 0)
            return max(left, 0) if is_open(node) else 0

        memory, gpus = size(has.get("mem")), integer(has.get(count_resource))
        return Machine(
            name=name,
            cpus=integer(has.get("ncpus")) or 0,
            free_cpus=unused("ncpus"),
            state=machine_state(node),
            memory_bytes=memory,
            free_memory_bytes=unused("mem") if memory else None,
            virtual_memory_bytes=size(has.get("vmem")),
            gpus={has.get(type_resource, ""): gpus} if gpus else {},
            free_gpus=unused(count_resource),
            features=tuple(
                key if value == "True" else f"{key}={value}"
                for key in sorted(has.keys() - _NOT_FEATURES)
                for value in listed(has[key])
                if value not in ("False", "<various>") and size(value) is None
            ),
            os="linux" if has.get("arch", "").startswith("linux") else None,  # PBS's `arch` names the system.
        )

    def members(self, name: str, queue: Record, nodes: Mapping[str, Record]) -> Iterable[str]:
        """Sites tie nodes to a queue by name, or by a resource that the queue adds to every chunk."""
        tied = [host for host, node in nodes.items() if node.get("queue") == name]
        demands = {
            key.replace("default_chunk.", _AVAILABLE): value
            for key, value in queue.items()
            if key.startswith("default_chunk.") and size(value) is None and value != "False"
        }
        return [
            host
            for host in tied or (host for host, node in nodes.items() if "queue" not in node)
            if all(value in listed(nodes[host].get(key)) for key, value in demands.items())
        ]


def _memory(request: Request) -> tuple[list[str], list[str]]:
    """Return the memory demands for each chunk, and the qsub words for the whole job."""
    if not request.layout.memory_per_node:
        return [], []
    demand, per = memory_demand(request, "node")
    if per == "node":
        return [demand], []
    if (resource := demand.partition("=")[0]) in ("mem", "vmem"):
        raise InvalidError(
            f"PBS counts {resource} for each node; remove `memory_per`, or set `memory_resource` "
            f"to what this site counts for each {per}"
        )
    return [], ["-l", demand]


def _gpu_resources(settings: QueueSettings) -> tuple[str, str]:
    """Split `gpu_resource = "COUNT:TYPE"` into its two names. PBS has no standard resource for the type."""
    count, _, kind = (settings.gpu_resource or "ngpus").partition(":")
    return count, kind


def _gpus(request: Request) -> list[str]:
    layout = request.layout
    if not layout.gpus_per_node:
        return []
    count, kind = _gpu_resources(request.settings)
    demands = [f"{resource_word(count, '`gpu_resource`')}={layout.gpus_per_node}"]
    if layout.gpu_type and not kind:
        raise InvalidError(
            f"PBS has no standard way to ask for {layout.gpu_type} GPUs; name this site's resources for "
            'their number and type, as in `gpu_resource = "ngpus:gpu_model"`'
        )
    if layout.gpu_type:
        demands.append(
            f"{resource_word(kind, '`gpu_resource`')}={resource_word(layout.gpu_type, 'GPU type')}"
        )
    return demands


def _feature(feature: str) -> str:
    resource, _, value = feature.partition("=")
    return f"{resource_word(resource, 'feature')}={resource_word(value or 'True', 'feature')}"


def _as_ranges(ids: Sequence[str]) -> list[str]:
    """Merge consecutive tasks of an array into one id, such as `12[1-200].server`."""
    plain: list[str] = []
    arrays: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for job_id in ids:
        if task := re.fullmatch(r"(\d+)\[(\d{1,18})\](.*)", job_id):
            arrays[task[1], task[3]].append(int(task[2]))
        else:
            plain.append(job_id)
    return plain + [
        f"{array}[{run}]{server}"
        for (array, server), tasks in arrays.items()
        for run in str(Indices.of(tasks)).split(",")
    ]
