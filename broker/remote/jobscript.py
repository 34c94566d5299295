"""Writes `job.sh`, which describes one attempt as `sh` functions for the runner and `start.sh`."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from shlex import join, quote

from broker.adapters.base import Adapter
from broker.adapters.requests import as_written
from broker.model.actions import AttemptSpec
from broker.model.environments import PROJECT_DIRECTORY
from broker.model.records import Allocation
from broker.model.resources import Aspect
from broker.model.sites import SiteSettings, site_name_of
from broker.model.spec import Fact, JobSpec, Limit, Stream, Workplace
from broker.model.spool import output_root, owner_tag, private_inputs
from broker.model.units import KIB
from broker.remote.outputs import output_words

_SLURM_ARRAY = ("ID", "COUNT", "MIN", "MAX", "STEP")
_ULIMIT = {
    Limit.CORE_SIZE: "broker_limit_blocks -c {count}",
    Limit.FILE_SIZE: "broker_limit_blocks -f {count}",
    Limit.CPU_TIME: "ulimit -t {count}",
    Limit.OPEN_FILES: "ulimit -n {count}",
    Limit.PROCESSES: "ulimit -u {count} 2>/dev/null || ulimit -p {count}",  # dash calls it -p.
    Limit.DATA_SIZE: "ulimit -d {kib}",
    Limit.LOCKED_MEMORY: "ulimit -l {kib}",
    Limit.STACK_SIZE: "ulimit -s {kib}",
    Limit.VIRTUAL_MEMORY: "ulimit -v {kib}",
}
_SUBMIT_COMMANDS = {
    "slurm": "sbatch",
    "gridengine": "qsub",
    "pbs": "qsub",
    "torque": "qsub",
    "lsf": "bsub",
    "htcondor": "condor_submit",
}
_MENTION = re.compile(rf"\b(requeue|{'|'.join(_SUBMIT_COMMANDS.values())})\b")
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)


def job_script(attempt: AttemptSpec, allocation: Allocation, adapter: Adapter) -> str:
    spec, written = attempt.spec, as_written(allocation.shape, allocation.layout, adapter.name)
    steps = [
        *_facts(attempt, allocation, adapter),
        *_find_environment(spec, allocation),
        *_enter_directory(spec),
        *_open_streams(attempt),
        *_set_up_software(spec, adapter),
        *_activate_environment(spec, allocation, adapter),
        *_set_limits(spec, written),
        *_set_variables(attempt, adapter, written),
        *_complete_environment(spec),
        *_intercept_calls(attempt, adapter),
        "trap - EXIT",
        *_look_for_program(spec),
        _execute(spec, allocation, adapter),
    ]
    # Most `software` lines, and conda's activation scripts, are written for bash.
    wants_bash = spec.needs.software or (spec.environment and spec.environment.kind != "python")
    shell = "$(command -v bash || echo sh)" if wants_bash else "sh"
    outputs = f'outputs() {{ "$1" {output_words(spec, ".")}; }}'
    simple = ["broker_is_simple=1"] if _is_simple(spec, allocation) else []
    lines = [f"job_shell={shell}", *simple, outputs, *_continuation(spec), "start() {", *steps, "}"]
    return "\n".join(lines) + "\n"


def _is_simple(spec: JobSpec, allocation: Allocation) -> bool:
    """Tell whether the set-up starts no program and cannot wait, so that it needs no process group yet.

    Such a job starts in a subshell of the runner, and its variables and limits apply to `setsid` too.
    """
    return not (
        spec.workplace is not Workplace.STAGED
        or allocation.layout.nodes > 1
        or spec.needs.software
        or spec.environment
        or spec.limits
        or any(stream and stream.at_site for stream in (spec.stdin, spec.stdout, spec.stderr))
        or any(name == "PATH" or name.startswith("LD_") for name in spec.env)
    )


def _continuation(spec: JobSpec) -> Iterator[str]:
    if alert := spec.alert:
        yield f"warn_before={alert.before_s} warn_signal={alert.signal}:{alert.to}"
    if spec.continue_until:
        look = f"{_enter(spec, '.')} && [ -e ./{quote(spec.continue_until)} ]"
        yield f"goal=is_finished; is_finished() {{ {look}; }}"


def _step(failure: str, command: str) -> str:
    return f"broker_step setup {quote(failure)}; {command} || exit"


def _facts(attempt: AttemptSpec, allocation: Allocation, adapter: Adapter) -> Iterator[str]:
    job, layout = attempt.job, allocation.layout
    facts = {
        Fact.JOB_ID: job,
        Fact.ARRAY_ID: job.number,
        Fact.INDEX: "" if job.member is None else job.member,
        Fact.NAME: attempt.spec.title,
        Fact.SITE: site_name_of(allocation.site),
        Fact.QUEUE: allocation.queue,
        Fact.CPUS: layout.cpus,
        Fact.CPUS_PER_TASK: layout.cpus_per_task,
        Fact.TASKS: layout.tasks,
        Fact.NODES: layout.nodes,
    }
    yield "export " + " ".join(f"{name}={quote(str(value))}" for name, value in facts.items())
    yield f'export {Fact.NODEFILE}="$PWD/nodes" {Fact.STDOUT}="$PWD/stdout" {Fact.STDERR}="$PWD/stderr"'
    if layout.nodes == 1:
        yield f"broker_list_local_tasks {layout.tasks} >nodes"
    else:
        spread = f"broker_spread_tasks {layout.tasks} {layout.tasks_per_node}"
        yield f"{{ {adapter.hosts_command}; }} | {spread} >nodes"


def _enter_directory(spec: JobSpec) -> Iterator[str]:
    yield _step("its inputs could not be unpacked", "broker_get_inputs")
    if spec.workplace is Workplace.STAGED:
        yield _step("its directory is missing", f"cd {quote('./' + output_root(spec))}")
    else:
        directory = spec.workdir or spec.directory
        yield _step(f"there is no directory {directory} there", _enter_own(spec))
        if any(each.text is None or each.name not in private_inputs(spec) for each in spec.inputs):
            moving = '. "$broker_attempt/../inputs.sh" && broker_move_inputs'
            yield _step(f"its inputs could not be copied to {directory}", moving)
        if spec.outputs:  # This comes last, so that a half-copied input is never taken for an output.
            yield _step("the spool cannot be written", 'ln -s "$PWD" "$broker_attempt/work"')
    yield f'export {Fact.WORKDIR}="$PWD"'


def _open_streams(attempt: AttemptSpec) -> Iterator[str]:
    spec = attempt.spec
    if spec.stdin and spec.stdin.at_site:
        opening = f'broker_resolve {quote(spec.stdin.path)} ""; exec <"$broker_path"'
        yield _step(f"its input {spec.stdin.path} cannot be read", opening)
    elif spec.stdin:
        yield 'exec <"$broker_attempt/stdin"'
    if spec.stdout and spec.stdout.at_site:
        yield from _open_for_writing(attempt, spec.stdout, 1)
    if spec.join_streams or (spec.stderr and spec.stderr == spec.stdout):
        yield f"exec 2>&1; {Fact.STDERR}=${Fact.STDOUT}"
    elif spec.stderr and spec.stderr.at_site:
        yield from _open_for_writing(attempt, spec.stderr, 2)


def locate_log(attempt: AttemptSpec, log: str) -> str:
    """Return a command for the spool that sets `broker_path` to the job's `stdout` or `stderr` file."""
    spec, directory = attempt.spec, "/".join(map(str, attempt.place))
    descriptor, stream = (1, spec.stdout) if log == "stdout" else (2, spec.stderr)
    if not stream or not stream.at_site:
        return f"broker_path={directory}/{log}"
    name = quote(_name_in_directory(attempt, descriptor))
    return f"{_enter(spec, directory)} && broker_resolve {quote(stream.path)} {name}"


