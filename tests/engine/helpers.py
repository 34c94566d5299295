"""Shorthands for the tests of the engine."""

from broker.model import events
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.spec import Array


def array(size, throttle=None):
    return Array(Indices.span(1, size), throttle)


def job(grid, number, member=None):
    return grid.store.jobs[JobId(number, member)]


def counts(grid, number):
    return grid.store.submissions[number].counts


def control(grid, verb, *job_id):
    return grid.ask(events.ControlAsked(verb, (JobId(*job_id),)))


def sites_used(grid):
    return [each.attempt.site for each in grid.store.jobs.values()]
