"""Turns a description of Python or conda packages into a lock."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from broker.environments import conda, pypi
from broker.environments.lock import CondaLock, Lock, Resolution, without_credentials
from broker.environments.platforms import Platform, gateway_platform
from broker.environments.sources import Source, local_path
from broker.environments.tools import ToolError
from broker.model.errors import InvalidError
from broker.staging.threads import in_thread
from broker.staging.urls import without_password

# The first that fits is used. Packages lack wheels for the newest Python for many months.
PREFERRED_PYTHONS = ("3.13", "3.12", "3.11", "3.10")


async def resolve_packages(
    source: Source, platforms: Sequence[Platform], cuda: str, scratch: Path
) -> Resolution:
    """Resolve for the first of the platforms that works. Wheels come before packages that must be built."""
    if source.form == "explicit":
        lock = conda.read_explicit(source.texts[source.path], source.path)
        return Resolution(Lock(lock), _named(conda.versions_of(lock)), 0)
    choices = (True, False) if source.form in ("requirements", "project", "script") else (False,)
    failures = {}
    for number, (only_wheels, platform) in enumerate((one, each) for one in choices for each in platforms):
        await in_thread((directory := scratch / str(number)).mkdir)
        try:
            return await _resolve(source, platform, cuda, directory, only_wheels=only_wheels)
        except ToolError as error:
            failures[platform.arch] = platform, error
    platform, reason = failures[platforms[0].arch]
    raise InvalidError(f"{source.path} cannot be resolved for {platform}; {reason}")


async def _resolve(
    source: Source, platform: Platform, cuda: str, scratch: Path, *, only_wheels: bool
) -> Resolution:
    file = source.conda
    specs = file.specs if file else _python_specs(source)
    if file and file.pip:
        specs.append("python")
    channels = [each for each in (file.channels if file else ()) if each != "nodefaults"]
    solved, size = await conda.solve(specs, channels or [conda.DEFAULT_CHANNEL], platform, scratch, cuda=cuda)
    versions = conda.versions_of(solved)
    python = versions.get("python", "")
    if not file:  # Another platform needs the same Python, and whichever libraries its build uses.
        versions = {"python": python}
        solved = CondaLock(platform, solved.urls, solved.specs, solved.channels, _named(versions))
    lines = await _pinned_lines(source, solved, scratch, only_wheels=only_wheels)
    lines, projects = await in_thread(_without_projects, lines, source.directory)
    pinned = tuple(
        without_password(without_credentials(each)) for each in pypi.versions_in(lines, python, platform)
    )
    requirements = "\n".join(lines) if any(not each.startswith("-") for each in lines) else ""
    if requirements:
        size += await pypi.download_size(requirements, python, platform, scratch, source.directory)
    lock = Lock(solved, requirements, _variables(source))
    return Resolution(lock, _named(versions) + pinned, size, projects)


async def _pinned_lines(source: Source, solved: CondaLock, scratch: Path, *, only_wheels: bool) -> list[str]:
    if source.conda and not source.conda.pip:
        return []
    if not source.conda and source.form != "uv.lock":
        python = conda.versions_of(solved)["python"]
        return await pypi.compile_source(source, python, solved.platform, scratch, only_wheels=only_wheels)
    await conda.install(solved, prefix := scratch / "prefix")
    interpreter = await interpreter_for(solved, prefix)
    if source.conda:
        return await pypi.compile_on_top(source, prefix, interpreter, solved.platform)
    return await pypi.export_lock(source, interpreter)


async def interpreter_for(lock: CondaLock, prefix: Path) -> Path:
    """Return a Python that runs at the gateway, and has the version of the one installed at `prefix`."""
    if not (gateway := gateway_platform()).runs(lock.platform):
        version = ".".join(conda.versions_of(lock)["python"].split(".")[:2])
        native, _ = await conda.solve([f"python={version}"], [conda.DEFAULT_CHANNEL], gateway, prefix.parent)
        await conda.install(native, prefix := prefix.with_name("native"))
    return prefix / "bin/python"


def _python_specs(source: Source) -> list[str]:
    try:
        required = SpecifierSet(source.requires_python)
    except InvalidSpecifier:
        raise InvalidError(
            f"{source.path}: requires-python is {source.requires_python!r}; write it as in '>=3.11'"
        ) from None

    def fits(version: str) -> bool:
        patches = [version] if version.count(".") == 2 else (f"{version}.{patch}" for patch in range(50))
        return version == "3" or any(map(required.contains, patches))

    if source.python_version and not fits(source.python_version):
        raise InvalidError(
            f"{source.path} requires Python {required}, but the job or its .python-version asks for "
            f"{source.python_version}; change one of them"
        )
    version = source.python_version or next(filter(fits, PREFERRED_PYTHONS), "3")
    return ["python " + ",".join([f"{version}.*", *sorted(map(str, required))])]


def _without_projects(lines: list[str], directory: Path) -> tuple[list[str], tuple[str, ...]]:
    paths = {line: directory / path for line in lines if (path := local_path(line))}
    projects = {line: os.path.relpath(path, directory) for line, path in paths.items() if path.is_dir()}
    return [line for line in lines if line not in projects], tuple(projects.values())


def _variables(source: Source) -> dict[str, str]:
    variables = source.conda.variables if source.conda else {}
    for name in variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise InvalidError(f"{source.path}: {name!r} cannot name a variable; use letters, digits and _")
    return {name: str(value) for name, value in variables.items()}


def _named(versions: dict[str, str]) -> tuple[str, ...]:
    return tuple(f"{name}=={version}" for name, version in sorted(versions.items()))
