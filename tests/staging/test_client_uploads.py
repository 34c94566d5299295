"""What the gateway takes from earlier uploads, and which uploads it removes."""

import io
import json
import os
import tarfile
from pathlib import Path

import pytest
from blake3 import blake3

from broker.model.errors import InvalidError
from broker.staging import client_files
from broker.staging.client_retention import Policy, review

POLICY = Policy("daemon", set(), set(), most_bytes=10**9, keep_s=3600, measures=True)


def upload(home, number, files, installation="daemon", sent=None):
    """Return the upload, and the names whose contents had to be sent."""
    place = client_files.directory_of(str(home), f"{number:032x}")
    client_files.create(place, installation, f"key {number}")
    rows = [[name, blake3(data).hexdigest(), len(data), 0o640, 10**18] for name, data in files.items()]
    client_files.write(place, "manifest.json", 0, json.dumps(rows).encode())
    lacking = client_files.match(place, 10**6)
    names = [row[0] for row in rows if row[1] in lacking]
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(content := (sent or files)[name])
            archive.addfile(member, io.BytesIO(content))
    client_files.write(place, "inputs.tar", 0, data.getvalue())
    client_files.unpack(place, "/", 10**6)
    return Path(place), names


def fetched(home, number, size=0):
    place, _ = upload(home, number, {})
    (place / "files/result").write_bytes(bytes(size))
    client_files.pack_results(str(place))
    client_files.mark_fetched(str(place), "daemon")
    os.utime(place / "fetched", (at := os.stat(place).st_mtime - 100 + number, at))
    return place


def test_a_copy_has_its_own_mode_and_time_and_a_changed_original_is_not_used(tmp_path):
    first, _ = upload(tmp_path, 1, {"kept": b"one", "edited": b"two"})
    (first / "files/edited").write_bytes(b"owt")
    second, sent = upload(tmp_path, 2, {"renamed": b"one", "edited": b"two"})
    assert sent == ["edited"]
    assert {each.name: each.read_bytes() for each in second.glob("files/*")} == {
        "renamed": b"one",
        "edited": b"two",
    }
    status = (second / "files/renamed").stat()
    assert (status.st_mode & 0o777, status.st_mtime_ns) == (0o640, 10**18)


def test_a_damaged_index_costs_only_an_upload(tmp_path):
    first, _ = upload(tmp_path, 1, {"a": b"one"})
    (first.parent / "contents.db").write_text("damaged " * 100)
    assert [upload(tmp_path, number, {"a": b"one"})[1] for number in (2, 3)] == [["a"], []]


@pytest.mark.parametrize(
    ("files", "sent", "message"),
    [
        ({"a": b"one"}, {"a": b"two"}, "/a changed while it was being sent"),
        ({"../a": b"one"}, None, "leads out"),
        ({"a": bytes(600_000), "b": bytes(600_000)}, None, "max_upload"),
    ],
)
def test_a_bad_upload_is_refused(tmp_path, files, sent, message):
    with pytest.raises(InvalidError, match=message):
        upload(tmp_path, 1, files, sent=sent)


def test_the_newest_fetched_uploads_that_fit_are_kept(tmp_path):
    places = [fetched(tmp_path, number, size) for number, size in enumerate((10**5, 10**5, 10**6))]
    review(str(tmp_path), POLICY._replace(most_bytes=150_000))
    assert [each.exists() for each in places] == [False, True, False]


def test_only_what_nobody_needs_is_removed(tmp_path):
    old, live, retried, parent = (fetched(tmp_path, number) for number in range(4))
    unused, child, unfetched = (upload(tmp_path, number, {})[0] for number in (4, 5, 6))
    foreign, _ = upload(tmp_path, 7, {}, installation="another daemon")
    for each in (retried, unfetched):
        (each / "files/new").touch()
    for each in (unused, child, unfetched, foreign):
        os.utime(each, (0, 0))
    os.utime(parent / "fetched")
    policy = POLICY._replace(live={live.name, child.name}, dependent={child.name}, keep_s=0)
    review(str(tmp_path), policy)
    assert set(old.parent.glob("*/")) == {live, retried, parent, child, unfetched, foreign}
    assert {key for _, key in review(str(tmp_path), policy).unfetched} == {"key 2", "key 6"}
