"""Routes that say why jobs failed, and what they used."""

import asyncio
import os
from contextlib import suppress

from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.views import diagnosis
from broker.daemon.views.diagnosis import Subject
from broker.model.callers import Caller
from broker.model.errors import BrokerError
from broker.model.ids import JobId
from broker.model.states import State
from broker.model.units import KIB
from broker.model.views import ControlRequest, Diagnosis, Failure
from broker.staging.results.destinations import is_joined
from broker.store import queries

routes = Routes()

TAIL_LINES = 10
TAIL_BYTES = 8 * KIB
TAIL_PATIENCE_S = 5


@routes.get("/v1/jobs/{id}/diagnosis")
async def diagnose_job(daemon: Daemon, caller: Caller, id: str, failures_only: bool = False) -> Diagnosis:
    """The failures of a job or an array, grouped by cause, and what its ended jobs used."""
    return await diagnose_jobs(daemon, caller, ControlRequest([id]), failures_only)


@routes.post("/v1/diagnoses")
async def diagnose_jobs(
    daemon: Daemon, caller: Caller, body: ControlRequest, failures_only: bool = False
) -> Diagnosis:
    """The same for several jobs together. `failures_only` leaves out `use`, which reads every job."""
    states = (State.FAILED,) if failures_only else (State.FAILED, State.DONE)
    ids = await daemon.store.read(queries.resolve, body.ids, caller)
    wholes = {each.number for each in ids if each.member is None}
    ids = [each for each in ids if each.member is None or each.number not in wholes]
    found = await daemon.store.read(queries.find, ids, states)

    def summarise() -> Diagnosis:
        # The views of ended jobs need nothing of the engine that changes, so a thread can make them.
        subjects = [
            Subject(each.id, each.submission, job)
            for each in found
            for job in daemon.viewer.each(each, states)
        ]
        return Diagnosis(
            failures=diagnosis.failures(subjects),
            use=None if failures_only else diagnosis.resource_use(subjects),
        )

    summary = await asyncio.to_thread(summarise)
    await asyncio.gather(*(_add_stderr(daemon, caller, each) for each in summary.failures))
    return summary


async def _add_stderr(daemon: Daemon, caller: Caller, failure: Failure) -> None:
    [(_, submission, jobs)] = await daemon.store.read(queries.find, [JobId.parse(failure.jobs[0])])
    if not jobs or not jobs[0].attempts or not (caller.is_personal or caller.name == submission.owner):
        return
    if not (path := jobs[0].attempt.logs.get("stdout" if is_joined(submission.spec) else "stderr")):
        return
    # The cause and the remedy are worth having even if the log is gone or its disk hangs.
    with suppress(BrokerError, OSError, TimeoutError):
        async with asyncio.timeout(TAIL_PATIENCE_S):
            await daemon.agents.enrol(caller)
            failure.stderr = last_lines(await daemon.agents.executor(submission.owner).in_thread(_tail, path))


def _tail(path: str) -> bytes:
    with open(path, "rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - TAIL_BYTES, 0))
        return file.read(TAIL_BYTES)


def last_lines(tail: bytes) -> list[str]:
    """Of a line that a progress bar has redrawn, only the last state is kept."""
    lines = (line.rstrip().rpartition("\r")[2] for line in tail.decode(errors="replace").split("\n"))
    return [line for line in lines if line][-TAIL_LINES:]
