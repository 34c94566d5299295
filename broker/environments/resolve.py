"""Resolves the environments of a submit, and remembers each lock for as long as its files are unchanged."""

import asyncio
import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from broker.environments import images
from broker.environments.lock import Lock, Resolution
from broker.environments.packages import resolve_packages
from broker.environments.platforms import NO_GLIBC, USUAL_GLIBC, Platform, gateway_platform, site_platforms
from broker.environments.projects import Project, read_project
from broker.environments.sources import Source, read_source
from broker.environments.tools import remove_leftovers, scratch_directory, state_directory
from broker.model.environments import PROJECT_DIRECTORY, Environment
from broker.model.errors import InvalidError
from broker.model.inventory import Inventory
from broker.model.spec import JobSpec, Workplace
from broker.model.units import MIB
from broker.model.validation import validate
from broker.model.views import Holding
from broker.remote.login import HostFacts
from broker.staging.executor import LocalExecutor, UserExecutor
from broker.staging.threads import in_thread

USUAL_CUDA = "12.9"  # Conda chooses builds for GPUs only if it is told of a driver.
LARGEST_LOCK = 4 * MIB

_turns: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


class Request(NamedTuple):
    environment: Environment
    directory: str
    arch: str | None
    has_gpus: bool


class Resolved(Struct, frozen=True):
    digest: str
    lock: str
    versions: tuple[str, ...]
    size: int
    projects: list[Project]


class _Remembered(Struct):
    resolution: Resolution
    platforms: list[Platform]  # The resolution took these into account.


async def with_resolved_environments(
    specs: Sequence[JobSpec],
    owner: str,
    executor: UserExecutor,
    sites: Iterable[tuple[HostFacts | None, Inventory | None]],
) -> list[JobSpec]:
    platforms = _platforms_of(sites)
    requests = list(map(_request_of, specs))
    answers = {each: await executor.run(resolve, each, platforms) for each in dict.fromkeys(requests) if each}
    return [
        _with_answer(spec, owner, request.environment, answers[request]) if request else spec
        for spec, request in zip(specs, requests, strict=True)
    ]


def _request_of(spec: JobSpec) -> Request | None:
    if not spec.environment:
        return None
    return Request(
        spec.environment.as_asked, spec.directory, spec.needs.arch, bool(spec.resources.gpus_per_node)
    )


def _platforms_of(sites: Iterable[tuple[HostFacts | None, Inventory | None]]) -> list[Platform]:
    """Return the commonest architecture first. The oldest glibc leads, since its builds run everywhere."""
    assumed = Platform(gateway_platform().arch, USUAL_GLIBC)
    found = [
        each for facts, stock in sites for each in (site_platforms(facts, stock) if facts else [assumed])
    ]
    counts = Counter(each.arch for each in found)
    usable = {each for each in found if each.glibc != NO_GLIBC} or {assumed}
    return sorted(usable, key=lambda each: (-counts[each.arch], each.arch != assumed.arch, each))


def _with_answer(spec: JobSpec, owner: str, asked: Environment, answer: Resolved) -> JobSpec:
    if len(answer.lock) + sum(map(len, answer.versions)) > LARGEST_LOCK:
        raise InvalidError(f"the lock of {asked.source} is too large to keep with a job; use --container")
    # A description that was read from `show` has the inputs of its first submit.
    inputs = [each for each in spec.inputs if not (each.name or "").startswith(f"{PROJECT_DIRECTORY}/")]
    modules = [each for project in answer.projects for each in project.modules]
    if spec.workplace is Workplace.IN_PLACE:
        paths = tuple(dict.fromkeys(map(os.path.dirname, modules)))
    else:
        paths = (PROJECT_DIRECTORY,) if modules else ()
        inputs += [each for project in answer.projects for each in project.inputs]
    # The users of a community account share no environment, so the owner is part of the key.
    key = hashlib.sha256(f"{owner}\0{answer.digest}".encode()).hexdigest()[:20]
    environment = replace(
        asked,
        key=key,
        size=max(answer.size, 0),
        versions=answer.versions,
        import_paths=paths,
        lock=answer.lock,
    )
    spec = replace(spec, environment=environment, inputs=tuple(inputs))
    if modules:
        validate(spec)
    return spec


