"""Our headers against `tarfile` and the system's tar."""

import io
import os
import random
import subprocess
import tarfile

import pytest

from broker.staging import tar
from broker.staging.store.manifest import Entry, Kind
from broker.staging.upload.delta import header_of, header_size

NAMES = ["a", "x" * 100, "y" * 101, "d" * 90 + "/" + "e" * 90, "å∑😀" * 20, "line\nbreak", "ÿ" * 50, "\udcff"]


def read(data):
    archive = tar.Reader(io.BytesIO(data))
    return [(member, b"".join(data for _, data in archive.runs(member))) for member in archive]


def written(names=("one", "two")):
    return b"".join(
        tar.header(name, tar.FILE, 0o640, 700, 9 * 10**9) + b"x" * 700 + tar.padding(700) for name in names
    )


def test_tarfile_reads_what_we_write():
    with tarfile.open(fileobj=io.BytesIO(written(NAMES) + bytes(1024))) as archive:
        found = [(each.name, each.mode, each.mtime, archive.extractfile(each).read()) for each in archive]
    assert found == [(name, 0o640, 9, b"x" * 700) for name in NAMES]


@pytest.mark.parametrize("size", [8**11 - 1, 8**11, 2**45])
def test_sizes_pass_the_limit_of_octal(size):
    header = tar.header("big", tar.FILE, 0o600, size, 0)
    with tarfile.open(fileobj=io.BytesIO(header), mode="r|") as archive:
        assert archive.next().size == size
    assert next(iter(tar.Reader(io.BytesIO(header)))).size == size


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("mtime_ns", [10**18, 10**18 + 1])
def test_the_systems_tar_keeps_our_times_and_the_planner_knows_our_sizes(tmp_path, name, mtime_ns):
    header = header_of(name, entry := Entry("", Kind.FILE, 0o600, 0, mtime_ns), 0)
    subprocess.run(["tar", "xf", "-"], input=header, cwd=tmp_path, check=True)
    assert ((tmp_path / name).stat().st_mtime_ns, header_size(name, entry)) == (mtime_ns, len(header))


@pytest.mark.parametrize("dialect", ["gnu", "posix", "ustar"])
def test_we_read_archives_of_the_systems_tar_one_after_another(tmp_path, dialect):
    names = [name for name in NAMES if dialect != "ustar" or len(os.fsencode(name).split(b"/")[-1]) <= 100]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(os.fsencode(name) * 7)
    (tmp_path / "link").symlink_to(target := "t" * (50 if dialect == "ustar" else 150))
    runs = [["tar", f"--format={dialect}", "-cf", "-", *part] for part in (names, ["link"])]
    *files, (link, _) = read(b"".join(subprocess.check_output(run, cwd=tmp_path) for run in runs))
    assert [(member.name, data) for member, data in files] == [
        (name, os.fsencode(name) * 7) for name in names
    ]
    assert (link.kind, link.link) == (tar.LINK, target)


@pytest.mark.parametrize("length", [1, 511, 512, 900, 1300, 1536 + 200])
def test_a_cut_off_archive_is_damaged(length):
    with pytest.raises(tar.DamagedArchiveError):
        read(written()[:length])


def test_a_garbled_header_is_never_passed_over():
    chance = random.Random(1)
    for _ in range(300):
        data = bytearray(written())
        data[1536 + chance.choice([*range(148), *range(156, 512)])] ^= chance.randrange(1, 256)
        with pytest.raises(tar.DamagedArchiveError):
            read(data)
