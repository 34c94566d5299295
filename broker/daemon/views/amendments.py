"""Show what a job asks for at present, which an update, a retry or growth may have changed."""

from broker.model.spec import JobSpec
from broker.store.queries import Found
from broker.store.selection import has_amended_record
from broker.store.store import Store


async def present_description(store: Store, found: Found) -> tuple[JobSpec, list[str]]:
    """An array's jobs may differ, so a whole array gets its description as submitted, and a note."""
    submission = found.submission
    if submission.spec.array and found.id.member is None:
        is_amended = bool(submission.amendments) or await store.read(has_amended_record, submission.number)
        note = f"jobs have changed since the submit; `broker show {found.id}.INDEX` shows one as it is now"
        return submission.spec, [note] if is_amended else []
    amendment = found.jobs[0].amendment if found.jobs else submission.amendment_of(found.id.member or 0)
    return amendment.applied_to(submission.spec), []
