"""Fetches and expires the directories that failed jobs have left at the sites."""

from msgspec.structs import replace

from broker.model.actions import Outcome, ResultRequest
from broker.model.errors import NotFoundError, UnavailableError
from broker.model.placeholders import expand
from broker.model.records import Job, Submission
from broker.model.sites import site_name_of
from broker.model.spool import kept_name, kept_since, owner_tag
from broker.remote.spool import Spool
from broker.staging import user_tasks
from broker.staging.transfers import Staging

AT_ONCE = 200


def kept_request(submission: Submission, job: Job, to: str | None) -> ResultRequest:
    """Ask for all that the last attempt created or changed. It counts as failed, so it replaces no file."""
    attempt, spec = job.attempt, expand(submission.spec, job.id)
    return ResultRequest(
        attempt.place,
        job.id,
        replace(spec, outputs=None, stdout=None, stderr=None, out_dir=to or spec.out_dir),
        outcome=Outcome.FAILED,
        sent_at=attempt.placed_at if attempt.has_base else None,
        wants_all=True,
        kept_as=kept_name(submission.owner, job.id, attempt.place, attempt.ended_at or 0),
    )


async def fetch_kept(
    staging: Staging, spool: Spool, site: str, owner: str, requests: list[ResultRequest], *, removes: bool
) -> list[str]:
    """Return notes for the user. With `removes`, delete each directory that was fetched in full."""
    notes, found = [], 0
    for at in range(0, len(requests), AT_ONCE):
        batch = requests[at : at + AT_ONCE]
        names = {each.place: each.kept_as for each in batch if each.kept_as}
        await spool.keep(names.items())  # The sweep may still be due.
        deliveries = await staging.collect(site, owner, batch, spool)
        await staging.executor_of(owner).run(user_tasks.forget, list(names.values()))
        emptied = []
        for request, delivery in zip(batch, deliveries, strict=True):
            if delivery.problem:
                raise UnavailableError(
                    f"job {request.job}'s files stay at {site_name_of(site)}: {delivery.problem}"
                )
            notes += [f"job {request.job}: {note}" for note in delivery.notes]
            found += not delivery.vanished
            emptied += [] if delivery.withheld or delivery.vanished else [names[request.place]]
        if emptied and removes:
            await spool.remove_kept(emptied)
    if not found:
        raise NotFoundError(
            f"{site_name_of(site)} no longer has the directory of job {requests[0].job}: it has been "
            "fetched, or was removed after `keep_failed` or by `broker clean`"
        )
    return notes


async def expire_kept(spool: Spool, cutoff: float) -> None:
    if expired := [name for name in await spool.kept() if (kept_since(name) or 0) < cutoff]:
        await spool.remove_kept(expired)


async def kept_of(spool: Spool, owner: str) -> list[str]:
    return [name for name in await spool.kept() if name.startswith(f"{owner_tag(owner)}-")]
