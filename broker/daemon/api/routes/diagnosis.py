"""Routes that say why jobs failed, and what they used."""

import asyncio
from contextlib import suppress

from broker.daemon.api.job_logs import read_piece
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.daemon.views import diagnosis
from broker.daemon.views.diagnosis import Subject
from broker.model.amendments import Amendment, Ceiling
from broker.model.callers import Caller
from broker.model.errors import BrokerError
from broker.model.ids import JobId
from broker.model.states import LIMITS, State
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
    daemon: Daemon,
    caller: Caller,
    body: ControlRequest,
    failures_only: bool = False,
    selection: str | None = None,
) -> Diagnosis:
    """The same for several jobs together. `failures_only` leaves out `use`, which reads every job.

    `selection` has the command-line filters that chose the jobs. Remedies use it in place of many ids.
    """
    states = (State.FAILED,) if failures_only else (State.FAILED, State.DONE)
    ids = await daemon.store.read(queries.resolve, body.ids, caller)
    wholes = {each.number for each in ids if each.member is None}
    ids = [each for each in ids if each.member is None or each.number not in wholes]
    found = await daemon.store.read(queries.find, ids, states)
    ceilings = _ceilings(daemon, found)

    def summarise() -> Diagnosis:
        # The views of ended jobs only look up single facts in the engine, so a thread can make them.
        subjects = [
            Subject(each.id if selection is None else selection, each.submission, job, ceilings.get(job.id))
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


def _ceilings(daemon: Daemon, found: list[queries.Found]) -> dict[str, Ceiling]:
    """Return the most that each job could ask for which ended at a limit."""
    known: dict[tuple[int, Amendment], Ceiling] = {}
    ceilings = {}
    for _, submission, jobs in found:
        for job in (each for each in jobs if each.cause in LIMITS):
            if (key := (submission.number, job.amendment)) not in known:
                known[key] = daemon.loop.queries.ceiling(submission, job.amendment)
            ceilings[str(job.id)] = known[key]
    return ceilings


async def _add_stderr(daemon: Daemon, caller: Caller, failure: Failure) -> None:
    [(_, submission, jobs)] = await daemon.store.read(queries.find, [JobId.parse(failure.jobs[0])])
    if not jobs or not jobs[0].attempts or not (caller.is_personal or caller.name == submission.owner):
        return
    job, log = jobs[0], "stdout" if is_joined(submission.spec) else "stderr"
    # The cause and the remedy are worth having even if the log is gone or its disk hangs.
    with suppress(BrokerError, TimeoutError):
        async with asyncio.timeout(TAIL_PATIENCE_S):
            await daemon.agents.enrol(caller)
            tail = await read_piece(daemon, submission, job, job.attempt, log, -TAIL_BYTES, patient=False)
            failure.stderr = last_lines(tail)


def last_lines(tail: bytes) -> list[str]:
    """Of a line that a progress bar has redrawn, only the last state is kept."""
    lines = (line.rstrip().rpartition("\r")[2] for line in tail.decode(errors="replace").split("\n"))
    return [line for line in lines if line][-TAIL_LINES:]
