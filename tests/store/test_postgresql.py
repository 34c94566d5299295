"""The lock, lost replies and the password, against a real server."""

import tempfile
import traceback
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from sqlalchemy import text

from broker.config.settings import parse_settings
from broker.model.errors import BrokerError
from broker.store import backups
from broker.store.database import CommitInDoubtError, LostOwnershipError, StoreError
from broker.store.postgresql import PostgreSQL
from broker.store.store import Store
from tests.store.samples import add
from tests.store.server import PASSWORD, Relay

pytestmark = pytest.mark.lab


@pytest.fixture
def claim():
    with ExitStack() as stack:

        def claimed(url, patience_s=60):
            database = stack.enter_context(closing(PostgreSQL(url, patience_s=patience_s)))
            database.claim()
            return database

        yield claimed


@pytest.fixture
def relay(server):
    with tempfile.TemporaryDirectory() as directory, closing(Relay(server, Path(directory))) as relay:
        yield relay


def test_one_writer_is_admitted(server, claim):
    first = claim(url := server.new_database())
    with pytest.raises(LostOwnershipError, match="another daemon uses"):
        claim(url)
    assert add(first) == 1


def test_the_lock_is_taken_again_only_if_nobody_has_been_there(server, claim):
    first = claim(url := server.new_database())
    server.drop_connections(url)
    assert add(first) == 1
    server.drop_connections(url)
    claim(url).close()
    for call in (first.confirm, lambda: add(first)):
        with pytest.raises(LostOwnershipError, match=r"has taken the database .* over"):
            call()
    assert add(claim(url)) == 2


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_commit_that_is_cut_off_happens_once(server, claim, relay, lost):
    database = claim(relay.url(server.new_database()))
    relay.cut = lost
    assert (add(database), relay.cut, add(database)) == (1, None, 2)


def test_a_commit_that_cannot_be_asked_about_is_said_to_be_in_doubt(server, claim, relay):
    database = claim(relay.url(server.new_database()), patience_s=0)
    relay.cut, relay.stays_down = "reply", True
    with pytest.raises(CommitInDoubtError):
        add(database)
    with pytest.raises(StoreError, match="cannot be reached") as refusal:
        add(database)
    assert not isinstance(refusal.value, CommitInDoubtError)
    relay.is_down = False
    assert (add(database), database.read(backups.count_submissions)) == (2, 2)


def test_a_database_that_has_lost_commits_is_not_used_again(server, claim):
    database = claim(url := server.new_database())
    add(database)
    server.sql("UPDATE tenure SET commits = commits - 1", url)
    server.drop_connections(url)
    for call in (database.confirm, lambda: Store(url)):
        with pytest.raises(LostOwnershipError, match="has lost commits"):
            call()


def test_commits_are_synchronous_whatever_the_default(server, claim):
    database = claim(server.new_database() + "&options=-csynchronous_commit%3Doff")
    assert database.write(lambda connection: connection.scalar(text("SHOW synchronous_commit"))) == "on"


def test_a_database_that_cannot_hold_all_text_is_refused(server):
    with pytest.raises(StoreError, match="is in LATIN1"):
        Store(server.new_database("ENCODING 'LATIN1'"))


@pytest.mark.parametrize("tail", ["x", "@x", "/x", "?x", "%zz", " x", "%00", "%ff", "#x", ":x"])
def test_no_refusal_shows_the_password(server, tail):
    url = server.url("postgres").replace(PASSWORD, f"horse{tail}horse")
    with pytest.raises(BrokerError) as refusal:
        settings = parse_settings(f"[store]\nurl = '{url}'", "broker.toml")
        assert "horse" not in repr(settings)
        Store(settings.store.url)
    assert "horse" not in "".join(traceback.format_exception(refusal.value, limit=0))
