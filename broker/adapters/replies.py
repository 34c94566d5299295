"""These helpers read what batch systems print: listings, refusals, numbers and task ranges.

Every pattern limits its digits, because Python refuses a very long number or makes it infinite.
"""

import re
from collections.abc import Iterator, Sequence

from broker.adapters.base import Request, UnsoundReplyError
from broker.model.native import (
    MAX_NATIVE_ARRAY,
    Accepted,
    Advice,
    Doubtful,
    Limit,
    Refused,
    Reply,
    SubmitOutcome,
)

# The patterns are tried in order on a failed submit. None means that the job may have been created, and a
# Limit means Advice.WAIT at that limit.
RefusalTable = Sequence[tuple[str, Advice | Limit | None]]

_COMMAND_NOT_FOUND = 127
_LONGEST_COMPLAINT = 500
_TASK_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18})(?::([1-9]\d{0,17}))?)?")


def complaint(reply: Reply) -> str:
    """Put the site's error message on one line. A long text keeps its end, because noise comes first."""
    words = " ".join((reply.stderr.strip() or reply.stdout).split())
    return words[-_LONGEST_COMPLAINT:] or f"exit status {reply.status}, and no message"


def whole_output(reply: Reply, command: str) -> str:
    """Return the standard output, if the command succeeded and finished its last line."""
    if reply.status != 0:
        raise UnsoundReplyError(f"{command} failed: {complaint(reply)}")
    if reply.stdout and not reply.stdout.endswith("\n"):
        raise UnsoundReplyError(f"the output of {command} is cut off")
    return reply.stdout


def listed_rows(reply: Reply, command: str, row: re.Pattern[str]) -> list[re.Match[str]]:
    """Match the rows of a complete listing. Other lines are notices, or parts of a multi-line name."""
    lines = [line for line in whole_output(reply, command).split("\n") if line.strip()]
    rows = [match for line in lines if (match := row.fullmatch(line))]
    if lines and not rows:
        raise UnsoundReplyError(f"{command} printed something other than a listing: {lines[0][:200]}")
    return rows


def history_rows(reply: Reply, row: re.Pattern[str]) -> list[re.Match[str]]:
    """History is optional at most sites, so a failed reply gives no rows."""
    try:
        return listed_rows(reply, "history", row)
    except UnsoundReplyError:
        return []


def parse_job_number(
    request: Request, reply: Reply, pattern: re.Pattern[str], task_id: str, refusals: RefusalTable
) -> SubmitOutcome:
    """Read a submit's reply that names one job number. `task_id` spells the ids of an array's tasks."""
    numbers = pattern.findall(reply.stdout)
    if reply.status != 0 or not numbers:
        return sort_refusal(request, reply, refusals)
    if request.tasks == 1:
        return Accepted((numbers[-1],))
    return Accepted(tuple(task_id.format(number=numbers[-1], task=n) for n in range(1, request.tasks + 1)))


def sort_refusal(request: Request, reply: Reply, table: RefusalTable) -> Refused | Doubtful:
    reason = complaint(reply)
    if reply.status == 0:
        return Doubtful(f"no job id in the reply: {reason}")
    if reply.status == _COMMAND_NOT_FOUND:
        return Refused(Advice.WAIT, f"{reason}; put the command on the PATH with the site's `prelude`")
    text = f"{reply.stderr}\n{reply.stdout}"
    matches = [advice for pattern, advice in table if re.search(pattern, text, re.IGNORECASE)]
    if not matches:
        return Doubtful(reason, Limit.UNKNOWN)
    if (advice := matches[0]) is None:
        return Doubtful(reason)
    if isinstance(advice, Limit):
        return Refused(Advice.WAIT, reason, advice)
    if advice is Advice.ELSEWHERE and request.avoid_hosts:
        return Refused(Advice.WAIT, f"{reason} (while avoiding {', '.join(request.avoid_hosts)})")
    return Refused(advice, reason)


def task_ranges(text: str) -> Iterator[range]:
    """Yield no more tasks than broker ever submits, so that a user's own huge array cannot fill memory."""
    room = MAX_NATIVE_ARRAY
    for tasks in _all_ranges(text):
        yield tasks[:room]
        room = max(room - len(tasks), 0)


def task_count(text: str) -> int:
    return sum(map(len, _all_ranges(text))) or 1


def _all_ranges(text: str) -> Iterator[range]:
    """Read `1,4-10:2`, with or without brackets and a `%` throttle."""
    for first, last, step in _TASK_RANGE.findall(text.partition("%")[0]):
        yield range(int(first), int(last or first) + 1, int(step or 1))


def real(text: str | None) -> float | None:
    """Return None for the many ways to say that there is no number, such as `N/A`, `-` or `UNLIMITED`."""
    return float(text) if text and re.fullmatch(r"-?\d{1,20}(\.\d+)?", text) else None


def integer(text: str | None) -> int | None:
    number = real(text)
    return None if number is None else int(number)


def clock_seconds(text: str | None) -> int | None:
    """Read `[D-]H:MM:SS` or `D:H:MM:SS` as seconds."""
    match = re.fullmatch(r"(?:(\d{1,18})[-:])?(\d{1,18}):(\d{1,18}):(\d{1,18})", text or "")
    if not match:
        return None
    days, hours, minutes, seconds = map(int, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
