"""Adapters translate the replies of every batch system into these types."""

from enum import StrEnum

from msgspec import Struct

from broker.model.states import Cause

MAX_NATIVE_ARRAY = 50_000  # One allocation has at most this many tasks.


class Reply(Struct, frozen=True):
    """This is the exit status and the complete output of a command at a site."""

    status: int
    stdout: str = ""
    stderr: str = ""


class Phase(StrEnum):
    PENDING = "pending"
    HELD = "held"  # A person holds the job, and may release it.
    RUNNING = "running"  # Any unknown state also counts as running.
    SUSPENDED = "suspended"
    STUCK = "stuck"  # The job hit an error, and stays in the queue until it is cancelled.
    ENDED = "ended"


class Limit(StrEnum):
    """A scheduler's limit counts the jobs of a user or of a group.

    Schedulers use the same words for a limit that is used up and for one that is too low for any job.
    """

    USER = "user"
    GROUP = "group"
    UNKNOWN = "unknown"  # The message is the site's own, and may be about this job alone.


class NativeJob(Struct, frozen=True, kw_only=True):
    """This is one job of the batch system, or one task of a native array."""

    id: str  # The id is spelt as in `Accepted.ids`, and as the job itself reads it.
    name: str  # Broker's own jobs are named after their allocation's token.
    task: int = 1
    phase: Phase
    reason: str = ""  # The reason is in the scheduler's words.
    cause: Cause | None = None  # The scheduler may give a cause for a job that has ended or is stuck.
    queue: str | None = None
    is_booting: bool = False  # The job is pending, but has been given its nodes.
    limit: Limit | None = None  # The job is pending because of this limit, and not for lack of nodes.

    @property
    def can_never_start(self) -> bool:
        return self.phase is Phase.STUCK and self.cause is Cause.REFUSED


class Accepted(Struct, frozen=True, tag=True):
    ids: tuple[str, ...]  # Each task has one id, in order.


class Advice(StrEnum):
    WAIT = "wait"  # The submit met a limit or an overload, which will pass.
    ELSEWHERE = "elsewhere"  # This queue will not take this job, but another might.
    FAIL = "fail"  # The request itself is wrong.


class Refused(Struct, frozen=True, tag=True):
    advice: Advice
    reason: str
    limit: Limit | None = None  # WAIT without a limit means an outage, which is always waited out.


class Doubtful(Struct, frozen=True, tag=True):
    """The job may or may not have been created."""

    reason: str
    limit: Limit | None = None  # If the same reply keeps coming, it counts as this limit.


SubmitOutcome = Accepted | Refused | Doubtful
