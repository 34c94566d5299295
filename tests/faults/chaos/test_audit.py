"""The audit passes a sound run, and catches each way of spoiling it."""

import random
from collections import Counter
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from broker.model.states import Cause, State
from broker.model.views import AttemptView, JobView
from tests.faults.chaos.audit import (
    CONTROLLER_LOGS,
    Evidence,
    Fault,
    audit,
    killed_by_slurm,
    orphaned_starters,
)
from tests.faults.chaos.faults import KINDS
from tests.faults.chaos.report import report
from tests.faults.chaos.workload import MIX, Batch, plan

FIRST, SECOND, OTHER = "/spool/first/1", "/spool/second/1", "/spool/other/1"
UNEXPLAINED = "failed without a fitting fault"


def view(job, state, *directories, **facts):
    placed, ended = (datetime.fromtimestamp(moment, UTC) for moment in (100, 200))
    blank = dict.fromkeys(AttemptView.__struct_fields__) | {"site": "slurm", "placed_at": placed}
    attempts = [AttemptView(**blank | {"directory": directory}) for directory in directories]
    return JobView(
        id=job,
        name="",
        owner="",
        state=state,
        submitted_at=placed,
        ended_at=ended,
        attempts=attempts,
        **facts,
    )


def ran(job, directory, status=0):
    return f"began {job} slurm {directory}/work\nended {status} {directory}/work\n"


@pytest.fixture
def run(tmp_path):
    """Job 1 ran once. Job 2 failed on a full disk, and was retried."""
    batches = [Batch(name, "single", 1, id=job) for job, name in (("1", "a"), ("2", "b"))]
    (inputs := tmp_path / "inputs").mkdir()
    (results := tmp_path / "results").mkdir()
    for batch in batches:
        (inputs / batch.name).write_bytes(batch.data())
        (home := results / batch.name).mkdir()
        (home / batch.output(1)).write_bytes(batch.expected(1))
        (home / f"broker-{batch.id}.out").write_text(f"wrote {batch.output(1)}\n")
    (results / "b/b-1.before-2").write_text("cut short")
    return {
        "batches": batches,
        "views": [view("1", State.DONE, OTHER), view("2", State.DONE, FIRST, SECOND)],
        "ledger": ran(1, OTHER) + ran(2, FIRST, status=1) + ran(2, SECOND),
        "inputs": inputs,
        "results": results,
        "faults": [Fault("fill a spool's disk", "slurm", True, frozenset({"first"}))],
        "failures": [view("2", State.FAILED, FIRST, cause=Cause.EXITED, exit_code=1)],
    }


def objections(run):
    return {heading for heading, found in audit(Evidence(**run)).items() if found}


def test_a_sound_run_passes_only_with_enough_faults(run):
    assert report(Evidence(**run), faults_wanted=1)
    assert not report(Evidence(**run), faults_wanted=2)
    assert not report(Evidence(**run, left=["/spool/first"]), faults_wanted=1)


def test_a_long_run_fails_if_a_kind_of_fault_never_hit(run, capsys):
    faults = [Fault(kind, "slurm", True, frozenset({"first"})) for kind in KINDS] * 60
    assert report(Evidence(**run | {"faults": faults}), faults_wanted=500)
    missed = [fault._replace(hit=fault.kind != "cut an upload") for fault in faults]
    assert not report(Evidence(**run | {"faults": missed}), faults_wanted=500)
    assert "prove nothing: cut an upload\n" in capsys.readouterr().out


def test_a_killed_controller_excuses_only_the_allocations_that_it_knew_and_their_namesakes(run):
    run["faults"] = [Fault("kill a controller", "slurm", True, frozenset({"other"}))]
    assert objections(run) == {UNEXPLAINED}
    assert not objections(run | {"pilots": {"first/1": "other"}})
    run["failures"][0].attempts[0].native_id, run["views"][0].attempts[0].native_id = "7_1", "7"
    assert not objections(run)


@pytest.mark.parametrize(("moment", "expected"), [(90, {UNEXPLAINED}), (150, set()), (210, {UNEXPLAINED})])
def test_a_purge_excuses_a_missing_environment_only_during_the_attempt(run, moment, expected):
    run["faults"] = [Fault("remove a spool", "slurm", True, frozenset({"environments"}), moment, moment + 1)]
    [failure] = run["failures"]
    failure.cause, failure.attempts[0].ended_at = Cause.NOT_STARTED, failure.ended_at
    assert objections(run) == {UNEXPLAINED}
    failure.reason = "it could not start at slurm: its environment has gone from the site"
    assert objections(run) == expected


def test_the_users_files_must_be_as_they_left_them(run):
    path = run["inputs"] / "a"
    run["batches"][0].edits = {path: [b"edit\n"]}
    assert objections(run) == {"damaged at home"}
    path.write_bytes(path.read_bytes() + b"edit\n")
    assert not objections(run)


def test_an_edit_and_a_result_of_one_name_must_both_survive(run):
    batch, home = run["batches"][0], run["results"] / "a"
    batch.kind, batch.edits = "project", {home / "state.txt": [b"edit\n"]}
    (home / "notes.txt").write_bytes(b"notes\n")
    (home / "state.txt").write_bytes(b"state\na-1\n")
    assert objections(run) == {"damaged at home"}
    (home / "state.txt").write_bytes(b"state\nedit\n")
    assert objections(run) == {"wrong"}
    (home / "state.1.txt").write_bytes(b"state\na-1\n")
    assert not objections(run)


