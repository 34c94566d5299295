"""The names inside an upload, on which both ends agree. docs/protocol.md has the layout."""

import hashlib
import re
from pathlib import PurePosixPath

from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.spec import JobSpec, Workplace

FORMAT = 2
# A directory that no record names may serve a job's own successor, or a job that a restore has lost sight of.
LEAST_STRAY_DAYS = 30
CLOSING_MARKER = "complete"
KEPT = "kept"  # the directory for failed attempts' directories


def owner_tag(owner: str) -> str:
    """It keeps users apart in the cache and under KEPT of a community account."""
    return hashlib.sha256(owner.encode()).hexdigest()[:12]


def kept_name(owner: str, job: JobId, place: Place, ended_at: float) -> str:
    """The name holds the gateway's time, so that the site's clock does not decide when it expires."""
    return f"{owner_tag(owner)}-{int(ended_at)}-{job}-{place.token}-{place.slot}"


def kept_since(name: str) -> int | None:
    found = re.fullmatch(r"\w+-(\d+)-[\d.]+-\w+-\d+", name, re.ASCII)
    return int(found[1]) if found else None


def directory_name(installation: str, site: str) -> str:
    """Clusters often share a home directory, and must not share an inbox or a cache."""
    return f"{installation}-{site}"


def input_root(spec: JobSpec) -> str:
    """Where the inputs lie in an attempt's directory."""
    return output_root(spec) if spec.workplace is Workplace.STAGED else "inputs"


def output_root(spec: JobSpec) -> str:
    """For a job that runs outside the spool, `work` is a link to its directory."""
    below = spec.workdir if spec.workplace is Workplace.STAGED else None
    return str(PurePosixPath("work", below)) if below else "work"


def returns_everything(spec: JobSpec) -> bool:
    return spec.outputs is None and spec.workplace is Workplace.STAGED


def private_inputs(spec: JobSpec) -> set[str]:
    """Scripts that came as text run from the spool, so as not to replace the user's own copies."""
    if spec.workplace is Workplace.STAGED:
        return set()
    texts = (each.name for each in spec.inputs if each.text is not None and each.name)
    return {name for name in texts if f"./{name}" in spec.command}
