"""Archives of results, unpacked and delivered into a directory."""

import io
import math
import os

import pytest

from broker.model.actions import Outcome, ResultRequest
from broker.model.evidence import Place
from broker.model.ids import JobId
from broker.model.spec import IfExists, JobSpec, Output, Stream
from broker.staging import tar
from broker.staging.durable_writes import append
from broker.staging.results.deliver import deliver
from broker.staging.results.unpack import Unpacker
from broker.staging.user_store import UserStore
from tests.staging.archives import archive, contents, hard_link, link


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


def request_for(spec, job, sent_at, outcome=Outcome.DONE):
    return ResultRequest(Place("t", job), JobId(job), spec, outcome=outcome, sent_at=sent_at)


@pytest.fixture
def bring(home):
    """Files that are at home already were there when the job was sent, unless `since` is 0."""
    store = UserStore(str(home.parent), "store")

    def bring(members, job=7, since=math.inf, outcome=Outcome.DONE, lagging=(), **fields):
        spec = JobSpec(command=("true",), directory=str(home), **fields)
        unpacker = Unpacker([request_for(spec, job, since, outcome)])
        unpacker.read(io.BytesIO(archive(members, f"t/{job}/")))

        def offset_files(request, target):
            return f"{home.parent}/offset_files/{request.job}{target.replace('/', '-')}"

        return deliver(list(unpacker.results.values()), store, offset_files, lagging)[0]

    yield bring
    store.database.close()


@pytest.mark.parametrize(
    ("if_exists", "since", "expected"),
    [
        (IfExists.KEEP_BOTH, math.inf, {"r.txt": "new", "r.txt.before-7": "old"}),
        (IfExists.KEEP_BOTH, 0, {"r.txt": "old", "r.7.txt": "new"}),
        (IfExists.OVERWRITE, math.inf, {"r.txt": "new"}),
        (IfExists.OVERWRITE, 0, {"r.txt": "old", "r.7.txt": "new"}),
        (IfExists.KEEP_OLD, math.inf, {"r.txt": "old", "r.7.txt": "new"}),
        (IfExists.OVERWRITE, None, {"r.txt": "old", "r.7.txt": "new"}),
        (IfExists.APPEND, math.inf, {"r.txt": "oldnew"}),
    ],
)
def test_creation_flags_hold_and_a_repeated_delivery_changes_nothing(home, bring, if_exists, since, expected):
    (home / "r.txt").write_text("old")
    fields = {"outputs": (Output("r.txt", if_exists=if_exists),), "since": since}
    assert bool(bring({"work/r.txt": "new"}, **fields).notes) == (if_exists is not IfExists.APPEND)
    assert contents(home) == expected
    assert bring({"work/r.txt": "new"}, **fields).problem is None
    assert contents(home) == expected


@pytest.mark.parametrize("if_exists", [IfExists.KEEP_BOTH, IfExists.OVERWRITE])
@pytest.mark.parametrize("fault", ["failed", "missing output", "lagging"])
def test_only_a_job_that_is_done_replaces_a_file(home, bring, if_exists, fault):
    (home / "r.txt").write_text("old")
    outputs = (Output("r.txt", if_exists=if_exists), Output("more", optional=fault != "missing output"))
    outcome = Outcome.FAILED if fault == "failed" else Outcome.DONE
    bring(
        {"work/r.txt": "new"},
        outputs=outputs,
        outcome=outcome,
        lagging=[Place("t", 7)] * (fault == "lagging"),
    )
    assert contents(home) == {"r.txt": "old", "r.7.txt": "new"}


def test_a_clash_with_another_job_gives_all_results_the_id_and_one_with_the_user_does_not(home, bring):
    (home / "mine").write_text("the user's")
    bring({"work/a": "1", "work/mine": "1"}, 1, since=0)
    [note] = bring({"work/a": "2", "work/d/b": "2", "stdout": "2"}, 2, since=0).notes
    assert "--out-dir" in note
    assert contents(home) == {
        "mine": "the user's",
        "a": "1",
        "mine.1": "1",
        "a.2": "2",
        "d/b.2": "2",
        "broker-2.out": "2",
    }


