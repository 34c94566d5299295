"""The steps from a template to a job description that DRMAA 1 and DRMAA 2 have in common."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec.structs import replace

from broker.daemon.api.drmaa.fields import DrmaaCaller
from broker.daemon.api.drmaa.native import Native, apply_native, read_native
from broker.formats.draft import suggestion
from broker.formats.reading import Mappings
from broker.model.errors import InvalidError
from broker.model.placeholders import INDEX
from broker.model.spec import Fact, Input, JobSpec, Stream, Workplace
from broker.model.validation import leaves_directory

_ALIASES = {
    "JOB_NAME": Fact.NAME,
    "NSLOTS": Fact.CPUS,
    "SGE_O_WORKDIR": Fact.WORKDIR,
    "SGE_STDOUT_PATH": Fact.STDOUT,
    "SGE_STDERR_PATH": Fact.STDERR,
}
_IDS = {"JOB_ID": Fact.ARRAY_ID, "SGE_TASK_ID": Fact.INDEX}
_INDICES = dict.fromkeys(
    ("SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID", "LSB_JOBINDEX"), Fact.INDEX
)
_BESIDE_THE_JOB = Stream(".", at_site=True, append=True)  # The files are then named NAME.oID and NAME.eID.


def with_options(
    spec: JobSpec,
    caller: DrmaaCaller,
    *,
    workdir: str | None,
    category: str | None,
    native: str | None,
    categories: Mapping[str, str],
    now: float,
    mappings: Mappings | None = None,
) -> JobSpec:
    """Apply the category and the native specification. Unless they say otherwise, the job runs in place."""
    texts = {"the native specification": native} if native else {}
    if category:
        if category not in categories:
            hint = suggestion(category, categories, "add it under [categories] in the config")
            raise InvalidError(f"there is no job category {category!r}; {hint}")
        texts = {f"the job category {category}": categories[category]} | texts
    natives = {where: _read(where, text) for where, text in texts.items()}
    workdir = workdir and os.path.normpath(os.path.join(caller.directory, workdir))
    if not any(each.staged for each in natives.values()):
        spec = replace(spec, workplace=Workplace.IN_PLACE, directory=caller.directory, workdir=workdir)
    elif workdir and INDEX in workdir:
        raise InvalidError("staged jobs share one working directory; put the index into --in and --out")
    else:
        spec = replace(spec, directory=workdir or caller.directory)
    indices = spec.array and spec.array.indices
    for where, each in natives.items():
        try:
            spec = apply_native(each, spec, caller, now, utc_offset_s(caller, now), mappings or {})
        except InvalidError as error:
            raise InvalidError(f"{where}: {error}") from None
        if (spec.array and spec.array.indices) != indices:
            raise InvalidError(f"{where} makes an array; submit a bulk job for that")
    return replace(spec, workdir=workdir) if workdir and spec.workplace is Workplace.IN_PLACE else spec


def _read(where: str, text: str) -> Native:
    try:
        return read_native(text)
    except InvalidError as error:
        raise InvalidError(f"{where}: {error}") from None


def with_variables(spec: JobSpec, variables: Iterable[tuple[str, str]]) -> JobSpec:
    """Programs pass their whole environment, so names that `sh` cannot set are left out and labelled."""
    env, left_out = dict(spec.env), []
    for name, value in variables:
        if name.isascii() and name.isidentifier():
            env[name] = value
        else:
            left_out.append(name)
    labels = {"variables-left-out": " ".join(left_out)} if left_out else {}
    return replace(spec, env=env, labels=spec.labels | labels)


def as_clients_expect(spec: JobSpec, caller: DrmaaCaller) -> JobSpec:
    """Add the variables and default streams that programs know from Grid Engine."""
    aliases, fallbacks = _ALIASES | (_INDICES if spec.array else {}), {}
    if spec.resources.task_count > 1:
        fallbacks = _IDS  # Grid Engine's launcher finds its allocation by these, so real ones win.
    else:
        aliases |= _IDS
    env = spec.env
    # Site software and launchers need the site's own PATH.
    on_its_own = spec.workplace is Workplace.IN_PLACE and not spec.needs.software and not spec.launch
    if on_its_own and (path := caller.environ.get("PATH")):
        env = {"PATH": path} | env
    spec = replace(spec, env=env, aliases=aliases | spec.aliases, fallback_aliases=fallbacks)
    if spec.workplace is Workplace.STAGED:
        return _with_local_program(spec)
    stdout = spec.stdout or _BESIDE_THE_JOB
    stderr = None if spec.join_streams else spec.stderr or _BESIDE_THE_JOB
    if stderr == stdout and (
        stdout.path == "." or os.path.isdir(os.path.join(local_directory(spec), stdout.path))
    ):
        # One directory for both means two files in it, but equal streams would be joined.
        stderr = replace(stdout, path=os.path.join(stdout.path, "."))
    return replace(spec, stdout=stdout, stderr=stderr)


def local_directory(spec: JobSpec) -> str:
    """Return the directory at the gateway from which relative paths start."""
    return spec.workdir if spec.workdir and spec.workplace is Workplace.IN_PLACE else spec.directory


def _with_local_program(spec: JobSpec) -> JobSpec:
    program = spec.command[0]
    if "/" not in program or leaves_directory(program):
        return spec
    if not os.path.isfile(os.path.join(spec.directory, program)):
        return spec
    return replace(spec, inputs=(*spec.inputs, Input(program, executable=True)))


def utc_offset_s(caller: DrmaaCaller, moment: float) -> int:
    """Use the zone that the caller's TZ names, or else this machine's."""
    zone = None
    if name := caller.environ.get("TZ"):
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            zone = ZoneInfo(name.removeprefix(":"))
    offset = datetime.fromtimestamp(moment).astimezone(zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0
