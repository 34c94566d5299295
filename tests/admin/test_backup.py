"""Backup, restore and the move, without a daemon."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from broker.admin import backup
from broker.config.settings import load_settings
from broker.daemon import store_location
from broker.daemon.identity import sole_owner
from broker.model.errors import BrokerError, InvalidError, WrongStateError
from broker.model.states import State
from broker.store import backups, commit, copy, queries, schema_version
from broker.store.sqlite import SQLite
from broker.store.store import open_database
from tests.store.samples import add, contents, fill_every_table, home_for


def read(location, query=contents):
    with closing(open_database(str(location))) as database:
        return database.read(query)


def test_a_backup_is_private_and_holds_every_table(database, location, tmp_path):
    paths, file = home_for(tmp_path, location), tmp_path / "out/a %20?#.db"
    file.parent.mkdir()
    assert backup.back_up(paths, str(file)) == 0
    database.write(fill_every_table)
    assert backup.back_up(paths, str(file)) == 1
    assert (file.stat().st_mode & 0o777, os.listdir(file.parent)) == (0o600, [file.name])
    assert read(file) == database.read(contents)


def test_a_backup_replaces_nothing_but_a_backup(database, location, tmp_path):
    paths = home_for(tmp_path, location)
    for taken in (paths.config, str(tmp_path), *([] if "://" in location else [location])):
        with pytest.raises(InvalidError, match="exists and is not a backup"):
            backup.back_up(paths, taken)
    with pytest.raises(InvalidError, match="cannot write in"):
        backup.back_up(paths, str(tmp_path / "missing/file"))


def test_a_restore_holds_jobs_skips_ahead_and_keeps_what_was_there(database, location, tmp_path):
    paths, file = home_for(tmp_path, location), str(tmp_path / "backup")
    add(database), add(database, State.WAITING)
    backup.back_up(paths, file)
    add(database)
    before = database.read(contents)
    database.close()
    for restores in (1, 2):
        restored = backup.restore(paths, file)
        assert (restored.held, restored.next_id) == (1, 4 + restores * backup.ID_GAP)
        assert read(location, queries.last_seq) > restores * backup.LOG_GAP
        assert restores == 2 or read(restored.replaced) == before
    assert [each.counts for each in read(location, commit.load).submissions] == [{"held": 1}]
    with pytest.raises(BrokerError, match="job 3 has been forgotten"):
        read(location, lambda connection: queries.resolve(connection, ["3"], sole_owner()))


def test_a_bad_backup_changes_nothing(database, location, tmp_path):
    paths, file = home_for(tmp_path, location), tmp_path / "backup"
    add(database)
    backup.back_up(paths, str(file))
    good, before = file.read_bytes(), database.read(contents)
    database.close()
    head = schema_version.scripts().get_current_head().encode()
    for data, refusal in {
        b"": "is not a backup",
        good[: len(good) // 2]: "is damaged",
        good.replace(b'"command"', b'"commanX"'): "is damaged",
        good.replace(head, b"9999"): "newer broker",
    }.items():
        file.write_bytes(data)
        with pytest.raises(BrokerError, match=f"{file} .*{refusal}"):
            backup.restore(paths, str(file))
    assert read(location) == before
    assert {name.partition("-")[0] for name in os.listdir(paths.state)} <= {"lock", "broker.db"}


def test_a_damaged_store_is_replaced_and_kept(tmp_path):
    paths, file = home_for(tmp_path), str(tmp_path / "backup")
    with store_location.own_store(paths, load_settings(paths.config)):
        backup.back_up(paths, file)
        with pytest.raises(WrongStateError, match="broker stop"):
            backup.restore(paths, file)
    Path(store_location.sqlite_path(paths)).write_bytes(b"rubble" * 999)
    assert Path(backup.restore(paths, file).replaced).read_bytes() == b"rubble" * 999
    assert read(store_location.sqlite_path(paths), backups.count_submissions) == 0


@pytest.mark.lab
def test_the_move_takes_every_table_and_can_be_repeated(server, tmp_path):
    paths = home_for(tmp_path, url := server.new_database())
    os.mkdir(paths.state)
    with closing(SQLite(path := store_location.sqlite_path(paths))) as old:
        old.claim()
        old.write(fill_every_table)
        old.write(lambda connection: copy.set_counter(connection, "transitions", 5_000_000_000))
    before = read(path)
    with pytest.raises(InvalidError, match="broker store move"):
        store_location.location(paths, load_settings(paths.config))
    os.rename(backup.move_to_server(paths).replaced, path)  # as if it had been killed before the end
    kept = backup.move_to_server(paths).replaced
    assert read(url) == read(kept) == before

    with closing(open_database(store_location.location(paths, load_settings(paths.config)))) as new:
        new.claim()
        assert (add(new), new.read(queries.last_seq)) == (8, 5_000_000_001)
    os.rename(kept, path)
    with pytest.raises(WrongStateError, match="has jobs already"):
        backup.move_to_server(paths)
