"""The `sbatch` and `srun` commands for a request."""

import shlex

from broker.adapters.base import Request
from broker.adapters.requests import (
    host_choice,
    mebibytes,
    minutes,
    plain,
    refuse_settings,
    refuse_submit_args,
)
from broker.model.errors import InvalidError
from broker.model.resources import Layout

_RESERVED_OPTIONS = r"-[JaMW]|--(job-name|array|clusters?|wait|wrap|requeue|test-only|quiet)(=|$)"


def sbatch_command(request: Request) -> str:
    refuse_settings(
        request, "Slurm", "parallel_environment", "mpi_environment", "memory_resource", "memory_unit"
    )
    refuse_submit_args(request, _RESERVED_OPTIONS)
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
    words += ["--exclusive"] * request.layout.exclusive
    look_up, host_options = _host_options(request)
    rest = shlex.join([*request.settings.submit_args, request.script])
    return look_up + " ".join([shlex.join(words), *host_options, rest])


def launcher(layout: Layout) -> str:
    # In 22.05 and 23.02, srun does not inherit --cpus-per-task.
    return f"srun --ntasks={layout.tasks} --cpus-per-task={layout.cpus_per_task}"


def _resource_options(request: Request) -> dict[str, object]:
    layout, settings = request.layout, request.settings
    options: dict[str, object] = {
        "nodes": layout.nodes,
        "ntasks": layout.tasks,
        "ntasks-per-node": layout.tasks_per_node if layout.nodes > 1 else None,
        "cpus-per-task": layout.cpus_per_task,
        "time": layout.walltime_s and minutes(layout.walltime_s),
        "constraint": "&".join(plain(feature, "feature") for feature in layout.features),
    }
    if settings.memory_per == "job":
        raise InvalidError('Slurm does not count memory by the job; set `memory_per` to "node" or "cpu"')
    if layout.memory_per_node and settings.memory_per == "cpu":
        options["mem-per-cpu"] = f"{mebibytes(layout.memory_per_node, layout.cpus_per_node)}M"
    elif layout.memory_per_node:
        options["mem"] = f"{mebibytes(layout.memory_per_node)}M"
    if layout.gpus_per_node:
        resource = plain(settings.gpu_resource or "gpu", "`gpu_resource`")
        kind = f":{plain(layout.gpu_type, 'GPU type')}" if layout.gpu_type else ""
        options["gres"] = f"{resource}{kind}:{layout.gpus_per_node}"
    return options


def _host_options(request: Request) -> tuple[str, list[str]]:
    """`sh` text to run before sbatch, and its options, as `sh` words."""
    only, avoid = host_choice(request)
    if not only:
        return "", [f"--exclude={','.join(avoid)}"] if avoid else []
    if len(only) <= request.layout.nodes:
        return "", [f"--nodelist={','.join(only)}"]
    # --nodelist means "all of these" before 23.02, so a choice among them excludes the rest.
    chosen = " ".join(f"-e {host}" for host in only)
    look_up = (
        f"nodes=$(sinfo --noheader --Node --partition={request.queue} --format=%N) || exit\n"
        f'others=$(echo "$nodes" | grep -vxF {chosen} | paste -sd, -)\n'
    )
    return look_up, ['${others:+"--exclude=$others"}']
