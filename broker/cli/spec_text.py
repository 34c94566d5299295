"""Format a job's description for `show` and `check`."""

import os
import shlex
import textwrap
from datetime import datetime

from broker.cli.output import shorten
from broker.model.environments import PROJECT_DIRECTORY, Environment
from broker.model.resources import Directives, Needs, Resources
from broker.model.spec import Array, Dependency, Input, JobSpec, Output, Stream, Workplace
from broker.model.units import format_duration, format_size, plural


def spec_fields(spec: JobSpec) -> dict[str, object]:
    """The caller must have redacted the spec's secrets."""
    needs = spec.needs
    fields: dict[str, object] = {
        "command": shlex.join(spec.command) + (" (once for each task)" if spec.launch else ""),
        "array": spec.array and _array(spec.array),
        "resources": ", ".join(_resources(spec.resources)),
    }
    usual = Needs()
    for name in needs.__struct_fields__:
        if (value := getattr(needs, name)) != getattr(usual, name):
            fields[name.replace("_", " ")] = _need(value)
    return fields | {
        "limits": ", ".join(f"{name} {value}" for name, value in spec.limits.items()),
        "environment": [f"{name}={value}" for name, value in spec.env.items()],
        **(_software(spec.environment) if spec.environment else {}),
        "directory": spec.directory,
        "runs in": _workplace(spec),
        "inputs": [_input(each) for each in spec.inputs if not _is_project_metadata(each)],
        "excluded": list(spec.exclude),
        "results go to": spec.out_dir,
        "outputs": [_output(each) for each in spec.outputs or ()],
        "credentials": [":".join(filter(None, (each.path, each.variable))) for each in spec.credentials],
        "stdin": _stream(spec.stdin),
        "stdout": _stream(spec.stdout),
        "stderr": "with stdout" if spec.join_streams else _stream(spec.stderr),
        "after": [_dependency(each) for each in spec.after],
        "hold": "submitted held" if spec.hold else None,
        "begin": _moment(spec.begin),
        "deadline": _moment(spec.deadline),
        "priority": spec.priority or None,
        "retries": spec.retries or None,
        "grows": "after a memory or time limit" if spec.grow else None,
        "signal": spec.alert and f"{spec.alert.signal}, {format_duration(spec.alert.before_s)} ahead",
        "checkpoint": ", ".join(spec.checkpoint),
        "continues until": spec.continue_until,
        "mail": spec.notice and (", ".join(spec.notice.addresses) or "the owner"),
        "notifies": list(spec.notify),
        "labels": [f"{name}={value}" for name, value in spec.labels.items()],
    }


def _need(value: object) -> object:
    match value:
        case Directives(scheduler=scheduler, items=items):
            words = [word for each in items for word in each.words]
            return f"{shlex.join(words)} (for {scheduler})" if words else None
        case tuple():
            return ", ".join(value)
    return "yes" if value is True else value


def _software(environment: Environment) -> dict[str, object]:
    version = f", with Python {environment.python}" if environment.python else ""
    versions = textwrap.wrap(
        " ".join(environment.versions), 90, break_long_words=False, break_on_hyphens=False
    )
    return {environment.kind: environment.source + version, "versions": versions}


def _is_project_metadata(each: Input) -> bool:
    return each.source is None and (each.name or "").startswith(f"{PROJECT_DIRECTORY}/")


def _resources(asked: Resources) -> list[str]:
    gpu = " ".join(filter(None, (asked.gpu_type, "GPU")))
    parts = [
        asked.total_cpus and plural(asked.total_cpus, "CPU"),
        asked.task_count > 1 and plural(asked.task_count, "task"),
        asked.nodes and plural(asked.nodes, "node"),
        asked.tasks_per_node and f"{plural(asked.tasks_per_node, 'task')} a node",
        asked.memory_per_node and f"{format_size(asked.memory_per_node)} a node",
        asked.memory_total and f"{format_size(asked.memory_total)} in all",
        asked.gpus_per_node and f"{plural(asked.gpus_per_node, gpu)} a node",
        asked.walltime_s and f"for {format_duration(asked.walltime_s)}",
        asked.exclusive and "exclusive",
        *(f"feature {name}" for name in asked.features),
    ]
    return [str(part) for part in parts if part]


def _array(array: Array) -> str:
    throttle = f", {array.throttle} at a time" if array.throttle else ""
    columns = f", with {', '.join(array.columns)}" if array.columns else ""
    return f"{plural(len(array.indices), 'job')} ({shorten(str(array.indices), 60)}){throttle}{columns}"


def _workplace(spec: JobSpec) -> str | None:
    if spec.workplace is Workplace.IN_PLACE:
        return f"{spec.workdir or 'the submit directory'}, in place"
    if spec.workplace is Workplace.SITE_DIR:
        return f"{spec.workdir} at the site"
    return spec.workdir and f"{spec.workdir} in its private directory"


def _input(each: Input) -> str:
    if each.source is None:
        return f"{each.name} (its text travels with the job)"
    name = f" as {each.name}" if each.name not in (None, each.source) else ""
    return each.source + name + " (read when the job is sent)" * each.late


def _output(each: Output) -> str:
    target = f" to {each.target}" if each.target else ""
    return each.name + target + (" (if there)" if each.optional else "")


def _stream(stream: Stream | None) -> str | None:
    if not stream:
        return None
    is_default = os.path.normpath(stream.path) == "."
    path = "a file in its directory" if is_default else stream.path
    return path + (" at the site" if stream.at_site else "")


def _dependency(each: Dependency) -> str:
    parent = f"job {each.job}" if each.sibling is None else f"job {each.sibling + 1} of the file"
    return f"{parent} {'has ended' if each.any_end else 'is done'}{', by index' if each.by_index else ''}"


def _moment(epoch_s: float | None) -> str | None:
    return None if epoch_s is None else f"{datetime.fromtimestamp(epoch_s):%Y-%m-%d %H:%M:%S}"
