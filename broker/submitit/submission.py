"""Turn submitit's delayed calls into a job or an array, whose results land in submitit's folder."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from submitit.core.utils import DelayedSubmission, JobPaths

from broker.futures import packages
from broker.futures.modules import ImportRecorder, checked_names, with_modules
from broker.futures.options import describe
from broker.futures.run_directory import private_directory
from broker.futures.worker import MODULES
from broker.model.errors import InvalidError
from broker.model.indices import Indices
from broker.model.placeholders import ARRAY_ID, INDEX
from broker.model.spec import Array, Input, JobSpec, Output, Stream
from broker.submitit import worker
from broker.submitit.job import BrokerJob

_START = (
    f"import os, sys; sys.path.insert(0, os.path.abspath({MODULES!r})); "
    "from submitit.core.submission import process_job; "
    f"process_job(os.path.abspath({worker.FOLDER!r}))"
)
# The site has no broker, so these files register the job's environment with submitit.
_PLUGIN = (
    Input(worker.__file__, f"{MODULES}/broker_submitit.py"),
    Input(name=f"{MODULES}/broker_submitit.dist-info/METADATA", text="Name: broker-submitit\nVersion: 0\n"),
    Input(
        name=f"{MODULES}/broker_submitit.dist-info/entry_points.txt",
        text="[submitit]\njob_environment = broker_submitit:BrokerJobEnvironment\n",
    ),
)


def described(parameters: Mapping[str, Any]) -> JobSpec:
    options = dict(parameters)
    checked_names(options.pop("modules", ()))
    if not isinstance(limit := options.pop("array_parallelism", 1), int) or limit < 1:
        raise InvalidError(f"array_parallelism takes a whole number from 1, not {limit!r}")
    # As on Slurm, submitit's jobs have one node and one task on each, unless they ask for more.
    nodes, tasks = options.pop("nodes", 1), options.pop("tasks_per_node", 1)
    layout = {} if nodes == tasks == 1 else {"nodes": nodes, "tasks_per_node": tasks}
    spec = describe(("python3", "-u", "-c", _START), options | layout)
    return replace(spec, name=spec.name or "submitit", env=spec.env | {"SUBMITIT_EXECUTOR": "broker"})


def submit(
    calls: Sequence[DelayedSubmission], parameters: Mapping[str, Any], folder: Path, pickles: Path
) -> Iterator[BrokerJob[Any]]:
    client = BrokerJob.watcher.client
    try:
        if client.connection.gateway:
            raise InvalidError("submitit needs a daemon on this machine; unset BROKER_URL")
        spec = packages.with_packages(described(parameters), private_directory(client.connection.paths))
        imports = checked_names(parameters.get("modules", ()))
        for index, call in enumerate(calls):
            with (pickles / f"{index}.pkl").open("wb") as file:
                ImportRecorder(file, imports).dump(call)
        if len(calls) > 1:
            array = Array(
                Indices.span(0, len(calls) - 1), parameters.get("array_parallelism"), index_name=None
            )
            spec = replace(spec, array=array)
        tasks = range(spec.resources.task_count if spec.launch else 1)
        number = packages.submit(client, _with_files(with_modules(spec, imports), folder, pickles, tasks))
    except Exception:
        shutil.rmtree(pickles)
        raise
    for index in range(len(calls)):
        job: BrokerJob[Any] = BrokerJob(folder, f"{number}_{index}" if spec.array else number, tasks)
        job.paths.folder.mkdir(parents=True, exist_ok=True)
        job.paths.submitted_pickle.unlink(missing_ok=True)
        job.paths.submitted_pickle.symlink_to(pickles / f"{index}.pkl")
        yield job


def _with_files(spec: JobSpec, folder: Path, pickles: Path, tasks: range) -> JobSpec:
    job_id, index = (f"{ARRAY_ID}_{INDEX}", INDEX) if spec.array else (ARRAY_ID, "0")
    home = [JobPaths(folder, job_id, task) for task in tasks]
    call = Input(f"{pickles}/{index}.pkl", f"{worker.FOLDER}/{home[0].submitted_pickle.name}")
    results = (Output(f"{worker.FOLDER}/{each.result_pickle.name}", str(each.result_pickle)) for each in home)
    return replace(
        spec,
        inputs=(*spec.inputs, call, *_PLUGIN),
        outputs=(*(spec.outputs or ()), *results),
        stdout=Stream(str(home[0].stdout)),
        stderr=None if spec.join_streams else Stream(str(home[0].stderr)),
    )
