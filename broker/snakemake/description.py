"""Turns a Snakemake job into a `JobSpec`."""

import json
import os
import secrets
import shlex
from pathlib import Path
from typing import Any

from snakemake_interface_executor_plugins.settings import DeploymentMethod
from snakemake_interface_executor_plugins.utils import encode_target_jobs_cli_args

from broker.model.spec import Input, JobSpec, Stream
from broker.snakemake import at_site, files
from broker.snakemake.files import OWN_DIRECTORY
from broker.snakemake.resources import needs_of, resources_of
from broker.snakemake.settings import ExecutorSettings, common_settings
from broker.snakemake.software import environment_of, packages_of

_HIGHEST_PRIORITY = 2**31 - 1


class Describer:
    """A describer holds what all jobs of one run have in common."""

    def __init__(self, workflow: Any, settings: ExecutorSettings, scratch: str) -> None:
        os.makedirs(OWN_DIRECTORY, exist_ok=True)
        self.workflow = workflow
        self.sources = files.sources_of(workflow, settings.sources or ())
        self.packages = packages_of(workflow, settings.packages or ())
        self.options = _general_options(workflow)
        self.scratch = Path(scratch)
        (self.scratch / "listing.json").write_text(json.dumps(files.listing_of(workflow.dag)))

    def describe(self, job: Any) -> JobSpec:
        options = self.options | _job_options(job, self.workflow)
        checkpoint_outputs = files.checkpoint_outputs_of(job)
        task = {
            "checkpoint_outputs": list(map(str, checkpoint_outputs)),
            "arguments": [word for flag, values in options.items() for word in (flag, *values)],
            "outlines": {at_site.key(each): at_site.outline(each) for each in files.members(job)},
        }
        # A file has room for any number of inputs, and broker fills in no placeholders there.
        (task_file := self.scratch / f"{job.jobid}.json").write_text(json.dumps(task))
        own_files = {
            "run.py": at_site.__file__,
            "job.json": task_file,
            "listing.json": self.scratch / "listing.json",
        }
        command = ("python", f"{OWN_DIRECTORY}/run.py")
        precommand = self.workflow.remote_execution_settings.precommand
        return JobSpec(
            ("sh", "-c", f"{precommand} && exec {shlex.join(command)}") if precommand else command,
            directory=os.getcwd(),
            name=job.name,
            env=dict(self.workflow.spawned_job_args_factory.envvars()),
            resources=resources_of(job),
            needs=needs_of(job),
            inputs=(
                *files.inputs_of(job, self.sources, checkpoint_outputs),
                *(Input(str(path), f"{OWN_DIRECTORY}/{name}") for name, path in own_files.items()),
            ),
            outputs=tuple(files.outputs_of(job)),
            stdout=Stream(f"{OWN_DIRECTORY}/{job.name}-{secrets.token_hex(4)}.log"),
            join_streams=True,
            priority=min(int(job.priority), _HIGHEST_PRIORITY),
            environment=environment_of(job, self.workflow, self.packages),
        )


def _general_options(workflow: Any) -> dict[str, list[str]]:
    """Return the options that Snakemake passes on to every job, fitted to a private directory at a site."""
    options: dict[str, list[str]] = {}
    for word in shlex.split(workflow.spawned_job_args_factory.general_args(common_settings)):
        if word.startswith("--"):
            values = options[word] = []
        else:
            values.append(word)
    # The job's environment has the conda packages already.
    for flag in ("--deployment-method", "--conda-prefix", "--apptainer-prefix"):
        options.pop(flag, None)
    if DeploymentMethod.ENV_MODULES in workflow.deployment_settings.deployment_method:
        options["--deployment-method"] = ["env-modules"]
    if "--configfiles" in options:
        options["--configfiles"] = list(map(files.name_at_site, workflow.overwrite_configfiles))
    return options | {
        "--snakefile": [files.name_at_site(workflow.main_snakefile)],
        "--directory": ["."],
        "--mode": ["remote"],
        "--scheduler": ["greedy"],
    }


def _job_options(job: Any, workflow: Any) -> dict[str, list[str]]:
    """Snakemake's own version of these is shell text, whose quoting changes some wildcards."""
    options = {
        "--target-jobs": encode_target_jobs_cli_args(job.get_target_spec()),
        "--allowed-rules": list(job.rules),
        "--cores": [str(max(job.threads, 1))],
        "--attempt": [str(job.attempt)],
    }
    if unneeded := list(map(str, workflow.dag.get_unneeded_temp_files(job))):
        options["--unneeded-temp-files"] = unneeded
    return options | (
        {"--local-groupid": [str(job.jobid)]} if job.is_group() else {"--force-use-threads": []}
    )
