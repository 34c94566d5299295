"""A remedy for a limit asks for twice as much, but never for more than some queue allows."""

from types import SimpleNamespace

import pytest

from broker.daemon.views.diagnosis import Subject, failures
from broker.model.amendments import Ceiling
from broker.model.ids import JobId
from broker.model.states import Cause, State
from broker.model.units import GIB, HOUR, MIB
from broker.model.views import JobView


@pytest.mark.parametrize(
    ("cause", "asked", "most", "remedy"),
    [
        (Cause.MEMORY, 3 * GIB, 64 * GIB, "retry 1 --mem 6G"),
        (Cause.MEMORY, 3 * GIB, 0, "retry 1 --mem 6G"),
        (Cause.MEMORY, 10 * GIB, 16 * GIB, "retry 1 --mem 16G"),
        (Cause.MEMORY, 10 * GIB, 16000 * MIB, "retry 1 --mem 16000M"),
        (Cause.MEMORY, 16 * GIB, 16 * GIB, "machines"),
        (Cause.TIME_LIMIT, 2 * HOUR, 9 * HOUR, "retry 1 --time 4h"),
        (Cause.TIME_LIMIT, HOUR, 1.5 * HOUR, "retry 1 --time 90m"),
        (Cause.TIME_LIMIT, HOUR, HOUR, "queues"),
    ],
)
def test_a_remedy_fits_some_queue(cause, asked, most, remedy):
    attempt = SimpleNamespace(asked_memory_bytes=asked, asked_walltime_s=asked)
    job = JobView(
        id="1", name="", owner="", state=State.FAILED, cause=cause, submitted_at=None, attempts=[attempt]
    )
    [failure] = failures([Subject(JobId(1), None, job, Ceiling(most, most, most))])
    assert failure.remedy == f"broker {remedy}"
