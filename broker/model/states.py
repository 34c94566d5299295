"""These enumerations name the states of jobs and sites, the causes of an end, and the controls."""

from enum import StrEnum


class State(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    STAGING_IN = "staging-in"
    QUEUED = "queued"
    RUNNING = "running"
    SUSPENDED = "suspended"
    STAGING_OUT = "staging-out"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self in _FINAL


_FINAL = frozenset({State.DONE, State.FAILED, State.CANCELLED})
AT_GATEWAY = frozenset({State.WAITING, State.HELD})
ON_THE_WAY = frozenset({State.STAGING_IN, State.QUEUED})
STARTED = frozenset({State.RUNNING, State.SUSPENDED})
AT_SITE = ON_THE_WAY | STARTED | {State.STAGING_OUT}
UNSUCCESSFUL = (State.FAILED, State.CANCELLED)


class Cause(StrEnum):
    """An attempt ended for one of these causes."""

    EXITED = "exited"
    SIGNAL = "signal"
    TIME_LIMIT = "time-limit"
    MEMORY = "memory"
    NODE_FAILURE = "node-failure"
    PREEMPTED = "preempted"
    CANCELLED = "cancelled"
    DISK_FULL = "disk-full"
    NOT_STARTED = "not-started"  # The job's directory, streams or software could not be set up.
    MISSING_INPUT = "missing-input"
    MISSING_OUTPUT = "missing-output"
    REFUSED = "refused"
    DEADLINE = "deadline"
    DEPENDENCY = "dependency"
    TAKEN_BACK = "taken-back"
    CONTINUED = "continued"  # The attempt left a checkpoint for the next one.
    DROPPED = "dropped"  # The allocation ended without claiming the attempt.
    VANISHED = "vanished"  # The attempt's directory at the site was removed.
    LOST = "lost"


LIMITS = frozenset({Cause.MEMORY, Cause.TIME_LIMIT})


class Control(StrEnum):
    """A person can ask for these actions on a job."""

    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    SUSPEND = "suspend"
    RESUME = "resume"
    MIGRATE = "migrate"
    RETRY = "retry"


class CopyState(StrEnum):
    """A copy of a data set is in one of these states."""

    PARTIAL = "partial"  # The copy is being made or removed, or that was interrupted.
    WHOLE = "whole"
    DAMAGED = "damaged"  # The last check found that files were missing or had changed.


class Health(StrEnum):
    """Health says whether a site's login answers."""

    CONNECTING = "connecting"
    UP = "up"
    DOWN = "down"
    NEEDS_LOGIN = "needs-login"
