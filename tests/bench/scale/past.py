"""Fill a store with finished jobs, in bulk: copies of one that a real daemon has run."""

import os
from contextlib import closing

from msgspec.structs import replace

from broker.daemon.store_location import sqlite_path
from broker.model.ids import JobId
from broker.model.records import Changes
from broker.store import commit, queries
from broker.store.sqlite import SQLite
from tests.bench.scale.standins import usual_job

AT_ONCE = 20_000


def database_of(broker):
    os.makedirs(broker.paths.state, exist_ok=True)
    return closing(SQLite(sqlite_path(broker.paths), journal="MEMORY"))


def record_of(broker, job):
    """A finished job's submission, record and log."""
    with database_of(broker) as database:
        [found] = database.read(lambda connection: queries.find(connection, [JobId(int(job))]))
        log = database.read(lambda connection: queries.log_entries(connection, [int(job)], 0, 100))
    return found.submission, found.jobs[0], [entry for _, entry in log]


def fill(broker, record, count):
    """Each job is a submission of its own, with a key as clients give them."""
    with database_of(broker) as database:
        database.claim()
        database.read(lambda connection: connection.exec_driver_sql("PRAGMA cache_size = 100000"))
        for first in range(1, count + 1, AT_ONCE):
            changes = _copies(*record, range(first, min(first + AT_ONCE, count + 1)))
            database.write(lambda connection, changes=changes: commit.commit(connection, changes))


def _copies(submission, job, log, numbers):
    changes = Changes()
    for number in numbers:
        job_id, spec = JobId(number), usual_job(number, submission.spec.directory)
        key = f"{number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"
        changes.submissions[number] = replace(submission, number=number, spec=spec, key=key)
        changes.jobs[job_id] = replace(job, id=job_id)
        changes.log += [replace(entry, job=job_id) for entry in log]
    changes.accepted = list(changes.submissions.values())
    return changes
