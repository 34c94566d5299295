"""The grid-mapfile, and the archives that pass between a remote client and the gateway."""

import io
import tarfile

import pytest

from broker.config.settings import parse_settings
from broker.daemon.api.tls.gridmap import Gridmap
from broker.model.errors import InvalidError
from broker.staging import client_files
from broker.staging.client_archives import deliver_results
from broker.staging.user_store import UserStore

GRIDMAP = rb"""# people
"/O=Example/CN=Some Name" alice,alice2

  /O=Example/CN=bare	bob
"/O=Example/CN=Some Name" second
"/CN=Ren\xC3\xA9 \"R\"/E=r@example.org/USERID=r" rene , other
"/CN=Pooled" .pool
"/CN=Unclosed carol
"""


@pytest.mark.parametrize("data", [GRIDMAP, b"\xef\xbb\xbf" + GRIDMAP.replace(b"\n", b"\r\n")])
def test_a_gridmap_is_read_as_globus_does(data):
    gridmap = Gridmap(data, "map")
    expected = {
        "/o=example/CN=SOME NAME": "alice",
        "/O=Example/CN=bare": "bob",
        '/CN=René "R"/emailAddress=r@example.org/UID=r': "rene",
        "/O=Example/CN=Some Name/CN=more": None,
        "/CN=Pooled": None,
    }
    assert {name: gridmap.account_of(name) for name in expected} == expected
    assert [str(fault)[:5] for fault in gridmap.faults] == ["map:7", "map:8"]


def test_the_door_is_shut_by_default_and_needs_all_its_keys():
    assert parse_settings("", "broker.toml").remote is None
    with pytest.raises(InvalidError, match="also need certificate, key, ca, gridmap"):
        parse_settings('[remote]\nlisten = "127.0.0.1:2119"', "broker.toml")


def archive_of(name, kind=tarfile.REGTYPE, content=b"", link=""):
    member = tarfile.TarInfo(name)
    member.type, member.size, member.linkname = kind, len(content), link
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


@pytest.mark.parametrize(
    ("archive", "message"),
    [
        (archive_of("../out"), "leads out"),
        (archive_of("link", tarfile.SYMTYPE, link=".."), "neither a file nor a directory"),
        (archive_of("link", tarfile.LNKTYPE, link="../inputs.tar"), "neither a file nor a directory"),
        (archive_of("large", content=b"x" * 101), "max_upload"),
        (b"no archive", "no whole tar archive"),
    ],
    ids=["dots", "symlink", "hard link", "large", "garbage"],
)
def test_bad_inputs_are_not_unpacked(tmp_path, archive, message):
    client_files.create(place := client_files.directory_of(str(tmp_path), "0" * 32), "daemon", "")
    client_files.write(place, "inputs.tar", 0, archive)
    with pytest.raises(InvalidError, match=message):
        client_files.unpack(place, "/work", 100)
    assert {each.name for each in tmp_path.rglob("*") if not each.is_dir()} == {"inputs.tar", "origin.json"}


def put_results(archive, directory, job="7"):
    store = UserStore(str(directory.parent), "store")
    return deliver_results(io.BytesIO(archive), store, str(directory), job, "", has_out_dir=False)


@pytest.mark.parametrize(("name", "arrives"), [("../out", []), ("link/out", ["work/link.7/out"])])
def test_results_stay_in_their_directory(tmp_path, name, arrives):
    (work := tmp_path / "work").mkdir()
    (work / "link").symlink_to(tmp_path)
    put_results(archive_of(name), work)
    assert [str(each.relative_to(tmp_path)) for each in tmp_path.rglob("out")] == arrives


def test_a_result_replaces_nothing_and_comes_once(tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "a.txt").write_text("mine")
    for _ in range(2):
        notes = put_results(archive_of("a.txt", content=b"new"), work)
        assert notes == [f"{work}/a.txt was taken, so this job's is a.7.txt"]
    assert {each.name: each.read_text() for each in work.iterdir()} == {"a.txt": "mine", "a.7.txt": "new"}