def _enter(spec: JobSpec, attempt: str) -> str:
    staged = spec.workplace is Workplace.STAGED
    return f"cd {quote(f'{attempt}/{output_root(spec)}')}" if staged else _enter_own(spec)


def _enter_own(spec: JobSpec) -> str:
    return f'cd && broker_resolve {quote(spec.workdir or spec.directory)} "" && cd "$broker_path"'


def _name_in_directory(attempt: AttemptSpec, descriptor: int) -> str:
    """Return the file name that a stream gets when its path is a directory."""
    return f"{attempt.spec.title.replace('/', '_')}.{'oe'[descriptor - 1]}{attempt.job}"


def _open_for_writing(attempt: AttemptSpec, stream: Stream, descriptor: int) -> Iterator[str]:
    fact = (Fact.STDOUT, Fact.STDERR)[descriptor - 1]
    yield f"broker_resolve {quote(stream.path)} {quote(_name_in_directory(attempt, descriptor))}"
    yield f"{fact}=$broker_path"
    if attempt.spec.workplace is Workplace.STAGED and "/" in stream.path and stream.path[0] not in "/~":
        yield 'mkdir -p "${broker_path%/*}"'
    redirect = f'exec {descriptor}{">>" if stream.append else ">"}"$broker_path"'
    yield _step(f"its output {stream.path} cannot be written", redirect)


