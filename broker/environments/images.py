"""Identifies container images, and pulls those in a registry with skopeo."""

import hashlib
import json
import re
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from broker.environments.lock import Lock, Resolution
from broker.environments.platforms import Platform
from broker.environments.tools import ToolError, run_tool
from broker.model.errors import InvalidError
from broker.staging.threads import in_thread

SIF = "sif"

_OCI_ARCHES = {"x86_64": "amd64", "aarch64": "arm64"}
_SIF_ARCHES = {b"02": "x86_64", b"04": "aarch64", b"06": "ppc64le"}
_SIF_MAGIC, _SIF_ARCH = slice(32, 41), slice(45, 47)
_LOOPBACK = re.compile(r"docker://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?/")
_POLICIES = ("/etc/containers/policy.json", "~/.config/containers/policy.json")


def format_of(path: Path) -> str:
    """Return the name that Apptainer has for the file's format."""
    if _head(path)[_SIF_MAGIC] == b"SIF_MAGIC":
        return SIF
    with suppress(tarfile.TarError, EOFError), tarfile.open(path) as archive:
        names = {name.removeprefix("./") for name in archive.getnames()}
        if "manifest.json" in names or "oci-layout" in names:
            return "docker-archive" if "manifest.json" in names else "oci-archive"
    raise InvalidError(
        f"--container: {path} is neither a SIF file nor a whole image archive; "
        "make one with `apptainer build` or `docker save`"
    )


def check_sif_runs(path: Path, platform: Platform) -> None:
    if (arch := _SIF_ARCHES.get(_head(path)[_SIF_ARCH], platform.arch)) != platform.arch:
        raise ToolError(f"{path} is an image for {arch}")


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(128)


async def resolve_url(url: str, platform: Platform) -> Resolution:
    """Fix the image by its digest, since a tag may move before every site has been sent it."""
    repository = re.sub(r"(:[\w.-]+)?(@sha256:\w+)?$", "", url, count=1)
    try:
        digest, manifest = await _manifest(url)
        if listed := manifest.get("manifests"):
            own = (each for each in listed if each.get("platform", {}).get("architecture") == _arch(platform))
            _, manifest = await _manifest(f"{repository}@{next(own, listed[0])['digest']}")
    except ToolError as error:
        raise InvalidError(f"{url} cannot be resolved; {error}") from None
    size = sum(layer.get("size", 0) for layer in manifest.get("layers", ()))
    return Resolution(Lock(image=f"{repository}@{digest}"), (digest,), size)


async def _manifest(url: str) -> tuple[str, Any]:
    raw = await run_tool("skopeo", "inspect", "--raw", *["--tls-verify=false"] * _is_local(url), url, cwd="/")
    return f"sha256:{hashlib.sha256(raw).hexdigest()}", json.loads(raw)


async def pull(url: str, platform: Platform, directory: Path) -> None:
    """Write the image as an OCI layout. Without a policy on signatures, skopeo would refuse every image."""
    has_policy = await in_thread(lambda: any(Path(each).expanduser().exists() for each in _POLICIES))
    choice = ("--override-os=linux", f"--override-arch={_arch(platform)}")
    layout = f"oci:{directory.name}"
    await run_tool(
        *(
            "skopeo",
            *choice,
            *["--insecure-policy"] * (not has_policy),
            "copy",
            "--quiet",
            "--remove-signatures",
        ),
        *(*["--src-tls-verify=false"] * _is_local(url), url, layout),
        cwd=directory.parent,
    )
    settings = json.loads(await run_tool("skopeo", "inspect", "--config", layout, cwd=directory.parent))
    if (arch := settings.get("architecture") or _arch(platform)) != _arch(platform):
        raise ToolError(f"{url} has an image only for {arch}")


def _arch(platform: Platform) -> str:
    return _OCI_ARCHES.get(platform.arch, platform.arch)


def _is_local(url: str) -> bool:
    """As in Docker, a registry on this machine needs no TLS."""
    return bool(_LOOPBACK.match(url))
