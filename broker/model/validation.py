"""Refuse a description that contradicts itself, whichever format or client it came from."""

import re
from collections.abc import Iterator, Sequence

from broker.model.environments import Environment
from broker.model.errors import InvalidError
from broker.model.indices import MAX_ARRAY_SIZE
from broker.model.notify_urls import url_problems
from broker.model.placeholders import ARRAY_ID, INDEX, JOB_ID, OUT_DIR_ID, PLACEHOLDER
from broker.model.resources import Resources
from broker.model.spec import Array, JobSpec, Workplace

MAX_WORD_BYTES = 128 * 1024 - 1  # Linux passes no longer argument or variable to a program.

MAX_PROJECT = 100
MAX_CREDENTIALS = 16
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_IMAGE_URL = re.compile(r"docker://[\w\[][\w.:/\[\]-]*(@sha256:[0-9a-f]{64})?", re.ASCII)


def validate(spec: JobSpec) -> None:
    for problem in _problems(spec):
        raise InvalidError(problem)


def _problems(spec: JobSpec) -> Iterator[str]:
    yield from _text_problems(spec)
    yield from _resource_problems(spec.resources)
    yield from file_problems(spec)
    yield from _out_dir_problems(spec)
    yield from _credential_problems(spec)
    yield from _workplace_problems(spec)
    yield from _running_problems(spec)
    yield from (f"--notify: {problem}" for problem in url_problems(spec.notify))
    if spec.environment:
        yield from _environment_problems(spec.environment, spec.array)
    if spec.array:
        yield from _array_problems(spec.array)
    for dependency in spec.after:
        if (dependency.job is None) == (dependency.sibling is None):
            yield "a dependency names either a job or a sibling; set exactly one"
        if dependency.by_index and not spec.array:
            yield "only an array can wait index by index; add --array or use --after"
    if spec.begin and spec.deadline and spec.deadline <= spec.begin:
        yield "the deadline is not after the time to begin; move one of them"


def _text_problems(spec: JobSpec) -> Iterator[str]:
    project = spec.needs.project
    if project is not None and not (0 < len(project) <= MAX_PROJECT and project.isprintable()):
        yield f"a project's name is one line of 1 to {MAX_PROJECT} characters; choose another"
    if spec.command and not spec.command[0]:
        yield "the command is empty; name a program to run"
    for name in (*spec.env, *spec.aliases, *spec.fallback_aliases):
        if not _VARIABLE.fullmatch(name):
            yield f"{name!r} cannot name a variable; use letters, digits and _, and no digit first"
    for where, text in _texts(spec):
        if "\0" in text:
            yield f"{where} holds a NUL character, which no program can be given; remove it"
        if len(text.encode(errors="replace")) > MAX_WORD_BYTES:
            yield f"{where} is longer than 128 KiB; pass it in a file"


def _texts(spec: JobSpec) -> Iterator[tuple[str, str]]:
    needs = spec.needs
    directives = needs.directives.items if needs.directives else ()
    yield from ((f"word {at} of the command", word) for at, word in enumerate(spec.command, 1))
    yield from ((f"the variable {name}", value) for name, value in spec.env.items())
    streams = [stream.path for stream in (spec.stdin, spec.stdout, spec.stderr) if stream]
    groups: dict[str, Sequence[str | None]] = {
        "the name": [spec.name],
        "a label": [*spec.labels, *spec.labels.values()],
        "a directory": [spec.directory, spec.workdir, spec.out_dir],
        "a pattern to exclude": spec.exclude,
        "a stream's path": streams,
        "an input's path": [text for each in spec.inputs for text in (each.source, each.name)],
        "an output's path": [text for each in spec.outputs or () for text in (each.name, each.target)],
        "a credential's path": [each.path for each in spec.credentials],
        "the environment's path": [spec.environment.source] if spec.environment else [],
        "a checkpoint's path": [*spec.checkpoint, spec.continue_until],
        "a scheduler option": [needs.account, needs.qos, needs.reservation, *needs.submit_args],
        "a directive": [word for each in directives for word in each.words],
        "a cell of the table": [cell for row in spec.array.rows for cell in row] if spec.array else [],
    }
    yield from ((where, text) for where, texts in groups.items() for text in texts if text)


def _resource_problems(resources: Resources) -> Iterator[str]:
    nodes, tasks, per_node = resources.nodes, resources.tasks, resources.tasks_per_node
    if nodes and tasks and tasks < nodes:
        yield f"{tasks} tasks cannot fill {nodes} nodes; ask for fewer nodes or more tasks"
    if nodes and tasks and per_node and tasks > nodes * per_node:
        yield f"{nodes} nodes of {per_node} tasks cannot hold {tasks} tasks; change one of the three"
    if resources.gpu_type and not resources.gpus_per_node:
        yield f"the GPU type {resources.gpu_type!r} comes with no count; say how many, as in a100:1"


def leaves_directory(name: str) -> bool:
    return name.startswith("/") or ".." in name.split("/")


def file_problems(spec: JobSpec) -> Iterator[str]:
    for each in spec.inputs:
        if (each.source is None) == (each.text is None) or each.source == "":
            yield "an input needs either a source or a text; set exactly one"
        if each.text is not None and not each.name:
            yield "an input given as text needs a name in the job's directory"
        if each.encoding == "latin-1" and max(each.text or " ") > "\xff":
            yield f"the text of the input {each.name!r} is not Latin-1; leave its encoding out"
        if each.name and leaves_directory(each.name):
            yield f"the input name {each.name!r} leaves the job's directory; use a relative path without .."
    for output in spec.outputs or ():
        if not output.name or leaves_directory(output.name):
            yield f"the output {output.name!r} leaves the job's directory; use a relative path without .."
    if any(stream and not stream.path for stream in (spec.stdin, spec.stdout, spec.stderr)):
        yield "a stream's path is empty; name a file or leave it out"


