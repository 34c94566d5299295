"""The daemon and the site agree on these names inside the spool. docs/protocol.md has the layout."""

import hashlib
import re
from pathlib import PurePosixPath

from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.spec import JobSpec, Workplace

FORMAT = 2
# An orphaned directory stays this long, since a job's successor or a job lost in a restore may use it.
MIN_ORPHAN_DAYS = 30
CLOSING_MARKER = "complete"
KEPT = "kept"  # The directories of failed attempts are moved here.
DATA = "data"  # The copies of data sets are in DATA/OWNER-TAG/ID/NAME.


def owner_tag(owner: str) -> str:
    """The tag keeps users apart in the cache, and under KEPT and DATA, at a community account."""
    return hashlib.sha256(owner.encode()).hexdigest()[:12]


def kept_name(owner: str, job: JobId, place: Place, ended_at: float) -> str:
    """The name holds the gateway's time, so that the site's clock does not decide when it expires."""
    return f"{owner_tag(owner)}-{int(ended_at)}-{job}-{place.token}-{place.slot}"


def kept_since(name: str) -> int | None:
    found = re.fullmatch(r"\w+-(\d+)-[\d.]+-\w+-\d+", name, re.ASCII)
    return int(found[1]) if found else None


def directory_name(installation: str, site: str) -> str:
    """Clusters often share a home directory, so the site's name keeps their spools apart."""
    return f"{installation}-{site}"


def input_root(spec: JobSpec) -> str:
    """Return the path of the inputs within an attempt's directory."""
    return output_root(spec) if spec.workplace is Workplace.STAGED else "inputs"


def output_root(spec: JobSpec) -> str:
    """For a job that runs outside the spool, `work` is a link to its directory."""
    below = spec.workdir if spec.workplace is Workplace.STAGED else None
    return str(PurePosixPath("work", below)) if below else "work"


def returns_everything(spec: JobSpec) -> bool:
    return spec.outputs is None and spec.workplace is Workplace.STAGED


def private_inputs(spec: JobSpec) -> set[str]:
    """Name the scripts that came as text and run from the spool, so that the user's copies stay intact."""
    if spec.workplace is Workplace.STAGED:
        return set()
    texts = (each.name for each in spec.inputs if each.text is not None and each.name)
    return {name for name in texts if f"./{name}" in spec.command}
