"""Build the `sbatch` command for a request."""

import re
import shlex
from collections.abc import Callable

from broker.adapters.base import Request
from broker.adapters.requests import host_choice, memory_mib, minutes, plain, refuse_args, refuse_settings
from broker.model.errors import InvalidError
from broker.model.resources import Aspect

_RESERVED_OPTIONS = r"-[JaMW]|--(job-name|array|clusters?|wait|wrap|requeue|test-only|quiet)(=|$)"


def sbatch_command(request: Request) -> str:
    refuse_settings(
        request, "Slurm", "parallel_environment", "mpi_environment", "memory_resource", "memory_unit"
    )
    refuse_args(request, _RESERVED_OPTIONS)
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
    words += ["--exclusive"] * (request.layout.exclusive and Aspect.EXCLUSIVE not in request.written)
    look_up, host_options = _host_options(request)
    rest = shlex.join([*request.written_words, *request.settings.submit_args, request.script])
    return look_up + " ".join([shlex.join(words), *host_options, rest])


def _resource_options(request: Request) -> dict[str, object]:
    """Build the options for those aspects that the job does not give in its own words."""
    layout = request.layout
    builders: dict[Aspect, Callable[[], dict[str, object]]] = {
        Aspect.CPUS: lambda: _cpu_options(request),
        Aspect.TIME: lambda: {"time": layout.walltime_s and minutes(layout.walltime_s)},
        Aspect.FEATURES: lambda: {"constraint": "&".join(plain(each, "feature") for each in layout.features)},
        Aspect.MEMORY: lambda: _memory_options(request),
        Aspect.GPUS: lambda: _gpu_options(request),
    }
    wanted = (build() for aspect, build in builders.items() if aspect not in request.written)
    return {option: value for options in wanted for option, value in options.items()}


def _cpu_options(request: Request) -> dict[str, object]:
    layout = request.layout
    # Since 23.11 the option also sets SLURM_TRES_PER_TASK, and srun then refuses any other count.
    is_asked = request.resources.cpus_per_task or layout.cpus_per_task > 1
    return {
        "nodes": layout.nodes,
        "ntasks": layout.tasks,
        "ntasks-per-node": layout.tasks_per_node if layout.nodes > 1 else None,
        "cpus-per-task": layout.cpus_per_task if is_asked else None,
    }


def _memory_options(request: Request) -> dict[str, object]:
    layout, settings = request.layout, request.settings
    if settings.memory_per == "job":
        raise InvalidError('Slurm does not count memory by the job; set `memory_per` to "node" or "cpu"')
    if not layout.memory_per_node:
        return {}
    per = settings.memory_per or "node"
    return {"mem-per-cpu" if per == "cpu" else "mem": f"{memory_mib(layout, per)}M"}


def _gpu_options(request: Request) -> dict[str, object]:
    layout = request.layout
    if not layout.gpus_per_node:
        return {}
    resource = plain(request.settings.gpu_resource or "gpu", "`gpu_resource`")
    kind = f":{plain(layout.gpu_type, 'GPU type')}" if layout.gpu_type else ""
    return {"gres": f"{resource}{kind}:{layout.gpus_per_node}"}


def _may_take_more_nodes(request: Request) -> bool:
    """Tell whether the job's own options leave Slurm free to use more nodes than the layout has."""
    words = request.written.get(Aspect.CPUS)
    return words is not None and (
        not request.resources.node_count or any(re.search(r"\d-\d", word) for word in words)
    )


def _host_options(request: Request) -> tuple[str, list[str]]:
    """Return `sh` text to run before sbatch, and sbatch's options as `sh` words."""
    only, avoid = host_choice(request)
    if not only:
        return "", [f"--exclude={','.join(avoid)}"] if avoid else []
    if len(only) <= request.layout.nodes and not _may_take_more_nodes(request):
        return "", [f"--nodelist={','.join(only)}"]
    # --nodelist means "all of these" before 23.02, so a choice among them excludes the rest.
    chosen = " ".join(f"-e {host}" for host in only)
    look_up = (
        f"nodes=$(sinfo --noheader --Node --partition={request.queue} --format=%N) || exit\n"
        f'others=$(echo "$nodes" | grep -vxF {chosen} | paste -sd, -)\n'
    )
    return look_up, ['${others:+"--exclude=$others"}']