def _set_up_software(spec: JobSpec, adapter: Adapter) -> Iterator[str]:
    for name in spec.needs.software:
        yield f"broker_step software {quote(name)}; broker_find_modules"
        yield f"eval {quote(adapter.site.software[name])} </dev/null || exit"


def environment_name(owner: str, key: str) -> str:
    """Return the start of an environment's name at a site. Its platform follows."""
    return f"{owner_tag(owner)}-{key}"


def runtime_setup(site: SiteSettings) -> str:
    return site.software.get("apptainer") or site.software.get("singularity", "")


def _is_in_container(spec: JobSpec) -> bool:
    return bool(spec.environment and spec.environment.kind == "container")


def _find_environment(spec: JobSpec, allocation: Allocation) -> Iterator[str]:
    if spec.environment:
        name = quote(environment_name(allocation.shape.owner, spec.environment.key))
        failure = "its environment has gone from the site, or is for another architecture than this node's"
        yield _step(failure, f". ../activate.sh && broker_find_environment {name}")


def _activate_environment(spec: JobSpec, allocation: Allocation, adapter: Adapter) -> Iterator[str]:
    if _is_in_container(spec):
        finding = f"broker_find_runtime {quote(runtime_setup(adapter.site))}"
        yield _step("its node has no apptainer or singularity", finding)
        yield "broker_allow_for_missing_fuse"
        yield _step(
            "one of its data sets is missing", join(["broker_plan_binds", *allocation.shape.data_sets])
        )
    elif spec.environment:
        yield _step("its environment could not be activated", "broker_activate")


def _complete_environment(spec: JobSpec) -> Iterator[str]:
    """These steps follow the job's own variables, which may replace PATH or PYTHONPATH."""
    if _is_in_container(spec):
        yield join(["broker_pass", *spec.env, *(each.variable for each in spec.credentials if each.variable)])
    elif spec.environment:
        if "PATH" in spec.env:
            yield "PATH=$broker_environment/bin:$PATH"
        for path in spec.environment.import_paths:
            place = quote(path) if path.startswith("/") else f'"$PWD"/{quote(path)}'
            yield f'export PYTHONPATH={place}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        if PROJECT_DIRECTORY in spec.environment.import_paths:
            yield f"PATH=$PWD/{PROJECT_DIRECTORY}/bin:$PATH"


