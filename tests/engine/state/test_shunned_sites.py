"""Placement asks again and again which sites a submission's jobs are leaving."""

from broker.engine.state.shape_queue import LiveSubmission
from broker.model.ids import JobId
from broker.model.records import Job
from broker.model.states import State


class Unscannable(dict):
    __iter__ = values = items = None


def test_the_shunned_sites_are_known_without_a_look_at_every_returned_job():
    live = LiveSubmission(None, None, returned=Unscannable())
    jobs = [
        Job(id=JobId(1, index), state=State.WAITING, shuns=site)
        for index, site in enumerate((None, "a", "a", "b"))
    ]
    for job in jobs:
        live.index(job, 1)
    shunned = []
    for job in jobs:
        shunned.append(live.shunned())
        job.shuns = None  # A placement forgets the site before it changes the job's state.
        live.index(job, -1)
    assert shunned == [["a", "b"], ["a", "b"], ["a", "b"], ["b"]]
    assert live.shunned() == []
