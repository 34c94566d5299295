"""Archives of results, unpacked and delivered into a directory."""

import io
import os
import time

import pytest

from broker.model.actions import ResultRequest
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.spec import IfExists, JobSpec, Output, Stream
from broker.staging import tar
from broker.staging.append import append
from broker.staging.deliver import deliver
from broker.staging.unpack import Unpacker
from tests.staging.archives import archive, contents, hard_link, link


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def bring(home):
    """Files that are at home already count as older than the job, unless `since` is 0."""

    def bring(members, job=7, since=None, **fields):
        spec = JobSpec(command=("true",), directory=str(home), **fields)
        since = time.time() + 5 if since is None else since
        unpacker = Unpacker([ResultRequest(Place("t", job), JobId(job), spec, since)])
        unpacker.read(io.BytesIO(archive(members, f"t/{job}/")))

        def books(pickup, target):
            return f"{home.parent}/books/{pickup.job}{target.replace('/', '-')}"

        return deliver(list(unpacker.consignments.values()), books)[0]

    return bring


@pytest.mark.parametrize(
    ("if_exists", "since", "expected"),
    [
        (IfExists.KEEP_BOTH, None, {"r.txt": "new", "r.txt.before-7": "old"}),
        (IfExists.KEEP_BOTH, 0, {"r.txt": "old", "r.7.txt": "new"}),
        (IfExists.OVERWRITE, None, {"r.txt": "new"}),
        (IfExists.OVERWRITE, 0, {"r.txt": "old", "r.7.txt": "new"}),
        (IfExists.KEEP_OLD, None, {"r.txt": "old", "r.7.txt": "new"}),
        (IfExists.APPEND, None, {"r.txt": "oldnew"}),
    ],
)
def test_creation_flags_hold_and_a_repeated_delivery_changes_nothing(home, bring, if_exists, since, expected):
    (home / "r.txt").write_text("old")
    fields = {"outputs": (Output("r.txt", if_exists=if_exists),), "since": since}
    assert bool(bring({"work/r.txt": "new"}, **fields).notes) == (if_exists is not IfExists.APPEND)
    assert contents(home) == expected
    assert bring({"work/r.txt": "new"}, **fields).problem is None
    assert contents(home) == expected


def test_equal_additions_of_two_jobs_are_both_made(home, bring):
    for job in (1, 2, 1, 2):
        bring({"stdout": "line\n"}, job, stdout=Stream("log", append=True))
    assert contents(home) == {"log": "line\n" * 2}


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        ("old", "oldadded"),
        ("oldad", "oldadded"),
        ("oldaddedmore", "oldaddedmore"),
        ("oldx", "oldxadded"),
        ("", "added"),
    ],
)
def test_an_append_goes_on_from_where_a_crash_left_it(tmp_path, found, expected):
    addition, file, book = (tmp_path / name for name in ("addition", "file", "book"))
    addition.write_text("added")
    file.write_text("old")
    append(str(addition), str(file), str(book))
    file.write_text(found)
    append(str(addition), str(file), str(book))
    assert file.read_text() == expected


def test_two_outputs_with_one_target_are_both_kept(home, bring):
    bring({"work/a/r": "1", "work/b/r": "2"}, since=0, outputs=(Output("*/r", "all", is_pattern=True),))
    assert contents(home) == {"all/r": "1", "all/r.7": "2"}


def test_the_longest_name_can_be_taken_too(home, bring):
    name = "é" * 125 + ".txt"
    (home / name).write_text("old")
    assert bring({f"work/{name}": "new"}, since=0).problem is None
    assert sorted(contents(home).values()) == ["new", "old"]


def test_targets_and_patterns(home, bring):
    outputs = (
        *(Output("f", "renamed"), Output("f", "into/"), Output("d", "tree"), Output("gone", os.devnull)),
        *(Output("*.c", is_pattern=True), Output("owed"), Output("maybe", optional=True)),
    )
    members = {"work/f": "f", "work/d/e/g": "g", "work/a.c": "c", "work/other": "", "work/gone": "x"}
    assert bring(members, outputs=outputs).not_produced == ("owed",)
    assert contents(home) == {"renamed": "f", "into/f": "f", "tree/e/g": "g", "a.c": "c"}


def test_an_archive_cannot_write_outside_its_destination(home, bring):
    outside = home.parent / "outside"
    outside.mkdir()
    (outside / "private").write_text("private")
    delivery = bring(
        {
            "work/../../outside/climbed": "x",
            "work/a/../../../outside/climbed": "x",
            "../8/work/another-jobs": "x",
            "job.sh": "x",
            "work/absolute": link(str(outside)),
            "work/absolute/through": "x",
            "work/relative": link("../outside"),
            "work/here": link("."),
            "work/here/up": link(".."),
            "work/detour": link("here/.."),
            "work/stolen": hard_link(str(outside / "private")),
        }
    )
    assert contents(outside) == {"private": "private"}
    assert sorted(os.listdir(home)) == ["absolute", "here"]
    assert not (home / "absolute").is_symlink()
    assert "hard link" in delivery.problem
    assert sum("left out" in note for note in delivery.notes) == 4


def test_a_link_cannot_climb_out_of_its_target(home, bring):
    bring({"work/a/b/c/up": link("../../x")}, outputs=(Output("a/b/c", "top"),))
    assert not os.path.lexists(home / "top/up")


def test_links_among_the_results_are_kept(home, bring):
    bring({"work/d/f": "f", "work/e/soft": link("../d/f"), "work/hard": hard_link("t/7/work/d/f")})
    assert os.readlink(home / "e/soft") == "../d/f"
    assert contents(home) == {"d/f": "f", "e/soft": "f", "hard": "f"}


def test_a_result_that_cannot_be_written_keeps_neither_logs_nor_others_back(home, bring):
    (home / "d").write_text("a file")
    delivery = bring({"stdout": "said", "work/d/f": "x", "work/g": "g"})
    assert f"{home}/d/f cannot be written" in delivery.problem
    assert contents(home) == {"d": "a file", "broker-7.out": "said", "g": "g"}


def test_many_files_arrive_and_notes_stay_few(home, bring):
    for number in range(100):
        (home / str(number)).write_text("old")
    delivery = bring({f"work/{number}": "new" for number in range(100)})
    assert (len(contents(home)), delivery.notes[10:]) == (200, ("and 90 more of the kind",))


def test_a_crash_leaves_no_part_that_the_next_try_does_not_clear(home, bring):
    spec = JobSpec(command=("true",), directory=str(home))
    with pytest.raises(tar.DamagedArchiveError):
        Unpacker([ResultRequest(Place("t", 7), JobId(7), spec, 0)]).read(
            io.BytesIO(archive({"work/a": "a", "work/b": "b" * 5000}, "t/7/")[:3000])
        )
    assert [name[:12] for name in os.listdir(home)] == [".broker-part"] * 2
    bring({"work/b": "b", "work/a": "a"})
    assert contents(home) == {"a": "a", "b": "b"}
