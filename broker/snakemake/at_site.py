"""Runs Snakemake for one job at a site. It is sent there as a file, and cannot import broker.

The site reads the Snakefile again, but has only the job's own files. So `glob_wildcards` is given the names
that the gateway has, and a job that still comes out differently is refused.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any


def outline(job: Any) -> dict[str, Any]:
    """Return what must be the same at the gateway and at the site."""
    return {
        "inputs": sorted(str(path) for path in job.input if not (path.is_storage or os.path.isabs(path))),
        "lengths of list params": [len(each) for each in job.params if isinstance(each, list)],
    }


def key(job: Any) -> str:
    return json.dumps([job.rule.name, job.wildcards_dict], sort_keys=True)


def glob_among(listing: list[str]) -> None:
    import snakemake.io

    original = snakemake.io.glob_wildcards

    def glob_wildcards(pattern: Any, files: Any = None, followlinks: bool = False) -> Any:
        if files is None and not (
            os.path.isabs(pattern) or snakemake.io.is_flagged(pattern, "storage_object")
        ):
            walk = os.walk(".", followlinks=followlinks)
            here = [str(Path(parent, name)) for parent, dirs, names in walk for name in (*names, *dirs)]
            files = [path for path in dict.fromkeys([*listing, *here]) if not path.startswith(".snakemake")]
        return original(pattern, files, followlinks)

    snakemake.io.glob_wildcards = glob_wildcards


def count_as_finished(checkpoint_outputs: list[str]) -> None:
    """Snakemake would otherwise try to run the checkpoints again, without their inputs."""
    from snakemake.checkpoints import Checkpoints

    original = Checkpoints.__init__

    def initialise(checkpoints: Any) -> None:
        original(checkpoints)
        checkpoints.created_output.update(checkpoint_outputs)

    Checkpoints.__init__ = initialise


def check_jobs_against(outlines: dict[str, Any]) -> None:
    from snakemake.exceptions import WorkflowError
    from snakemake.jobs import Job

    original = Job.prepare

    def prepare(job: Any) -> Any:
        found = outline(job)
        for part, expected in outlines.get(key(job), {}).items():
            if found[part] != expected:
                raise WorkflowError(
                    f"The {part} of rule {job.rule.name} are {found[part]} at the site, but {expected} where "
                    "Snakemake was started. Name the files that the Snakefile reads or lists with "
                    "--broker-sources, or find them with glob_wildcards."
                )
        return original(job)

    Job.prepare = prepare


def main() -> None:
    here = Path(__file__).parent
    job = json.loads((here / "job.json").read_text())
    sys.path[0] = os.getcwd()  # The Snakefile's imports are found as with `python -m snakemake`.
    glob_among(json.loads((here / "listing.json").read_text()))
    count_as_finished(job["checkpoint_outputs"])
    check_jobs_against(job["outlines"])

    import snakemake.cli

    snakemake.cli.main(job["arguments"])


if __name__ == "__main__":
    main()