@pytest.mark.parametrize(
    ("key", "spoil", "heading"),
    [
        ("views", lambda views: views[1:], "lost"),
        ("views", lambda views: [replace(views[0], state=State.QUEUED), views[1]], "lost"),
        ("batches", lambda batches: [*batches, Batch("c", "single", 1)], "lost"),
        ("views", lambda views: [*views, view("3", State.DONE)], "run twice"),
        ("ledger", lambda ledger: ledger + ran(1, OTHER), "run twice"),
        ("ledger", lambda ledger: ledger + ran(1, "/spool/third/1"), "run twice"),
        ("ledger", lambda ledger: ledger + ran(2, "/spool/third/1"), "run twice"),
        ("ledger", lambda ledger: ledger.replace(ran(1, OTHER), ""), "wrong"),
        ("ledger", lambda ledger: ledger.replace(ran(1, OTHER), ran(1, OTHER, status=1)), "wrong"),
        ("faults", lambda faults: [], UNEXPLAINED),
        ("faults", lambda faults: [faults[0]._replace(kind="kill the daemon")], UNEXPLAINED),
        ("faults", lambda faults: [faults[0]._replace(site="sge")], UNEXPLAINED),
        ("faults", lambda faults: [faults[0]._replace(victims=frozenset({"second"}))], UNEXPLAINED),
        ("failures", lambda failures: [replace(failures[0], exit_code=2)], UNEXPLAINED),
        ("failures", lambda failures: [replace(failures[0], cause=Cause.VANISHED)], UNEXPLAINED),
        ("failures", lambda failures: [replace(failures[0], cause=Cause.DEPENDENCY)], UNEXPLAINED),
        ("left", lambda _: ["/spool/first"], "left behind"),
        ("log", lambda _: "Traceback (most recent call last):\n  File\nKeyError\n", "crashes of the daemon"),
        ("exits", lambda _: [1], "crashes of the daemon"),
    ],
)
def test_spoilt_records_are_caught(run, key, spoil, heading):
    assert objections(run | {key: spoil(run.get(key))}) == {heading}


@pytest.mark.parametrize(
    ("name", "spoil", "heading"),
    [
        ("a-1", lambda path: path.unlink(), "wrong"),
        ("a-1", lambda path: path.write_bytes(path.read_bytes()[:-1]), "wrong"),
        ("broker-1.out", lambda path: path.write_text(""), "wrong"),
        (".broker-part-0", lambda path: path.touch(), "left behind"),
        ("a-1.before-1", lambda path: path.touch(), "left behind"),
    ],
)
def test_spoilt_files_are_caught(run, name, spoil, heading):
    spoil(run["results"] / "a" / name)
    assert objections(run) == {heading}


def test_the_plan_is_seeded_and_follows_the_mix():
    batches, again = (plan(10_000, ["slurm"], random.Random(1)) for _ in range(2))
    kinds = Counter(batch.kind for batch in batches for _ in batch.indices)
    assert batches == again and kinds.total() == 10_000
    assert kinds == pytest.approx({kind: share * 10_000 for kind, (share, _) in MIX.items()}, rel=0.05)
    assert kinds["packed"] < 10_000 * 2 / 3


def test_a_job_that_slurm_killed_is_explained_only_by_its_controllers_log(run, tmp_path):
    cancelled = view("2", State.CANCELLED, FIRST, cause=Cause.CANCELLED)
    cancelled.attempts[0].native_id = "7_2"
    run |= {"failures": [cancelled], "faults": [Fault("kill a controller", "slurm", True)]}
    for uid, count in ((0, 0), (1001, 1)):
        for path in (tmp_path / each for each in CONTROLLER_LOGS.values()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"Started JobId=7_2(9)\nREQUEST_KILL_JOB JobId=9 uid {uid}\n")
        assert len(audit(Evidence(**run, self_killed=killed_by_slurm(tmp_path)))[UNEXPLAINED]) == count


def test_a_starter_is_excused_only_if_its_log_shows_that_its_job_has_ended(tmp_path):
    (logs := tmp_path / "condor/local/log").mkdir(parents=True)
    (logs / "StarterLog.slot1_7").write_text(
        "05:01:21 (pid:7) Lost connection to shadow, last activity was 0 secs ago\n"
        "05:01:22 (pid:8) JobExit() failed, waiting for job lease to expire or for a reconnect attempt\n"
    )
    assert orphaned_starters(tmp_path) == {8}


@pytest.mark.parametrize(
    "reason",
    [
        "the data set does not fit into the spool at {} (it needs 300B, and 0B are free)",
        "{}: environment.yml cannot be built there (x86_64): its log is empty, so the disk is probably full",
    ],
)
def test_a_refusal_for_lack_of_room_needs_a_full_disk_at_that_site(run, reason):
    for site, count in (("slurm", 0), ("sge", 1)):
        run["failures"] = [view("2", State.FAILED, cause=Cause.REFUSED, reason=reason.format(site))]
        assert len(audit(Evidence(**run))[UNEXPLAINED]) == count
