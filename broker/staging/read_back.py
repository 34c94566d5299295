"""Reads a result that has come home, by the name that it had in the job's directory."""

from contextlib import suppress

from broker.model.errors import NotFoundError
from broker.model.ids import JobId
from broker.staging.executor import LocalExecutor
from broker.staging.store.digests import open_file, read_range
from broker.staging.store.manifest import Kind
from broker.staging.threads import in_thread
from broker.staging.user_store import UserStore


async def read_result(
    executor: LocalExecutor, job: JobId, name: str, offset: int, size: int
) -> tuple[int, bytes] | None:
    """Return a piece with its offset, or None if no such file came. A shorter file is read from 0."""
    return await in_thread(_read, executor.store, job, name, offset, size)


def _read(store: UserStore, job: JobId, name: str, offset: int, size: int) -> tuple[int, bytes] | None:
    writes = [each for each in store.writes.of_job(job) if each.name == name and each.kind is Kind.FILE]
    if not writes:
        return None
    path, start = writes[-1].actual, offset if offset <= writes[-1].size else 0
    with suppress(OSError):
        if store.digests.read(path).digest == writes[-1].digest:
            with open_file(path) as descriptor:
                return start, b"".join(read_range(descriptor, start, size))
    raise NotFoundError(f"{name} of job {job} came home to {path}, which is no longer as the job left it")
