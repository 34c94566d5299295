"""What clients ask most must cost the same however many jobs there are."""

from contextlib import closing

import pytest

from broker.model.callers import Caller
from broker.model.ids import JobId
from broker.model.records import Changes, Job, LogEntry, Submission
from broker.model.spec import JobSpec
from broker.model.states import State
from broker.store import commit, queries
from broker.store.database import StoreError
from broker.store.store import open_database

ADA = Caller("ada", 1000)
LIVE = 20


def accepted(numbers, state, owner="ada"):
    changes = Changes()
    for number in numbers:
        changes.submissions[number] = Submission(
            number=number,
            owner=owner,
            submitted_at=1,
            spec=JobSpec(("work",)),
            key=f"k{number}",
            counts={state: 1},
        )
        changes.jobs[JobId(number)] = Job(id=JobId(number), state=state)
        changes.log.append(LogEntry(1, JobId(number), state))
    changes.accepted = list(changes.submissions.values())
    return changes


def page(connection, **filters):
    return queries.find(connection, queries.newest(connection, before=None, limit=10, **filters))


REQUESTS = {
    "show": lambda connection: queries.find(connection, queries.resolve(connection, ["7"], ADA)),
    "last": lambda connection: queries.resolve(connection, ["last"], ADA),
    "ps": lambda connection: page(connection, live_only=True),
    "ps --all": lambda connection: page(connection, live_only=False),
    "one user's ps": lambda connection: page(connection, live_only=True, owner="ada"),
    "one user's ps --all": lambda connection: page(connection, live_only=False, owner="ada"),
    "a busy user's ps": lambda connection: page(connection, live_only=True, owner="bob"),
    "a busy user's key": lambda connection: queries.by_key(connection, "bob", "new"),
    "a busy user's events": lambda connection: queries.log_entries(connection, [], LIVE, 5, "bob"),
    "events": lambda connection: queries.log_entries(connection, [7], None, 50),
    "key": lambda connection: queries.by_key(connection, "ada", "k7"),
    "submit": lambda connection: commit.commit(connection, accepted([10**6], State.WAITING)),
    "restart": commit.load,
}


@pytest.fixture(scope="module")
def young_and_old(tmp_path_factory):
    """Ada's jobs are the same in both. In the old one, another user has since finished many."""
    directory = tmp_path_factory.mktemp("costs")
    with (
        closing(open_database(f"{directory}/young")) as young,
        closing(open_database(f"{directory}/old")) as old,
    ):
        for database, finished in ((young, 10), (old, 2000)):
            database.claim()
            for changes in (
                accepted(range(1, LIVE), State.QUEUED),
                accepted(range(LIVE, LIVE + finished), State.DONE, "bob"),
            ):
                database.write(lambda connection, changes=changes: commit.commit(connection, changes))
        yield young, old


def instructions(database, request):
    """Of SQLite's virtual machine."""

    def counted(connection):
        steps, driver = [], connection.connection.dbapi_connection
        driver.set_progress_handler(lambda: steps.append(None), 1)
        request(connection)
        driver.set_progress_handler(None, 1)
        return len(steps)

    return database.write(counted)


@pytest.mark.parametrize("name", REQUESTS)
def test_finished_jobs_cost_a_request_nothing(young_and_old, name):
    few, many = (instructions(database, REQUESTS[name]) for database in young_and_old)
    assert 0 < many <= 1.5 * few


def test_a_commit_that_fails_in_the_driver_is_explained_and_leaves_nothing(tmp_path):
    def twice(connection):
        for _ in range(2):
            commit.commit(connection, accepted([1], State.WAITING))

    with closing(open_database(str(tmp_path / "db"))) as database:
        database.claim()
        with pytest.raises(StoreError, match="cannot be used"):
            database.write(twice)
        assert database.read(commit.load).submissions == []
