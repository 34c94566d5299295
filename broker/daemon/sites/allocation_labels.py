"""Choose the readable part of a native job's name."""

from broker.adapters.job_names import label_for
from broker.daemon.views.names import JobNames
from broker.engine.queries import Queries
from broker.model.ids import JobId
from broker.model.records import Allocation, Role
from broker.model.sites import login_owner, site_name_of


def is_community_account(login: str) -> bool:
    return login != site_name_of(login) and not login_owner(login)


def allocation_label(queries: Queries, allocation: Allocation) -> str:
    """At a community account the label has only ids, because the service's other users can list it."""
    if allocation.role is Role.PILOT:
        return "pilot"
    attempts = queries.unended_attempts(allocation.site, [allocation.token])
    submissions = {each.number: each for token, each in attempts if token == allocation.token}
    jobs: list[JobId] = []
    titles = set()
    for number, submission in submissions.items():
        its = [
            job.id
            for job in queries.jobs(JobId(number))
            if any(each.place.token == allocation.token for each in (*job.attempts[-1:], *job.rivals))
        ]
        jobs += its
        titles.add(JobNames(submission.spec).public_name(its))
    is_named = len(titles) == 1 and not is_community_account(allocation.site)
    return label_for(titles.pop() if is_named else "job", jobs)
