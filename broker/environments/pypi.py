"""Resolves and installs packages from Python's indexes for a site's platform, with uv."""

import os
import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from broker.environments.platforms import Platform
from broker.environments.sources import FIND_LINKS, INCLUDE, Source, logical_lines
from broker.environments.tools import ToolError, run_tool
from broker.staging.threads import in_thread

_MANYLINUX = (40, 39, 38, 37, 36, 35, 34, 33, 32, 31, 28, 17)  # uv knows these minor versions of glibc 2.
_PLAIN = ("--no-header", "--no-annotate", "--emit-index-url", "--emit-find-links")
_NO_REQUIREMENTS = (".py", ".toml", ".cfg")
_INDEX_OPTION = re.compile(r"-[if]|--((extra-)?index-url|find-links|no-index|(no|only)-binary)")


async def compile_source(
    source: Source, python: str, platform: Platform, scratch: Path, *, only_wheels: bool
) -> list[str]:
    """Return the lines of a requirements file with exact versions."""
    file, given = source.path, source.texts[source.path]
    if source.form == "requirements" and file.suffix not in (".txt", ".in"):
        await in_thread((file := scratch / "requirements.txt").write_text, f"-r {source.path.as_uri()}")
    elif source.form == "script" and file.suffix != ".py":
        await in_thread((file := scratch / "script.py").write_text, given)
    output = await _uv(
        *("pip", "compile", file, *_PLAIN, "--emit-build-options", "--no-strip-markers"),
        *_target(python, platform),
        *["--only-binary=:all:"] * only_wheels,
        cwd=source.directory,
    )
    return list(_with_given_hashes(_with_absolute_options(logical_lines(output), source), source))


async def export_lock(source: Source, interpreter: Path) -> list[str]:
    """Refuse a uv.lock that no longer agrees with its pyproject.toml, and never rewrite it."""
    arguments = ("--locked", "--no-default-groups", "--no-emit-project", "--format=requirements.txt")
    output = await _uv("export", *arguments, *_PLAIN, f"--python={interpreter}", cwd=source.directory)
    return list(_with_absolute_options(logical_lines(output), source))


async def compile_on_top(source: Source, prefix: Path, interpreter: Path, platform: Platform) -> list[str]:
    """Pin what an environment.yml's `pip` section adds to its conda packages, which are at `prefix`."""
    assert source.conda
    place = (f"--prefix={prefix}", f"--python={interpreter}")
    before = set(logical_lines(await _uv("pip", "freeze", *place, cwd=source.directory)))
    wanted = "\n".join(_with_absolute_options(source.conda.pip, source))
    await install(wanted, prefix, interpreter, platform, source.directory)
    after = logical_lines(await _uv("pip", "freeze", *place, cwd=source.directory))
    options = _with_absolute_options(filter(_INDEX_OPTION.match, _given_lines(source)), source)
    return [
        *dict.fromkeys(options),
        *_with_given_hashes((each for each in after if each not in before), source),
    ]


def _with_absolute_options(lines: Iterable[str], source: Source) -> Iterator[str]:
    """uv reads these paths relative to the file that has them, which is about to be another one."""
    for line in lines:
        if "://" not in line and (found := INCLUDE.fullmatch(line)):
            yield f"{line[: found.start(1)]}{(source.directory / found[1]).as_uri()}"
        elif "://" not in line and (found := FIND_LINKS.fullmatch(line)):
            directory = source.link_directories.get(found[1], source.directory / found[1])
            yield f"--find-links {directory.as_uri()}"
        else:
            yield line


async def install(requirements: str, prefix: Path, interpreter: Path, platform: Platform, cwd: Path) -> None:
    await in_thread((listing := prefix.with_name("pinned.txt")).write_text, requirements)
    await _uv(
        *("pip", "install", f"--requirements={listing}", f"--prefix={prefix}", f"--python={interpreter}"),
        *(f"--python-platform={_manylinux(platform)}", "--link-mode=hardlink", "--no-sources"),
        cwd=cwd,
    )


async def download_size(requirements: str, python: str, platform: Platform, scratch: Path, cwd: Path) -> int:
    """The size only guides placement, so whatever an index does not tell counts as nothing."""
    await in_thread((listing := scratch / "sized.txt").write_text, requirements)
    with suppress(ToolError):
        arguments = ("--no-deps", "--format=pylock.toml", *_target(python, platform))
        packages = tomllib.loads(await _uv("pip", "compile", listing, *arguments, cwd=cwd)).get(
            "packages", ()
        )
        return sum((each.get("wheels") or [each.get("sdist", {})])[0].get("size", 0) for each in packages)
    return 0


def versions_in(lines: Iterable[str], python: str, platform: Platform) -> Iterator[str]:
    markers = {
        "python_version": ".".join(python.split(".")[:2]),
        "python_full_version": python,
        "platform_machine": platform.arch,
    }
    for line in lines:
        with suppress(InvalidRequirement):
            each = Requirement(line.partition(" --hash")[0].strip())
            if not each.marker or each.marker.evaluate(markers):
                yield f"{each.name}@{each.url}" if each.url else f"{each.name}{each.specifier}"


def _given_lines(source: Source) -> Iterator[str]:
    texts = source.texts | ({source.path: "\n".join(source.conda.pip)} if source.conda else {})
    return (
        line
        for path, text in texts.items()
        if path.suffix not in _NO_REQUIREMENTS
        for line in logical_lines(text)
    )


def _with_given_hashes(lines: Iterable[str], source: Source) -> Iterator[str]:
    """The user's hashes are checked at each build, but `uv pip compile` drops them."""

    def name_of(line: str) -> str:
        return canonicalize_name(re.split(r"[^\w.-]", line)[0])

    given = {
        name_of(each): each[each.index(" --hash") :] for each in _given_lines(source) if " --hash" in each
    }
    return (line + given.get(name_of(line), "") for line in lines)


def _target(python: str, platform: Platform) -> list[str]:
    """The daemon's interpreter serves only to read the metadata of source packages."""
    return [
        f"--python={sys.executable}",
        f"--python-version={python}",
        f"--python-platform={_manylinux(platform)}",
    ]


def _manylinux(platform: Platform) -> str:
    if not (minor := next((each for each in _MANYLINUX if (2, each) <= platform.glibc), None)):
        raise ToolError(f"Python's packages need glibc 2.17, and {platform} is too old; use --container")
    return f"{platform.arch}-manylinux_2_{minor}"


async def _uv(*arguments: str | Path, cwd: Path) -> str:
    # A centre that inspects TLS puts its certificate into the system's store.
    variables = {"UV_PYTHON_DOWNLOADS": "never", "UV_SYSTEM_CERTS": os.environ.get("UV_SYSTEM_CERTS", "1")}
    return (await run_tool("uv", *arguments, cwd=cwd, variables=variables)).decode()