async def resolve(executor: LocalExecutor, request: Request, platforms: list[Platform]) -> Resolved:
    """This runs as the job's owner."""
    if request.arch:
        platforms = [each for each in platforms if each.arch == request.arch] or [
            Platform(request.arch, USUAL_GLIBC)
        ]
    try:
        if request.environment.is_in_registry:
            resolution, projects = await images.resolve_url(request.environment.source, platforms[0]), []
        else:
            source = await in_thread(read_source, request.environment, request.directory)
            resolution = await _resolve_once(executor, request, source, platforms)
            projects = await in_thread(_projects, source, resolution)
    except OSError as error:
        place = error.filename or state_directory(executor)
        raise InvalidError(
            f"its environment cannot be resolved: {place}: {error.strerror}; check it"
        ) from None
    lock = resolution.lock
    return Resolved(lock.digest, lock.encode(), resolution.versions, resolution.size, projects)


async def _resolve_once(
    executor: LocalExecutor, request: Request, source: Source, platforms: list[Platform]
) -> Resolution:
    entries = await in_thread(lambda: [executor.store.digests.read(str(each)) for each in source.archives])
    files = {each.path: each.digest.hex() for each in entries}
    cuda = os.environ.get("CONDA_OVERRIDE_CUDA", USUAL_CUDA) if request.has_gpus and source.conda else ""
    texts = sorted((os.path.relpath(path, source.directory), text) for path, text in source.texts.items())
    asked = msgspec.json.encode((source.form, texts, files, source.python_version, request.arch, cuda))
    record = state_directory(executor) / f"{hashlib.sha256(asked).hexdigest()}.json"
    async with _turns.setdefault(record, asyncio.Lock()):
        if known := await in_thread(_recall, record, platforms):
            return known
        async with scratch_directory(executor) as scratch:
            if source.form == "image":
                lock = Lock(image=await in_thread(images.format_of, source.path), files=files)
                resolution = Resolution(lock, (f"blake3:{entries[0].digest.hex()}",), entries[0].size)
            else:
                resolution = await resolve_packages(source, platforms, cuda, scratch)
                lock = replace(resolution.lock, files=files, directory=str(source.directory) if files else "")
                resolution = replace(resolution, lock=lock)
            await in_thread(
                (scratch / "new").write_bytes, msgspec.json.encode(_Remembered(resolution, platforms))
            )
            await in_thread((scratch / "new").replace, record)
        return resolution


def _recall(record: Path, platforms: list[Platform]) -> Resolution | None:
    """A new site calls for a new lock only if it is older than all the earlier ones of its architecture."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        known = msgspec.json.decode(record.read_bytes(), type=_Remembered)
        comparable = (each for each in platforms if any(each.arch == old.arch for old in known.platforms))
        if all(any(map(each.runs, known.platforms)) for each in comparable):
            return known.resolution
    return None


def _projects(source: Source, resolution: Resolution) -> list[Project]:
    needed = {Path(os.path.normpath(source.directory / each)) for each in resolution.projects}
    own = {source.directory} if source.form in ("project", "uv.lock") else set()
    projects = {directory: read_project(directory) for directory in sorted(needed | own)}
    for directory in sorted(needed - own):
        if not projects[directory].modules:
            raise InvalidError(
                f"{source.path} needs the project in {directory}, but no package is in it or in its src/; "
                "build a wheel of it, and name that"
            )
    return list(projects.values())


async def forget_locks(executor: LocalExecutor, frees: bool) -> list[Holding]:
    """Make the next submit resolve anew. Each job has its own copy of its lock."""
    sizes = await in_thread(
        lambda: {each: each.stat().st_size for each in state_directory(executor).glob("*.json")}
    )
    if frees:
        await remove_leftovers(executor)
        for record in sizes:
            await in_thread(record.unlink, True)
    return [Holding(None, "environments", len(sizes), sum(sizes.values()), removable=True)] if sizes else []
