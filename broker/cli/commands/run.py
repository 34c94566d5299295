"""`broker run` submits a job, streams its output, and exits with its code."""

import os
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread

from broker.cli.command import Args
from broker.cli.commands.wait import await_end, fetch_if_remote, report
from broker.cli.job_spec import JobCommand, read_specs
from broker.cli.output import View, complain, printable, write_bytes
from broker.cli.standard_input import with_piped_input
from broker.cli.submit_progress import cancel, submit_jobs
from broker.cli.wording import state_and_reason
from broker.client.connection import Connection
from broker.client.wire import Request
from broker.model.errors import BrokerError
from broker.model.spec import JobSpec

_QUIET_S = 3  # After this long without a start, a terminal is told why the job waits.
_DESCRIPTORS = {"stdout": 1, "stderr": 2}


def _run(args: Args) -> int:
    """Submit a job, show its output and errors as they come, and exit with its code. Ctrl-C cancels it.

    The output of an array or a workflow is shown job by job, once all have ended. What is piped in is read
    to its end first, and becomes the job's standard input.
    """
    specs = read_specs(args)
    connection = Connection()
    connection.ensure_daemon()
    with with_piped_input(args, specs, connection) as with_input:
        return _submit_and_follow(connection, with_input)


def _submit_and_follow(connection: Connection, specs: list[JobSpec]) -> int:
    ids = submit_jobs(connection, specs)["ids"]
    try:
        if len(specs) == 1 and not specs[0].array:
            jobs = _follow(connection, ids[0], _streams(specs[0]))
        else:
            jobs = await_end(connection, ids)
            streams = dict(zip(ids, map(_streams, specs), strict=True))
            for job in jobs:
                for stream in streams[job["id"].partition(".")[0]] if job["started_at"] else ():
                    _copy(connection, job["id"], stream, follow=False)
    except (KeyboardInterrupt, BrokenPipeError):
        cancel(connection, ids)
        raise
    fetch_if_remote(connection, jobs)
    report(connection, ids, jobs, with_stderr=False)
    return next((job["exit_code"] or 1 for job in jobs if job["state"] != "done"), 0)


def _streams(spec: JobSpec) -> list[str]:
    return (
        ["stdout"] if spec.join_streams or (spec.stdout and spec.stdout == spec.stderr) else [*_DESCRIPTORS]
    )


def _follow(connection: Connection, job: str, streams: list[str]) -> list[View]:
    """Wait for the job and copy its streams, each in a thread. The first failure is raised here."""
    outcomes: SimpleQueue[list[View] | Exception | None] = SimpleQueue()

    def run_task(task: Callable[[], list[View] | None]) -> None:
        try:
            outcomes.put(task())
        except Exception as error:
            outcomes.put(error)

    ended = Event()
    if os.isatty(2):
        Thread(target=_explain_delay, args=(connection, job, ended), daemon=True).start()
    tasks: list[Callable[[], list[View] | None]] = [
        partial(await_end, connection, [job], transfers_only=True)
    ]
    tasks += [partial(_copy, connection, job, stream, follow=True) for stream in streams]
    for task in tasks:
        Thread(target=run_task, args=(task,), daemon=True).start()
    jobs: list[View] = []
    for _ in tasks:
        if isinstance(outcome := outcomes.get(), Exception):
            raise outcome
        jobs += outcome or []
    ended.set()
    return jobs


def _copy(connection: Connection, job: str, stream: str, *, follow: bool) -> None:
    try:
        for chunk in connection.log(job, stream, follow=follow):
            write_bytes(_DESCRIPTORS[stream], chunk)
    except BrokerError as error:
        complain(f"cannot show the {stream} of job {job}: {error}")


def _explain_delay(connection: Connection, job: str, ended: Event) -> None:
    told = None
    while not ended.wait(_QUIET_S) and connection.is_up():
        try:
            view = connection.json(Request("GET", "jobs", job))
        except BrokerError:
            return  # The main thread meets the same error, and reports it.
        if view["started_at"] or view["ended_at"]:
            return
        is_reported_by_wait = view["state"] == "staging-in" or (
            view["state"] == "held" and not view["spec"].get("hold")
        )
        if view["state"] != told and not is_reported_by_wait:
            told = view["state"]
            complain(printable(f"job {job} is {state_and_reason(view)}"))


run = JobCommand(
    _run,
    examples=[
        "run -- hostname",
        "run --gpus 1 --time 10m -- nvidia-smi",
        "run --in data.csv --out model.bin ./train.py -- --epochs 3",
        "run --nodes 2 --tasks-per-node 4 -- ./mpi-hello",
    ],
)
