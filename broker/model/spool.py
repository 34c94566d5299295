"""The names inside an upload, on which both ends agree. docs/protocol.md has the layout."""

from pathlib import PurePosixPath

from broker.model.spec import JobSpec, Workplace

FORMAT = 1
CLOSING_MARKER = "complete"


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
