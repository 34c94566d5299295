"""The store, in memory. It keeps copies, so that what was not committed is lost in a crash."""

from copy import copy as shallow_copy

import msgspec

from broker.model import events
from broker.model.indices import Indices
from broker.model.records import LiveRecords
from broker.model.states import State


def copy(record):
    return msgspec.json.decode(msgspec.json.encode(record), type=type(record))


class Store:
    def __init__(self):
        self.next_number = 1
        self.submissions, self.jobs, self.allocations, self.sites = {}, {}, {}, {}
        self.log, self.usage, self.data_sets, self.timings = [], [], {}, {}

    def commit(self, changes):
        self.next_number += len(changes.accepted)
        self.log += changes.log
        self.usage += changes.usage
        for name in ("submissions", "jobs", "allocations", "sites", "data_sets", "timings"):
            for key, record in getattr(changes, name).items():
                if record is None:
                    getattr(self, name).pop(key, None)
                else:
                    getattr(self, name)[key] = copy(record)

    def backup(self):
        backup = Store()
        vars(backup).update({name: shallow_copy(value) for name, value in vars(self).items()})
        return backup

    def load(self):
        return LiveRecords(
            self.next_number,
            [copy(each) for each in self.submissions.values() if each.is_live],
            [copy(each) for each in self.jobs.values() if not each.state.is_final],
            list(map(copy, self.allocations.values())),
            list(map(copy, self.sites.values())),
            list(self.usage),
            list(map(copy, self.data_sets.values())),
            list(self.timings.values()),
        )

    def states(self, number):
        submission = self.submissions[number]
        states = {
            submission.job_id(index): state for state, its in submission.unplaced.items() for index in its
        }
        return states | {job.id: job.state for job in self.jobs.values() if job.id.number == number}

    def standing(self, number):
        states, submission = self.states(number), self.submissions[number]
        done = Indices.of(job.member or 0 for job, state in states.items() if state is State.DONE)
        ended = Indices.of(job.member or 0 for job, state in states.items() if state.is_final)
        return events.ParentProgress(
            submission.indices, done, ended - done, submission.spec.array is not None
        )