def _set_limits(spec: JobSpec, written: Mapping[Aspect, tuple[str, ...]]) -> Iterator[str]:
    if written.get(Aspect.LIMITS):  # The scheduler has set them, and Grid Engine counts some per slot.
        return
    for limit, count in spec.limits.items():
        command = _ULIMIT[limit].format(count=count, kib=-(-count // KIB))
        yield _step(f"its {limit} limit cannot be set to {count} there", command)


def _set_variables(
    attempt: AttemptSpec, adapter: Adapter, written: Mapping[Aspect, tuple[str, ...]]
) -> Iterator[str]:
    spec = attempt.spec
    is_native = bool(written) and not spec.needs.pack
    yield "broker_step setup 'one of its variables cannot be set'"
    for name, fact in spec.fallback_aliases.items():
        # In a pilot the scheduler's counts cover all workers. Its job id is kept, since `srun` needs it.
        if spec.needs.pack and fact not in (Fact.JOB_ID, Fact.ARRAY_ID):
            yield f'export {name}="${fact}"'
        elif not (is_native and name.startswith("SLURM_")):  # Slurm sets some only on request.
            yield f'export {name}="${{{name}:-${fact}}}"'
    if spec.needs.pack and "SLURM_CPUS_PER_TASK" in spec.fallback_aliases:
        yield "unset SLURM_TRES_PER_TASK"  # It is the pilot's, and srun fails if the two disagree.
    yield from (f'export {name}="${fact}"' for name, fact in spec.aliases.items())
    if written and attempt.job.member is None:
        yield from _leave_native_array(spec, adapter)
    yield from (f"export {name}={quote(value)}" for name, value in spec.env.items())
    for each in spec.credentials:
        yield f'export {each.variable}="${{broker_attempt%/*}}/credentials/{name_at_site(each.path)}"'


def _intercept_calls(attempt: AttemptSpec, adapter: Adapter) -> Iterator[str]:
    if intercepted(attempt.spec, adapter.name):
        yield "PATH=$broker_attempt/bin:$PATH"
    if attempt.requeues:
        yield f"export SLURM_RESTART_COUNT={attempt.requeues}"


def _leave_native_array(spec: JobSpec, adapter: Adapter) -> Iterator[str]:
    """Hide the array variables from single jobs, which share a native array when they have one shape."""
    if adapter.name == "slurm":
        yield "unset SLURM_ARRAY_JOB_ID " + " ".join(f"SLURM_ARRAY_TASK_{each}" for each in _SLURM_ARRAY)
    elif adapter.name == "gridengine":
        # In a job of several tasks SGE_TASK_ID is no alias, since `qrsh -inherit` needs the true one.
        names = ["FIRST", "LAST", "STEPSIZE", *["ID"] * ("SGE_TASK_ID" in spec.aliases)]
        yield "export " + " ".join(f"SGE_TASK_{each}=undefined" for each in names)


def _look_for_program(spec: JobSpec) -> Iterator[str]:
    """Report a missing program here, because the shell's own message would not name the site."""
    program = spec.command[0] if spec.command and not _is_in_container(spec) else "/"
    if "/" not in program and not program.startswith("-"):
        fix = "for a shell line, use sh -c" if " " in program else "give its path, or see --software"
        said = quote(f"{program!r}; {fix}")
        complaint = f"printf 'broker: %s has no command %s\\n' \"$BROKER_SITE\" {said}"
        yield f"command -v {quote(program)} >/dev/null || {{ {complaint} >&2; exit 127; }}"


def _execute(spec: JobSpec, allocation: Allocation, adapter: Adapter) -> str:
    if not spec.command:
        return "broker_exec true"
    private = {f"./{name}" for name in private_inputs(spec)}
    words = [('"$broker_attempt"/private/' if word in private else "") + quote(word) for word in spec.command]
    before = ""
    if _is_in_container(spec):
        gpus = ["$(broker_gpu_option)"] if spec.resources.gpus_per_node else []
        before = 'eval "set -- $broker_binds"; '
        if spec.command[0].endswith(".py") and "/" in spec.command[0]:
            before += f"broker_choose_image_python {words[0]}; "
            words.insert(0, "$broker_python")
        words[:0] = [
            '"$(command -v "$broker_runtime")" --quiet exec "$@" --pwd "$PWD"',
            *gpus,
            '"$broker_environment/image.sif"',
        ]
    elif spec.environment and "/" in spec.command[0]:
        before = f"broker_choose_python {words[0]}; "
        words.insert(0, '${broker_python:+"$broker_python"} $broker_options')
    if spec.launch:
        words.insert(
            0, adapter.site.for_queue(allocation.queue).launcher or adapter.launcher(allocation.layout)
        )
    elif spec.command[0].startswith("-"):
        words.insert(0, "env --")
    return f"{before}broker_exec {' '.join(words)}"


def intercepted(spec: JobSpec, scheduler: str) -> list[str]:
    texts = (*spec.command, *(each.text for each in spec.inputs if each.text and each.executable))
    words = {word for text in texts for word in _mentions(text)}
    # Libraries such as Lightning requeue their job on its signal, and the script does not show that.
    names = ["scontrol"] if "requeue" in words or (spec.alert and scheduler == "slurm") else []
    if spec.workplace is Workplace.STAGED and (submit := _SUBMIT_COMMANDS.get(scheduler, "")) in words:
        names.append(submit)
    return names


@lru_cache(maxsize=16)  # The members of an array share their script.
def _mentions(text: str) -> frozenset[str]:
    return frozenset(_MENTION.findall(_COMMENT.sub("", text)))


def name_at_site(path: str) -> str:
    """Return the name of a credential's copy in TOKEN/credentials."""
    return hashlib.sha256(path.encode()).hexdigest()[:16]
