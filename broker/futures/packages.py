"""Give a job the caller's version of Python and of each installed package."""

import hashlib
import json
import os
import sys
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from broker.client import Client
from broker.model.environments import Environment
from broker.model.errors import InvalidError
from broker.model.spec import JobSpec

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_FROZEN = "installed-packages"


def with_packages(spec: JobSpec, directory: Path) -> JobSpec:
    """Pickled code runs only on its own version of Python. The list of packages goes into `directory`."""
    if spec.environment:
        is_python = spec.environment.kind == "python"
        return replace(spec, environment=replace(spec.environment, python=PYTHON)) if is_python else spec
    if spec.needs.software:
        return spec
    text = "".join(f"{line}\n" for each in _installed() if (line := _requirement(each)))
    # The name depends on the text alone, so that the daemon resolves each list only once.
    file = directory / f"{_FROZEN}-{hashlib.sha256(text.encode()).hexdigest()[:16]}.txt"
    if not file.exists():
        with tempfile.NamedTemporaryFile("w", dir=directory, delete=False) as draft:
            draft.write(text)
        os.replace(draft.name, file)
    return replace(spec, environment=Environment("python", str(file), PYTHON))


def submit(client: Client, spec: JobSpec, key: str | None = None) -> str:
    """Submit the job, and explain a refusal of a list of packages that the user never wrote."""
    try:
        return client.submit(spec, key=key)
    except InvalidError as error:
        if _FROZEN not in str(error):
            raise
        raise InvalidError(
            f"{error}\nThat file lists the packages of {sys.executable}; name your own with the option python"
        ) from None


@cache
def unpublished_files() -> frozenset[Path]:
    """Return the files and directories of the installed packages that no index or URL can supply."""
    return frozenset(
        Path(str(each.locate_file(part))).resolve()
        for each in _installed()
        if not _requirement(each)
        for file in each.files or ()
        for part in (file, *file.parents[:-1])
    )


def _installed() -> list[metadata.Distribution]:
    # Of two packages with one name, Python imports the first.
    found = reversed(list(metadata.distributions()))
    named = {canonicalize_name(name): each for each in found if (name := each.metadata["Name"])}
    return [named[name] for name in sorted(named)]


def _requirement(package: metadata.Distribution) -> str | None:
    """Follow the package's origin, as PEP 610 records it. Without a requirement, it travels as files."""
    is_source_tree = not package.read_text("RECORD") and any(
        file.name in ("setup.py", "pyproject.toml") for file in package.files or ()
    )
    if package.name == "gridbroker" or is_source_tree:
        return None
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    # conda's packages record the directory in which they were built.
    if not origin or (package.read_text("INSTALLER") or "").strip() == "conda":
        return f"{package.name}=={package.version}"
    url = origin["url"]
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    elif url.startswith("file:") and not os.path.isfile(url2pathname(urlsplit(url).path)):
        return None
    inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    return f"{package.name} @ {url}{inside}"
