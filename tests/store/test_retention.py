import pytest

from broker.config.settings import parse_settings
from broker.daemon.identity import sole_owner
from broker.model.errors import InvalidError, NotFoundError
from broker.model.ids import JobId
from broker.model.indices import Indices
from broker.model.spec import Array, Dependency
from broker.model.states import State
from broker.store import drmaa, queries, retention
from tests.store.samples import add, contents

CUTOFF = 200


def strike(database):
    """The numbers that are left."""
    database.write(lambda c: retention.delete_submissions(c, retention.candidates(c, CUTOFF, 0), CUTOFF))
    return [row[0] for row in database.read(contents)["submissions"]]


def erase(database):
    return database.write(lambda c: retention.delete_some_rows(c, retention.partly_deleted(c, 0)))


def test_only_what_is_old_and_unneeded_goes(database):
    def child_of(parent, state, **fields):
        return add(database, state, after=(Dependency(str(parent)),), **fields)

    awaited, retriable, finished_with = (add(database) for _ in range(3))
    children = [
        child_of(awaited, State.HELD),
        child_of(retriable, State.FAILED, ended_at=300),
        child_of(finished_with, State.DONE, ended_at=300),
    ]
    bulk = add(database, key=drmaa.key_of("s", "t"), array=Array(Indices.span(1, 2)))
    database.write(lambda c: drmaa.reap(c, JobId(bulk, 1), "t"))
    assert strike(database) == [awaited, retriable, *children, bulk]
    database.write(lambda c: drmaa.reap(c, JobId(bulk, 2), "t"))
    assert strike(database) == [awaited, retriable, *children]


def test_a_large_array_goes_in_batches_and_its_id_says_so(database, monkeypatch):
    monkeypatch.setattr(retention, "ROWS_AT_ONCE", 10)
    add(database, array=Array(Indices.span(1, 23)))
    before = database.read(contents)
    assert strike(database) == []
    assert [erase(database) for _ in range(5)] == [True] * 4 + [False]
    erased = dict.fromkeys(("submissions", "specs", "jobs", "transitions", "search_terms"), [])  # noqa: RUF024
    assert database.read(contents) == before | erased
    for text, refusal in (("1.3", "job 1 has been forgotten"), ("2", "there is no job 2")):
        with pytest.raises(NotFoundError, match=refusal):
            database.read(lambda c, text=text: queries.resolve(c, [text], sole_owner()))
    assert (add(database), database.read(queries.last_seq)) == (2, 24)


@pytest.mark.parametrize(
    ("typed", "seconds"), [('"730d"', 730 * 86400), ('" Forever"', None), ('"6min"', 360)]
)
def test_keep_is_read(typed, seconds):
    assert parse_settings(f"[store]\nkeep = {typed}", "broker.toml").store.keep_s == seconds


@pytest.mark.parametrize("typed", ["30", '"30"', '"6m"', '"0s"', "true"])
def test_a_keep_that_could_wipe_the_history_by_mistake_is_refused(typed):
    with pytest.raises(InvalidError, match=r"broker\.toml:2: store\.keep"):
        parse_settings(f"[store]\nkeep = {typed}", "broker.toml")
