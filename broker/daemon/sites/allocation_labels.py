"""Choose the readable part of a native job's name."""

from broker.adapters.job_names import label_for
from broker.daemon.views.names import JobNames
from broker.engine.queries import Queries
from broker.model.records import Allocation, Role
from broker.model.sites import login_owner, site_name_of


def is_community_account(login: str) -> bool:
    return login != site_name_of(login) and not login_owner(login)


def allocation_label(queries: Queries, allocation: Allocation) -> str:
    """At a community account the label has only ids, because the service's other users can list it."""
    if allocation.role in (Role.PILOT, Role.BUNDLE):
        return "pilot"
    attempts = queries.unended_attempts(allocation.site, [allocation.token])
    submissions = {each.number: each for token, each in attempts if token == allocation.token}
    titles = {JobNames(each.spec).public_name(number) for number, each in submissions.items()}
    is_named = len(titles) == 1 and not is_community_account(allocation.site)
    return label_for(titles.pop() if is_named else "job", submissions)
