"""Routes that read a job's directory at its site. They change nothing there, and nothing at home."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Annotated

from msgspec import Meta

from broker.daemon.api.own_jobs import directory_of, find_own, started_attempts
from broker.daemon.api.router import Routes
from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import BrokerError, NotFoundError, UnavailableError, WrongStateError
from broker.model.frames import Frame, Kind
from broker.model.job_files import FilePiece, JobFile
from broker.model.placeholders import expand
from broker.model.spec import Workplace
from broker.model.states import STARTED, State
from broker.model.views import CHUNK_BYTES, REMOTE_DIRECTORY
from broker.remote.job_directory import JobDirectory, NoDirectoryError, relative_path
from broker.staging.read_back import read_result
from broker.store.queries import Found
from broker.tasks import describe_failure, log_failure

routes = Routes()

FOLLOW_S = 0.5
READER_PATIENCE_S = 60
MOST_NOTES = 10


@routes.get("/v1/jobs/{id}/files")
async def list_job_files(daemon: Daemon, caller: Caller, id: str, path: str = ".") -> list[JobFile]:
    """The entries of `path` in the directory of a job that runs, or that has left its directory."""
    path, found = relative_path(path), await find_own(daemon, caller, id)
    with suppress(NoDirectoryError):
        if directory := await _directory(daemon, caller, found):
            return await directory.entries(path)
    raise _no_directory(await find_own(daemon, caller, str(found.id)))


@routes.get("/v1/jobs/{id}/file")
async def read_job_file(
    daemon: Daemon,
    caller: Caller,
    id: str,
    path: str = ".",
    offset: Annotated[int, Meta(ge=0, lt=2**62)] = 0,
    attempt: int = 0,
    follow: bool = False,
) -> FilePiece:
    """A piece of a job's file. With `follow`, it waits for news or the end. Pass `attempt` on to the next."""
    path, found = relative_path(path), await find_own(daemon, caller, id)
    with daemon.loop.notifier.subscribe([found.id.number]) as subscription:
        while True:
            found = await find_own(daemon, caller, str(found.id))
            number, may_grow = len(started_attempts(found)), follow and not found.state.is_final
            start = offset if attempt in (0, number) else 0
            try:
                start, data = await _read(daemon, caller, found, path, start)
            except (NotFoundError, UnavailableError, WrongStateError):
                if not may_grow:
                    if (await find_own(daemon, caller, str(found.id))).state is found.state:
                        raise
                    continue  # The job has ended meanwhile, so its file is elsewhere.
            else:
                if data or start != offset or not may_grow:
                    return FilePiece(data, start, number, has_more=may_grow or len(data) == CHUNK_BYTES)
            await subscription.wait(FOLLOW_S if found.state in STARTED else None)


@routes.get("/v1/jobs/{id}/archive")
async def archive_job_files(daemon: Daemon, caller: Caller, id: str) -> AsyncGenerator[bytes, None]:
    """What a running job has written so far, as tar archives in frames. The last frame is a CLOSE."""
    found = await find_own(daemon, caller, id)
    if found.state not in STARTED or not (directory := await _directory(daemon, caller, found)):
        raise WrongStateError(f"job {found.id} is not running, but {found.state}")
    if directory.spec.workplace is Workplace.IN_PLACE:
        raise WrongStateError(f"job {found.id} runs in place, so its files are in {directory.path} already")
    if directory.spec.workplace is Workplace.SITE_DIR and not directory.spec.outputs:
        raise WrongStateError(
            f"job {found.id} names no outputs in {directory.path}; try `broker cat {found.id} PATH`"
        )
    frames: asyncio.Queue[Frame] = asyncio.Queue(1)
    async with daemon.fetching[caller.name]:  # One user's copies take only one of a login's shells.
        sending = asyncio.create_task(_send_archive(directory, frames))
        try:
            while (frame := await frames.get()).kind is not Kind.CLOSE:
                yield frame.encode()
            yield frame.encode()
        finally:
            sending.cancel()
            await asyncio.wait([sending])


async def _send_archive(directory: JobDirectory, frames: asyncio.Queue[Frame]) -> None:
    async def sink(data: bytes) -> None:
        try:
            async with asyncio.timeout(READER_PATIENCE_S):  # A stopped client must not keep the shell.
                await frames.put(Frame(Kind.DATA, payload=data))
        except TimeoutError:
            raise UnavailableError(f"nothing was read for {READER_PATIENCE_S} s; try again") from None

    failure = ""
    try:
        for note in (await directory.archive(sink))[:MOST_NOTES]:
            await frames.put(Frame(Kind.NOTE, payload=note.encode()))
    except Exception as error:
        log_failure("a copy of a running job's files", error)
        failure = describe_failure(error)
    await frames.put(Frame(Kind.CLOSE, payload=failure.encode()))


async def _directory(daemon: Daemon, caller: Caller, found: Found) -> JobDirectory | None:
    """Return the directory of the latest attempt that has started, if the site should still have it."""
    if not (attempts := started_attempts(found)):
        return None
    is_there = found.state in (*STARTED, State.STAGING_OUT) or (found.state.is_final and attempts[-1].kept)
    if is_there or found.submission.spec.workplace is not Workplace.STAGED:
        return await directory_of(daemon, caller, found, attempts[-1])
    return None


async def _read(daemon: Daemon, caller: Caller, found: Found, path: str, offset: int) -> tuple[int, bytes]:
    with suppress(NoDirectoryError):
        if directory := await _directory(daemon, caller, found):
            return await directory.read(path, offset, CHUNK_BYTES)
    if not found.state.is_final or not started_attempts(found):
        raise _no_directory(found)
    executor = daemon.agents.executor(found.submission.owner)
    if piece := await executor.run(read_result, found.id, path, offset, CHUNK_BYTES):
        return piece
    loss = "may lack its last lines here, since it is" if offset else "is"
    raise NotFoundError(f"{path} {loss} not among the results at the gateway: {_no_directory(found)}")


def _no_directory(found: Found) -> BrokerError:
    job, state = found.id, found.state
    if state in STARTED:
        return WrongStateError(f"job {job} is starting or ending, and has no directory now; try again")
    if not state.is_final:
        return WrongStateError(
            f"job {job} is {state}, and has no directory until it runs; see `broker why {job}`"
        )
    if not started_attempts(found):
        return WrongStateError(f"job {job} never ran, and so has no directory; see `broker show {job}`")
    home = expand(found.submission.spec, job).result_directory
    where = (
        f"`broker fetch {job}` brings its results"
        if REMOTE_DIRECTORY in home
        else f"its results are in {home}"
    )
    return WrongStateError(f"job {job} has ended, and its directory at the site is gone; {where}")
