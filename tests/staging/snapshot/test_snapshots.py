"""The snapshot store: what it copies, and when it lets go."""

import math
import os
import random
import time

import pytest

from broker.model.ids import JobId
from broker.model.spec import Dependency, Input, JobSpec
from broker.model.units import KIB, MIB
from broker.staging.inputs.paths import InputError
from broker.staging.snapshot import copying
from broker.staging.store import digests
from broker.staging.store.snapshots import Ended, Review
from tests.cli.driver import until
from tests.staging.archives import fill, results


def job(rig, *sources, script="cat *", **fields):
    return JobSpec(("sh", "-c", script), str(rig.home), inputs=tuple(map(Input, sources)), **fields)


def on_disk(rig):
    return sum(each.stat().st_size for each in (rig.root / "state").rglob("*.pack"))


def review(rig, live=(), ended=(), keep_failed_s=1000):
    rig.store.snapshots.review(Review(set(live), list(ended), math.inf, keep_failed_s))


async def output(rig, spec, manifest, number=1):
    await rig.collect(await rig.run(await rig.send(spec, JobId(number), manifest)))
    return (rig.home / f"broker-{number}.out").read_text()


def test_equal_contents_are_stored_once_for_their_owner_alone_and_freed_with_the_last_job(rig):
    fill(rig.home, {"a": "x" * MIB, "b": "x" * MIB})
    first, second = rig.submit(job(rig, "a", "b")), rig.submit(job(rig, "b"))
    assert on_disk(rig) == MIB
    assert not any(each.stat().st_mode & 0o077 for each in (rig.root / "state/snapshots/rig").rglob("*"))
    review(rig, live=[second], ended=[Ended(1, [first], "done")])
    assert on_disk(rig) == MIB
    review(rig, ended=[Ended(2, [second], "done")])
    assert on_disk(rig) == 0 and not rig.store.database.rows("SELECT * FROM chunks")


def test_a_failed_jobs_snapshot_stays_until_its_time_is_up_or_the_room_is_needed(rig):
    fill(rig.home, {name: name * MIB for name in "abc"})
    rig.store_size = 2 * MIB
    failed = [rig.submit(job(rig, name)) for name in "ab"]
    for number, manifest in enumerate(failed, 1):
        review(rig, live=failed[number:], ended=[Ended(number, [manifest], "failed")])
    live = rig.submit(job(rig, "c"))
    assert (on_disk(rig), rig.warnings) == (2 * MIB, [])
    assert {each.read_text()[0] for each in (rig.root / "state").rglob("*.pack")} == {"b", "c"}
    review(rig, live=[live], keep_failed_s=0)
    assert on_disk(rig) == MIB


def test_a_snapshot_whose_job_is_not_committed_yet_is_not_freed(rig):
    fill(rig.home, {"a": "x" * MIB})
    began, manifest = time.monotonic(), rig.submit(job(rig, "a"))
    rig.store.snapshots.review(Review(set(), [Ended(1, [manifest], "done")], began, 0))
    assert on_disk(rig) == MIB
    review(rig)
    assert on_disk(rig) == 0


async def test_a_small_file_does_not_keep_the_project_that_it_was_stored_with(rig):
    fill(rig.home, {"p/big": "x" * 3 * MIB, "p/small": "s" * 100 * KIB})
    whole, part = rig.submit(job(rig, "p")), rig.submit(spec := job(rig, "p/small", script="cat p/*"))
    review(rig, live=[part], ended=[Ended(1, [whole], "done")])
    fill(rig.home, {"p/small": "edited"})
    assert (on_disk(rig), await output(rig, spec, part)) == (100 * KIB, "s" * 100 * KIB)


def test_an_unchanged_file_is_not_read_again_and_a_fresh_one_is(rig, monkeypatch):
    fill(rig.home, {"a": "x" * MIB})
    reads, real = [], copying.open_file
    monkeypatch.setattr(copying, "open_file", lambda path: reads.append(path) or real(path))
    with monkeypatch.context() as frozen:
        frozen.setattr(digests.time, "time", lambda: (rig.home / "a").stat().st_ctime)
        rig.submit(job(rig, "a"))
    until(lambda: time.time() > (rig.home / "a").stat().st_ctime + 2)
    for _ in range(2):
        rig.submit(job(rig, "a"))
    assert len(reads) == 2