def test_a_result_that_has_the_tagged_name_itself_is_not_overwritten(home, bring):
    (home / "r.txt").write_text("old")
    bring({"work/r.txt": "one", "work/r.7.txt": "two"}, since=0)
    assert contents(home) == {"r.txt": "old", "r.7-2.txt": "one", "r.7.txt": "two"}


def test_git_and_pycache_come_back_only_when_named(home, bring):
    members = {"work/p/.git/HEAD": "h", "work/p/__pycache__/m.pyc": "c", "work/p/r": "r"}
    assert bring(members).withheld and contents(home) == {"p/r": "r"}
    bring(members, outputs=(Output("p"),))
    assert contents(home) == {"p/r": "r"}
    bring(members, outputs=(Output("p/.git"),))
    assert contents(home) == {"p/r": "r", "p/.git/HEAD": "h"}


def test_nothing_is_delivered_into_a_spool(home, bring):
    (home / "spool/inbox").mkdir(parents=True)
    (home / "spool/format-1").touch()
    bring({"work/spool/token/1/ticket.ready": ""})
    assert list(contents(home)) == ["spool/format-1"]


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
    addition, file, offset_file = (tmp_path / name for name in ("addition", "file", "offset_file"))
    addition.write_text("added")
    file.write_text("old")
    append(str(addition), str(file), str(offset_file))
    file.write_text(found)
    append(str(addition), str(file), str(offset_file))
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
    assert all(each.resolve().is_relative_to(home) for each in home.rglob("*"))
    assert "hard link" in delivery.problem
    assert sum("left out" in note for note in delivery.notes) == 4


def test_a_link_cannot_climb_out_of_its_target(home, bring):
    bring({"work/a/b/c/up": link("../../x")}, outputs=(Output("a/b/c", "top"),))
    assert not os.path.lexists(home / "top/up")


def test_links_among_the_results_are_kept(home, bring):
    bring({"work/d/f": "f", "work/e/soft": link("../d/f"), "work/hard": hard_link("t/7/work/d/f")})
    assert os.readlink(home / "e/soft") == "../d/f"
    assert contents(home) == {"d/f": "f", "e/soft": "f", "hard": "f"}


def test_a_hard_link_to_a_symbolic_link_comes_home_as_that_link(home, bring):
    delivery = bring({"work/f": "f", "work/soft": link("f"), "work/hard": hard_link("t/7/work/soft")})
    assert (delivery.problem, os.readlink(home / "hard")) == (None, "f")


def test_a_result_that_cannot_be_written_keeps_neither_logs_nor_others_back(home, bring):
    delivery = bring({"stdout": "said", f"work/{'n' * 300}": "x", "work/g": "g"})
    assert "nnn cannot be written (File name too long)" in delivery.problem
    assert contents(home) == {"broker-7.out": "said", "g": "g"}


def test_many_files_arrive_and_notes_stay_few(home, bring):
    for number in range(100):
        (home / str(number)).write_text("old")
    delivery = bring({f"work/{number}": "new" for number in range(100)})
    assert (len(contents(home)), delivery.notes[10:]) == (200, ("and 90 more of the kind",))


def test_a_crash_leaves_no_part_that_the_next_try_does_not_clear(home, bring):
    spec = JobSpec(command=("true",), directory=str(home))
    with pytest.raises(tar.DamagedArchiveError):
        Unpacker([request_for(spec, 7, 0)]).read(
            io.BytesIO(archive({"work/a": "a", "work/b": "b" * 5000}, "t/7/")[:3000])
        )
    assert [name[:12] for name in os.listdir(home)] == [".broker-part"]
    bring({"work/b": "b", "work/a": "a"})
    assert contents(home) == {"a": "a", "b": "b"}
