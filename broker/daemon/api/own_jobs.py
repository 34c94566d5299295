"""Find one job for a route that shows what is inside it, which only the job's owner may see."""

from broker.daemon.context import Daemon
from broker.model.callers import Caller
from broker.model.errors import ForbiddenError, InvalidError
from broker.model.placeholders import expand
from broker.model.records import Attempt
from broker.model.sites import COMMUNITY, site_name_of
from broker.model.spec import Workplace
from broker.remote.job_directory import JobDirectory
from broker.store import queries


async def find_own(daemon: Daemon, caller: Caller, id: str) -> queries.Found:
    """An administrator is refused too, since a job can be made to show any file that its owner can read."""
    [found] = await daemon.store.read(
        lambda connection: queries.find(connection, queries.resolve(connection, [id], caller))
    )
    job, submission = found.id, found.submission
    if not caller.is_personal and submission.owner != caller.name:
        raise ForbiddenError(f"the output of job {job} is among {submission.owner}'s files; ask them for it")
    if submission.spec.array and job.member is None:
        first = next(iter(submission.indices))
        raise InvalidError(f"job {job} is an array; name one of its jobs, such as {job}.{first}")
    await daemon.agents.enrol(caller)
    return found


def started_attempts(found: queries.Found) -> list[Attempt]:
    return [attempt for job in found.jobs for attempt in job.attempts if attempt.started_at]


def is_at_community_account(attempt: Attempt) -> bool:
    return attempt.site.partition("@")[2].startswith(COMMUNITY)


async def directory_of(
    daemon: Daemon, caller: Caller, found: queries.Found, attempt: Attempt
) -> JobDirectory:
    spec, is_shared = expand(found.submission.spec, found.id), is_at_community_account(attempt)
    if is_shared and spec.workplace is not Workplace.STAGED:
        raise ForbiddenError(
            f"job {found.id} runs outside the spool at a community account of {site_name_of(attempt.site)}, "
            "where other users' files may lie too; name what you need with --out"
        )
    await daemon.agents.wait_for_new_sites(caller)
    agent, owner = daemon.agents[attempt.site], found.submission.owner
    return JobDirectory(agent.login, agent.spool, owner, found.id, spec, attempt, is_confined=is_shared)
