"""Log whose job each native job of a community account is, because the site itself cannot tell."""

import logging

from broker.engine.queries import Queries
from broker.model.ids import JobId
from broker.model.records import Changes
from broker.model.sites import is_community
from broker.model.states import AT_SITE

log = logging.getLogger(__name__)


class CommunityLog:
    def __init__(self) -> None:
        self._logged: dict[JobId, tuple[str, str]] = {}  # Each job at a site has its login and its native id.

    def on_commit(self, changes: Changes, queries: Queries) -> None:
        for job in changes.jobs.values():
            if job.attempts and (native_id := job.attempt.native_id) and is_community(job.attempt.site):
                native = job.attempt.site, native_id
                submission = queries.submission(job.id.number)
                if submission and job.state in AT_SITE and self._logged.get(job.id) != native:
                    self._logged[job.id] = native
                    log.info("%s: native job %.100r is job %s of %s", *native, job.id, submission.owner)
            if job.state not in AT_SITE:
                self._logged.pop(job.id, None)
