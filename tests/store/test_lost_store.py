"""A daemon never starts empty where a store has been."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from broker.admin import backup
from broker.config.settings import load_settings
from broker.daemon import store_location
from broker.model.errors import BrokerError
from broker.store import backups
from broker.store.sqlite import SQLite
from broker.store.store import open_database
from tests.store.samples import add, home_for


def start(paths):
    """Returns how many submissions the daemon would find."""
    settings = load_settings(paths.config)
    with (
        store_location.own_store(paths, settings),
        closing(open_database(store_location.location(paths, settings))) as store,
    ):
        return store.read(backups.count_submissions)


@pytest.fixture
def used(tmp_path):
    """A home with one job, and a backup of it."""
    paths = home_for(tmp_path)
    assert start(paths) == 0
    with closing(SQLite(store_location.sqlite_path(paths))) as database:
        add(database)
    backup.back_up(paths, str(tmp_path / "backup"))
    return paths


def without_tables(path):
    os.unlink(path)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")


@pytest.mark.parametrize("lose", [os.unlink, lambda path: os.truncate(path, 0), without_tables])
def test_a_lost_file_is_refused_until_a_restore(used, tmp_path, lose):
    lose(store_location.sqlite_path(used))
    for use in (start, start, lambda paths: backup.back_up(paths, str(tmp_path / "backup"))):
        with pytest.raises(BrokerError, match=r"broker\.db is (missing|empty).*`broker restore FILE`"):
            use(used)
    backup.restore(used, str(tmp_path / "backup"))
    assert start(used) == 1


def test_an_empty_file_needs_no_record_and_its_log_is_kept(used, tmp_path):
    os.unlink(f"{used.state}/store")
    os.truncate(path := store_location.sqlite_path(used), 0)
    Path(f"{path}-wal").write_text("the last commits")
    with pytest.raises(BrokerError, match="is empty"):
        start(used)
    kept = backup.restore(used, str(tmp_path / "backup")).replaced
    assert Path(f"{kept}-wal").read_text() == "the last commits"


def test_moving_the_state_away_starts_again(used, tmp_path):
    shutil.move(used.state, tmp_path / "old")
    assert start(used) == 0


@pytest.mark.lab
def test_a_config_that_has_lost_its_url_or_names_an_empty_database_is_refused(used, tmp_path, server):
    home_for(tmp_path, url := server.new_database())
    kept = backup.move_to_server(used).replaced
    home_for(tmp_path)
    with pytest.raises(BrokerError, match=r"in the PostgreSQL database .* has no `url` under \[store\]"):
        start(used)
    shutil.copy(kept, store_location.sqlite_path(used))
    with pytest.raises(BrokerError, match="in the PostgreSQL database"):
        start(used)
    os.unlink(store_location.sqlite_path(used))

    home_for(tmp_path, server.new_database())
    with pytest.raises(BrokerError, match=r"is empty.*Check `url`"):
        start(used)
    home_for(tmp_path, url)
    assert start(used) == 1

    home_for(tmp_path)
    os.unlink(f"{used.state}/store")
    with pytest.raises(BrokerError, match="If it was moved, put `url` back"):
        start(used)
    backup.restore(used, str(tmp_path / "backup"))
    assert start(used) == 1
