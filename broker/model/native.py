"""One vocabulary for what every batch system says."""

from enum import StrEnum

from msgspec import Struct

from broker.model.states import Cause

MAX_NATIVE_ARRAY = 50_000  # tasks in one allocation


class Reply(Struct, frozen=True):
    """What a command at a site printed, whole."""

    status: int
    stdout: str = ""
    stderr: str = ""


class Phase(StrEnum):
    PENDING = "pending"
    HELD = "held"  # by a person, who may release it
    RUNNING = "running"  # also any state that we do not know
    SUSPENDED = "suspended"
    STUCK = "stuck"  # parked after an error, and stays until it is cancelled
    ENDED = "ended"


class Limit(StrEnum):
    """Whose jobs a limit counts. One that is too low for any job has the same words as one that is full."""

    USER = "user"
    GROUP = "group"
    UNKNOWN = "unknown"  # the words are the site's own, and may be about this job alone


class NativeJob(Struct, frozen=True, kw_only=True):
    """One job of the batch system, or one task of its arrays."""

    id: str  # spelt as in `Accepted.ids` and as the job itself reads it
    name: str  # for our own, the allocation's token
    task: int = 1
    phase: Phase
    reason: str = ""  # in the scheduler's words
    cause: Cause | None = None  # for one that ended or is stuck, where the scheduler tells
    queue: str | None = None
    is_booting: bool = False  # it is pending, but has been given its nodes
    limit: Limit | None = None  # it is pending for such a limit, and not for lack of nodes

    @property
    def can_never_start(self) -> bool:
        return self.phase is Phase.STUCK and self.cause is Cause.REFUSED


class Accepted(Struct, frozen=True, tag=True):
    ids: tuple[str, ...]  # one for each task, in order


class Advice(StrEnum):
    WAIT = "wait"  # a limit or an overload, which will pass
    ELSEWHERE = "elsewhere"  # this queue will not take this job; another might
    FAIL = "fail"  # the request itself is wrong


class Refused(Struct, frozen=True, tag=True):
    advice: Advice
    reason: str
    limit: Limit | None = None  # with WAIT. Without one it is an outage, which is always waited out


class Doubtful(Struct, frozen=True, tag=True):
    """The job may or may not have been created."""

    reason: str
    limit: Limit | None = None  # what it counts as if it is repeated


SubmitOutcome = Accepted | Refused | Doubtful
