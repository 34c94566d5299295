"""Write the message that says how a submission has ended."""

from collections import Counter
from collections.abc import Iterable

from broker.model.placeholders import PLACEHOLDER
from broker.model.records import Job, Submission
from broker.model.states import Cause, State
from broker.model.units import format_duration
from broker.staging.redaction import redacted_text, secret_values
from broker.store.notifications import Message

_MOST_CAUSES = 5
_LONGEST_NAME, _LONGEST_REASON = 80, 200


def end_message(submission: Submission, failed: Iterable[Job]) -> Message:
    """A message passes through other people's servers, so it has no command, variable or output."""
    number, spec, counts = submission.number, submission.spec, submission.counts
    secrets = secret_values(spec)

    def plain(text: str, most: int) -> str:
        return " ".join(redacted_text(text, secrets).split())[:most]

    # An array's jobs each have their own name, so the words with placeholders are left out.
    name = " ".join(word for word in spec.title.split() if not PLACEHOLDER.search(word))
    states = [state for state in State if state in counts]
    outcome = ", ".join(f"{counts[state]} {state}" if spec.array else state for state in states)
    title = f"Job {number}{f' ({plain(name, _LONGEST_NAME)})' if name else ''}: {outcome}"
    took = format_duration((submission.ended_at or submission.submitted_at) - submission.submitted_at)
    lines = [f"{title}, {took} after its submit."]
    for count, cause, job, reason in _failures(submission, failed)[:_MOST_CAUSES]:
        which = f"{count} failed ({cause}), such as {job}" if spec.array else f"Cause ({cause})"
        lines.append(f"{which}: {plain(reason, _LONGEST_REASON)}")
    if State.FAILED in counts:
        lines += [f"See why: broker show {number}", f"Run again: broker retry --failed {number}"]
    elif State.CANCELLED in counts:
        lines.append(f"Run again: broker retry {number}")
    else:
        lines.append(f"See the output: broker logs {submission.job_id(next(iter(submission.indices)))}")
    kind = "failure" if State.FAILED in counts else "warning" if State.CANCELLED in counts else "success"
    return Message(title, "\n".join(lines), kind)


def _failures(submission: Submission, failed: Iterable[Job]) -> list[tuple[int, Cause, str, str]]:
    """Return the count, cause, first job and its reason for each way of failing, the most frequent first."""
    counts = Counter[Cause]()
    examples: dict[Cause, tuple[str, str]] = {}
    for job in failed:
        counts[cause := job.cause or Cause.LOST] += 1
        examples.setdefault(cause, (str(job.id), job.reason or ""))
    if unplaced := submission.unplaced.get(State.FAILED):
        ending = submission.endings[State.FAILED]
        counts[ending.cause] += len(unplaced)
        examples.setdefault(ending.cause, (str(submission.job_id(next(iter(unplaced)))), ending.reason))
    return [(count, cause, *examples[cause]) for cause, count in counts.most_common()]