def _out_dir_problems(spec: JobSpec) -> Iterator[str]:
    if spec.out_dir is None:
        return
    if not spec.out_dir or "://" in spec.out_dir:
        yield "--out-dir takes a directory on this machine; for a server, use --out NAME=URL"
    own = [spec.array.index_name, *spec.array.columns] if spec.array else []
    known = [OUT_DIR_ID, *(f"{{{name}}}" for name in own if name)]
    for placeholder in PLACEHOLDER.findall(spec.out_dir):
        if placeholder not in (*known, JOB_ID, ARRAY_ID, INDEX):
            yield f"--out-dir has {placeholder}, which this job has no value for; use {', '.join(known)}"


def _credential_problems(spec: JobSpec) -> Iterator[str]:
    if len(spec.credentials) > MAX_CREDENTIALS:
        yield f"a job has at most {MAX_CREDENTIALS} credentials; name fewer"
    names = [each.variable for each in spec.credentials if each.variable is not None]
    for name in names:
        if not _VARIABLE.fullmatch(name):
            yield f"{name!r} cannot name a variable; use letters, digits and _, and no digit first"
        if names.count(name) > 1 or name in spec.env or name in spec.aliases:
            yield f"{name} would be set twice; give the credential another variable, as in PATH:VARIABLE"
    if not all(each.path for each in spec.credentials):
        yield "a credential's path is empty; name a file"


def _workplace_problems(spec: JobSpec) -> Iterator[str]:
    if spec.workplace is Workplace.STAGED and spec.workdir and leaves_directory(spec.workdir):
        yield f"{spec.workdir!r} lies outside the job's private directory; use --site-dir or --in-place"
    if spec.workplace is Workplace.SITE_DIR and not spec.workdir:
        yield "the job is to run in a directory at the site but names none; give --site-dir a path"
    if spec.workplace is Workplace.IN_PLACE and spec.workdir and not spec.workdir.startswith("/"):
        yield f"the directory {spec.workdir!r} of a job run in place must be an absolute path"


def _running_problems(spec: JobSpec) -> Iterator[str]:
    resources = spec.resources
    if spec.needs.pack and (spec.launch or resources.exclusive or (resources.node_count or 1) > 1):
        yield "a packed job shares a machine, so it cannot be parallel or exclusive; drop --pack"
    if spec.needs.pack and spec.needs.race > 1:
        yield "--pack and --race contradict each other: packed jobs go to the first free site anyway"
    if spec.checkpoint and not spec.continue_until:
        yield "nothing says when the job is finished; add --continue-until FILE, or drop --checkpoint"
    if spec.continue_until and not spec.checkpoint and spec.workplace is Workplace.STAGED:
        yield "each start would begin afresh; name the files that carry the job's state with --checkpoint"
    for name in filter(None, (*spec.checkpoint, spec.continue_until)):
        if leaves_directory(name):
            yield f"{name!r} leaves the job's directory; use a relative path without .."
        if re.search(r"[*?[].*/", name):
            yield f"the checkpoint {name!r} has a wildcard before its last part; name the directory instead"
    shares_directory = spec.array and spec.workplace is not Workplace.STAGED
    if shares_directory and "{" not in (spec.continue_until or "{") + (spec.workdir or ""):
        yield "the jobs of this array share a directory, so put {index} into the name of --continue-until"
    if spec.alert and (resources.walltime_s or spec.alert.before_s + 1) <= spec.alert.before_s:
        yield "the signal would come before the job has started; give --signal less time than --time"


def _environment_problems(environment: Environment, array: Array | None) -> Iterator[str]:
    option, source = f"--{environment.kind}", environment.source
    if not source:
        yield f"{option} is empty; name a file"
    if "://" in source and environment.kind != "container":
        yield f"{option} takes a file on this machine, not a URL; download it first"
    elif "://" in source and not _IMAGE_URL.fullmatch(source):
        yield (
            "--container takes a file, or a URL such as docker://HOST/NAME:TAG; "
            "for a password use `skopeo login`, and for another kind of URL use `apptainer pull`"
        )
    if array and any(f"{{{name}}}" in source for name in (array.index_name, *array.columns)):
        yield f"the jobs of an array share one environment, so {option} takes no placeholder; split it"
    if environment.python and environment.kind != "python":
        yield f"only --python takes a version of Python; with {option}, the file itself names it"
    if environment.python and not re.fullmatch(r"3(\.\d+){0,2}", environment.python, re.ASCII):
        yield f"{environment.python!r} is no version of Python 3; write one such as 3.13"


def _array_problems(array: Array) -> Iterator[str]:
    if not array.indices.is_well_formed:
        yield "the array's indices must be rising, separate ranges such as [[1, 5], [9, 9]]"
    elif len(array.indices) > MAX_ARRAY_SIZE:
        yield f"an array holds at most {MAX_ARRAY_SIZE:,} jobs; split it"
    elif (array.rows or array.columns) and len(array.rows) != len(array.indices):
        yield f"the array has {len(array.indices)} indices but {len(array.rows)} rows; give one row for each"
    for number, row in enumerate(array.rows, 1):
        if len(row) != len(array.columns):
            yield f"row {number} has {len(row)} values for {len(array.columns)} columns; give one for each"