async def test_the_smallest_files_and_the_program_are_copied_and_a_change_to_another_holds_the_job(
    rig, monkeypatch
):
    monkeypatch.setattr(copying, "MOST_COPIED", 10)
    fill(rig.home, {"small": "s", "large": "l" * 20, "run": "cat small large" + " " * 100})
    inputs = (Input("large"), Input("small"), Input("run", executable=True))
    manifest = rig.submit(spec := JobSpec(("./run",), str(rig.home), inputs=inputs))
    assert f"no copy was taken of {rig.home}/large (20B)" in rig.warnings[0]
    fill(rig.home, {"small": "edited", "run": "edited"})
    assert await output(rig, spec, manifest) == "s" + "l" * 20
    os.utime(rig.home / "large")  # its contents have not changed, but nothing recorded them at the submit
    for version in ("second", "third"):
        fill(rig.home, {"large": version})
        with pytest.raises(InputError, match="large has changed") as error:
            await rig.send(spec, JobId(2), manifest)
        assert error.value.changed == {1}
        rig.store.changes.accept(2)
    assert await output(rig, spec, manifest, 2) == "sthird"


async def test_a_file_that_changes_while_it_is_sent_stops_the_upload(rig, monkeypatch):
    rig.store_size = 0
    (rig.home / "big").write_bytes(random.Random(0).randbytes(3 * MIB))
    manifest, receive = rig.submit(spec := job(rig, "big")), rig.spool.receive

    async def edit_then_receive(*arguments):
        (rig.home / "big").write_bytes(bytes(3 * MIB))
        await receive(*arguments)

    monkeypatch.setattr(rig.spool, "receive", edit_then_receive)
    with pytest.raises(InputError, match="changed while it was being sent"):
        await rig.send(spec, JobId(1), manifest)
    assert not list((rig.root / "spool").rglob("ticket.*"))


async def test_a_job_whose_snapshot_is_lost_is_held_and_then_reads_its_files(rig):
    fill(rig.home, {"a": "now"})
    with pytest.raises(InputError, match="snapshot of its inputs is gone"):
        await rig.send(spec := job(rig, "a"), JobId(1), "lost")
    rig.store.changes.accept(1)
    assert await output(rig, spec, "lost") == "now"


async def test_a_child_gets_what_its_ancestors_wrote_under_patterns_links_and_other_names(rig, tmp_path):
    fill(tmp_path, {"far/old": "", "home/mine.txt": "submitted", "home/.brokerignore": "*.tmp"})
    (rig.home / "d").mkdir()
    (rig.home / "d/far").symlink_to(tmp_path / "far")
    inputs = (Input("*.txt", is_pattern=True), Input("d"), Input("later"))
    script = "grep -r . * | sort"
    child = JobSpec(
        ("sh", "-c", script), str(rig.home), inputs=inputs, after=(Dependency("1"), Dependency("2"))
    )
    manifest, rig.ancestors[4] = rig.submit(child), (1, 2)
    writes = "mkdir -p d/far; for name in same.txt d/far/new d/x.tmp other.bin; do echo $0 >$name; done"
    scripts = {
        1: f"{writes}; echo 1 >mine.txt",
        2: "echo 2 >same.txt; echo 2 >later",
        3: "echo 3 >stranger.txt",
    }
    requests = [
        await rig.run(await rig.send(JobSpec(("sh", "-c", text, "1"), str(rig.home)), JobId(number), None))
        for number, text in scripts.items()
    ]
    fill(rig.home, {"mine.txt": "edited"})
    await rig.collect(*requests)
    seen = await output(rig, child, manifest, 4)
    assert seen.split() == ["d/far/new:1", "later:2", "mine.txt:1", "same.2.txt:2", "same.txt:1"]


async def test_a_child_keeps_the_version_that_its_parent_wrote_when_a_stranger_replaces_it(rig):
    child = job(rig, "r", after=(Dependency("1"),))
    fill(rig.home, {"r": "submitted"})
    manifest, rig.ancestors[3] = rig.submit(child), (1,)
    for number in (1, 2):
        until(lambda: time.time() > (rig.home / "r").stat().st_ctime + 0.05)
        await rig.whole_job(job(rig, script=f"printf {number} >r"), number)
    assert await output(rig, child, manifest, 3) == "1"
    (rig.home / "r.before-2").write_text("edited")
    with pytest.raises(InputError, match=r"r\.before-2 has changed"):
        await rig.send(child, JobId(3), manifest)


async def test_a_program_behind_a_link_of_another_input_leaves_that_link_whole(rig):
    fill(rig.home, {"scripts/run": "cat bin/helper", "scripts/helper": "found"})
    (rig.home / "bin").symlink_to("scripts")
    inputs = (Input("."), Input("bin/run", executable=True))
    assert await rig.whole_job(JobSpec(("bin/run",), str(rig.home), inputs=inputs)) == "found"
    assert set(results(rig.home)) == {"scripts/run", "scripts/helper"}


async def test_the_same_snapshot_never_takes_a_new_version_of_a_file_that_it_has_no_copy_of(rig):
    fill(rig.home, {"a": "first"})
    rig.store_size = 0
    manifest = rig.submit(spec := job(rig, "a"))
    fill(rig.home, {"a": "second"})
    rig.store_size = MIB
    with pytest.raises(InputError, match="a has changed"):
        await rig.send(spec, JobId(1), rig.retry(spec, JobId(1), manifest, same=True))
