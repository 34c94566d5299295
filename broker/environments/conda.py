"""Solves and installs conda packages for a site's platform, with micromamba."""

import asyncio
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from broker.environments.lock import CondaLock, without_credentials
from broker.environments.platforms import NO_GLIBC, Platform
from broker.environments.sources import logical_lines
from broker.environments.tools import ToolError, failure, try_tool
from broker.model.errors import InvalidError
from broker.staging.threads import in_thread

DEFAULT_CHANNEL = "conda-forge"

SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64", "ppc64le": "linux-ppc64le"}
_PACKAGE_URL = re.compile(
    r"\w+://.*/(?P<subdir>[^/]+)/(?P<name>[^/]+)-(?P<version>[^/-]+)-(?P<build>[^/-]+)\.(?:conda|tar\.bz2)(?:#.*)?"
)
_installing = asyncio.Lock()  # Two runs of micromamba must not unpack one package into its cache at once.


def packages_of(lock: CondaLock) -> list[re.Match[str]]:
    return list(filter(None, map(_PACKAGE_URL.fullmatch, lock.urls)))


def versions_of(lock: CondaLock) -> dict[str, str]:
    return {each["name"]: each["version"] for each in packages_of(lock)}


def read_explicit(text: str, path: Path) -> CondaLock:
    urls = tuple(line for line in logical_lines(text) if line != "@EXPLICIT")
    for number, url in enumerate(urls, 1):
        if not _PACKAGE_URL.fullmatch(url):
            raise InvalidError(f"{path}: entry {number} is not the URL of a conda package; correct it")
    subdirs = {url.rsplit("/", 2)[1] for url in urls} - {"noarch"}
    if not (arch := next((arch for arch, subdir in SUBDIRS.items() if subdirs == {subdir}), None)):
        found = " and ".join(sorted(subdirs)) or "no platform"
        raise InvalidError(
            f"{path} locks packages for {found}; lock them for one of {', '.join(SUBDIRS.values())}"
        )
    return CondaLock(Platform(arch, NO_GLIBC), urls)


async def solve(
    specs: Sequence[str],
    channels: Sequence[str],
    platform: Platform,
    scratch: Path,
    *,
    pins: Sequence[str] = (),
    cuda: str = "",
) -> tuple[CondaLock, int]:
    """Return the lock and the size of its packages."""
    # These replace what micromamba would detect on the gateway.
    variables = {
        "CONDA_OVERRIDE_GLIBC": platform.glibc_text,
        "CONDA_OVERRIDE_ARCHSPEC": platform.arch,
        "CONDA_OVERRIDE_CUDA": cuda,
    }
    settings = ["--override-channels", *(f"--channel={each}" for each in channels), "--dry-run"]
    if pins:
        variables["MAMBA_PINNED_PACKAGES"] = ",".join(pins)
    answer = await _create(scratch / "unused", platform, [*settings, "--", *specs], variables)
    packages = _dependencies_first(answer.get("actions", {}).get("LINK", []))
    urls = tuple(f"{each['url']}#{each.get('sha256') or each['md5']}" for each in packages)
    found = tuple(f"{each['name']}=={each['version']}" for each in packages)
    size = sum(each.get("size", 0) for each in packages)
    return CondaLock(platform, urls, tuple(specs), tuple(channels), found, cuda), size


def _dependencies_first(packages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Micromamba's order is not the same on every run, and the lock's hash must be."""
    left, ordered = {each["name"]: each for each in packages}, []

    def visit(name: str) -> None:
        if package := left.pop(name, None):
            for each in sorted(package.get("depends", ())):
                visit(re.split(r"[ =<>\[]", each)[0])
            ordered.append(package)

    for name in sorted(left):
        visit(name)
    return ordered


async def for_platform(lock: CondaLock, platform: Platform, scratch: Path) -> CondaLock:
    """Return a lock with the same versions, in builds that run on the platform."""
    if platform.runs(lock.platform):
        return lock
    if not lock.specs:
        raise ToolError(f"its lock file is for {lock.platform.arch}; an environment.yml would fit any site")
    return (await solve(lock.specs, lock.channels, platform, scratch, pins=lock.pins, cuda=lock.cuda))[0]


async def install(lock: CondaLock, prefix: Path, final_prefix: str | None = None) -> None:
    """The packages' own scripts are not run, and their files name `final_prefix` as their place."""
    listing = prefix.with_suffix(".txt")
    urls = (_with_credentials(url, lock.channels) for url in lock.urls)
    await in_thread(listing.write_text, "\n".join(["@EXPLICIT", *urls, ""]))
    arguments = [f"--file={listing}", f"--relocate-prefix={final_prefix or prefix}"]
    async with _installing:
        await _create(prefix, lock.platform, [*arguments, "--skip-run-link-scripts", "--no-pyc"], {})


def _with_credentials(url: str, channels: Sequence[str]) -> str:
    """Micromamba 2.9 puts stars for the password into the URLs that it reports."""
    url = without_credentials(url) if "*****" in url else url
    for channel in (each.rstrip("/") for each in channels):
        if url.startswith(f"{without_credentials(channel)}/"):
            return channel + url.removeprefix(without_credentials(channel))
    return url


async def _create(prefix: Path, platform: Platform, arguments: list[str], variables: dict[str, str]) -> Any:
    if platform.arch not in SUBDIRS:
        raise ToolError(f"conda has no packages for {platform.arch}; use --container")
    status, output, errors = await try_tool(
        *("micromamba", "create", "--json", "--yes", "--no-allow-softlinks", "--no-always-softlink"),
        *(f"--prefix={prefix}", f"--platform={SUBDIRS[platform.arch]}", *arguments),
        cwd=prefix.parent,
        variables={"MAMBA_REGISTER_ENVS": "false", **variables},
    )
    try:
        answer = json.loads(output)
    except ValueError:
        answer = {}
    if status:
        logged = [each["message"] for each in answer.get("log_history", ())] or answer.get(
            "solver_problems", ()
        )
        raise failure("micromamba", "\n".join([errors, *logged]))
    return answer
