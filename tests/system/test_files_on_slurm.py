"""A person's files, from the real command to the lab's Slurm and back."""

import os
import re
import subprocess

import pytest

from broker.model.resources import Needs
from broker.model.spec import Input, JobSpec, Workplace
from broker.model.units import KIB, MIB
from tests.cli.driver import gated, until
from tests.staging.archives import contents, fill, results
from tests.system.harness import Installation, lab_site, leftovers, open_directory, running

pytestmark = pytest.mark.lab


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with open_directory() as there:
        site = lab_site("slurm", there, shared_paths=["/var/tmp"])
        with running(tmp_path_factory.mktemp("files"), {"slurm": site}) as broker:
            yield broker


@pytest.fixture
def broker(daemon, tmp_path):
    return Installation(daemon.home, tmp_path)


def sh(script):
    return "--", "sh", "-c", script


def outputs(broker, jobs):
    broker("wait", *jobs)
    return [broker.read(f"broker-{job}.out").strip() for job in jobs]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("run.sh", "#!/bin/sh\necho {}", ["./run.sh"]),
        ("job.sbatch", "#!/bin/sh\n#SBATCH -t 1\necho {}", ["job.sbatch"]),
        ("round", "{}", ["--in", "round", "--", "cat", "round"]),
        ("round", "{}", ["--stdin", "round", "--", "cat"]),
    ],
)
def test_each_submit_runs_the_version_that_it_was_given(broker, name, text, words):
    jobs = []
    for number in "123":
        fill(broker.directory, {name: text.format(number)})
        jobs.append(broker.submit("--hold", *words))
    (broker.directory / name).unlink()
    broker("release", *jobs)
    broker("wait", *jobs)
    assert [broker("logs", job).stdout.strip() for job in jobs] == ["1", "2", "3"]


def test_a_failed_job_leaves_its_input_intact(broker):
    fill(broker.directory, {"data.csv": "only copy"})
    broker("wait", job := broker.submit("--in", "data.csv", *sh(": >data.csv; exit 1")), status=1)
    assert results(broker.directory) == {"data.csv": "only copy", f"data.{job}.csv": ""}


def test_a_job_that_removes_an_input_changes_nothing_at_home(broker, shared):
    project = broker.directory / "proj"
    fill(
        broker.directory,
        {"proj/gone": "", "proj/sub/a": "old" * 20 * KIB, "newer/a": "new", "v1": "1", "v2": "2"},
    )
    (project / "link").symlink_to("../v1")

    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *words], cwd=project, check=True
        )

    git("init", "-q")
    git("add", ".")
    git("commit", "-qm", "first")
    job = broker.submit(
        "--in", "proj/", "--", *gated(shared / "gate", "rm proj/gone; test -s proj/.git/HEAD || exit")
    )
    broker.reach(job, "running")
    (project / "sub").rename(broker.directory / "older")
    (broker.directory / "newer").rename(project / "sub")
    (project / "link").unlink()
    (project / "link").symlink_to("../v2")
    git("commit", "-qam", "second")
    before = {path: path.lstat().st_ctime_ns for path in project.rglob("*") if not path.is_dir()}
    (shared / "gate").touch()
    broker("wait", job)
    assert {path: path.lstat().st_ctime_ns for path in project.rglob("*") if not path.is_dir()} == before
    git("fsck")


def test_a_mistyped_output_loses_no_result(broker):
    job = broker.submit("--out", "reslt.txt", *sh("printf precious >result.txt"))
    said = broker("wait", job, status=1).stderr
    assert "not produced: reslt.txt" in said and f"`broker fetch --all {job}`" in said
    broker("fetch", "--all", job)
    assert results(broker.directory) == {"result.txt": "precious"}
    assert "no longer has" in broker.refusal("fetch", "--all", job)


@pytest.mark.parametrize("size", [1, 200 * KIB])
def test_swapped_directories_come_home(broker, size):
    fill(broker.directory, {"a/x": "A" * size, "b/x": "B" * size})
    for name in ("a/x", "b/x"):
        os.utime(broker.directory / name, (0, 10**9))
    broker("run", "--in", "a", "--in", "b", *sh("mv a t; mv b a; mv t b"))
    assert (broker.read("a/x"), broker.read("b/x")) == ("B" * size, "A" * size)


@pytest.mark.parametrize("end", ["true", "false"])
def test_clean_up_follows_no_link(broker, shared, end):
    fill(broker.directory, given := {"data/a": "a", "data/b": "b" * 200 * KIB})
    script = f"mv data {shared}/; ln -s {shared}/data data; chmod 500 {shared}/data; mkdir -m 0 locked; {end}"
    job = broker.submit("--in", "data", *sh(script))
    broker.finish(job)
    spool = {"spool": broker.client.job(job).attempts[0].directory.rsplit("/", 3)[0]}
    until(lambda: not leftovers(spool))
    broker("clean")
    assert contents(shared) == given == results(broker.directory)
    assert (shared / "data").stat().st_mode & 0o777 == 0o500


def test_a_directory_that_holds_the_spool_runs_each_job_once(shared, tmp_path):
    (work := shared / "work").mkdir()
    work.chmod(0o777)
    with running(tmp_path, {"slurm": lab_site("slurm", work)}) as daemon:
        broker = Installation(daemon.home, work)
        script = f"echo $BROKER_JOB_ID >>{shared}/runs; find . -name 'ticket*' -o -name inbox"
        jobs = [broker.submit("--in", ".", *sh(script)) for _ in range(6)]
        assert outputs(broker, jobs) == [""] * 6
        until(lambda: not leftovers({"spool": work / "spool-slurm"}))
        assert sorted((shared / "runs").read_text().split()) == jobs


@pytest.mark.parametrize("workplace", [Workplace.SITE_DIR, Workplace.IN_PLACE])
def test_inputs_reach_a_shared_directory_whole_and_destroy_nothing(broker, shared, workplace):
    fill(broker.directory, {"big.dat": "x" * 8 * MIB, "d/e/f": "f"})
    fill(shared, {"big.dat": "another file"})
    where = {"workplace": workplace, "workdir": str(shared), "inputs": (Input("big.dat"), Input("d"))}
    spec = JobSpec(("sh", "-c", "wc -c <big.dat; cat d/e/f"), str(broker.directory), **where)
    jobs = [broker.client.submit(spec) for _ in range(24)]
    assert outputs(broker, jobs) == [f"{8 * MIB}\nf"] * 24
    left = contents(shared)
    assert "another file" in left.values()
    assert {re.sub(r"\.before-[\d-]+", "", name) for name in left} == {"big.dat", "d/e/f"}


def test_a_job_in_place_reads_its_input_where_it_is(daemon, shared):
    broker = Installation(daemon.home, shared)
    fill(shared, {"data": "submitted"})
    job = broker.submit("--hold", "--in-place", "--in", "data", "--", "cat", "data")
    fill(shared, {"data": "edited"})
    broker("release", job)
    assert (outputs(broker, [job]), results(shared)) == (["edited"], {"data": "edited"})


@pytest.mark.parametrize("size", [1, 40 * KIB, 200 * KIB])
def test_a_change_that_keeps_size_and_time_comes_home(broker, size):
    fill(broker.directory, {f"f{index}": "a" * size for index in range(1, 9)})
    script = "touch -r f{index} ../t; printf b 1<>f{index}; touch -r ../t f{index}"
    broker("run", "--array", "1-8", "--in", "f{index}", *sh(script))
    assert [broker.read(f"f{index}")[0] for index in range(1, 9)] == ["b"] * 8


def test_a_job_that_waits_for_four_sees_their_results_and_leaves_them_be(broker):
    parents = [broker.submit("--hold", *sh(f"printf {number} >r{number}")) for number in "1234"]
    child = broker.submit("--after", ",".join(parents), "--in", ".", *sh("cat r?"))
    broker("release", *parents)
    assert outputs(broker, [child]) == ["1234"]
    assert results(broker.directory) == {f"r{number}": number for number in "1234"}


def test_what_stands_in_a_results_way_is_named_and_the_rest_arrives(broker):
    fill(broker.directory, {"d": "a file"})
    for name in ("out", "r"):
        (broker.directory / name).symlink_to("/nonexistent/gone")
    named = [word for name in ("link", "d", "out/x", "r", "rest") for word in ("--out", name)]
    script = (
        "ln -s /nonexistent/gone link; mkdir d out; for name in d/x out/x r rest; do printf made >$name; done"
    )
    job = broker.submit(*named, *sh(script))
    said = broker("wait", job, status=1).stderr
    assert "not produced: link (it is a link to /nonexistent/gone, which does not exist)" in said
    assert f"/d is a file, so this job's directory is d.{job}" in said
    assert "/out is a link to /nonexistent/gone, which does not exist" in said
    made = dict.fromkeys((f"d.{job}/x", f"out.{job}/x", f"r.{job}", "rest"), "made")
    assert results(broker.directory) == {"d": "a file", **made}


@pytest.mark.parametrize("size", [1, 200 * KIB])
def test_a_stale_index_is_seen_to_be_stale(broker, size):
    fill(broker.directory, {"data": "d" * size, "index": "i" * size, "future": ""})
    for name, mtime_ns in (("index", 10**18 + 1), ("data", 10**18 + 2), ("future", 4 * 10**18)):
        os.utime(broker.directory / name, ns=(0, mtime_ns))
    script = "stat -c %.9Y index data; sleep 0.02; touch now; ls -t | head -n 2"
    said = broker("run", "--in", ".", *sh(script)).stdout
    assert said.split() == ["1000000000.000000001", "1000000000.000000002", "now", "future"]


def test_an_empty_cell_is_refused_with_its_row_and_column(broker):
    fill(broker.directory, {"samples.csv": "sample,reads\nliver,a.fq\nkidney,\n", "a.fq": ""})
    said = broker.refusal("submit", "--each", "samples.csv", "--in", "{reads}", "--", "true")
    assert "row 2: the column reads is empty" in said


def test_a_second_submit_sends_about_the_file_that_changed(broker):
    for number in range(1000):
        (path := broker.directory / f"src/{number // 100}/{number}").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(20_000))
    fill(broker.directory, {"scratch/big": "", "a.tmp": "", ".brokerignore": "*.tmp\n"})
    script, sent = "ls; cat version; mkdir __pycache__; touch __pycache__/m.pyc", []
    for version in ("one", "two"):
        fill(broker.directory, {"version": version})
        before = broker.metric("broker_staged_bytes_total")
        said = broker("run", "--in", ".", "--exclude", "scratch/", *sh(script)).stdout
        assert said.split() == ["src", "version", version]
        sent.append(broker.metric("broker_staged_bytes_total") - before)
    assert sent[0] > 20_000_000 and sent[1] < 100 * KIB
    assert not list(broker.directory.rglob("*.pyc"))


def test_out_dir_gives_each_job_of_an_array_a_directory(broker):
    job = broker.submit("--array", "1-30", "--out-dir", "runs/{index}", *sh("printf {index} >out.txt"))
    assert broker("wait", job).stderr == ""
    assert os.listdir(broker.directory) == ["runs"]
    for index in range(1, 31):
        logs = {f"broker-{job}.{index}.{suffix}": "" for suffix in ("out", "err")}
        assert contents(broker.directory / f"runs/{index}") == {"out.txt": str(index), **logs}
    assert broker("run", "--in", ".", "--", "ls").stdout == ""
    assert len(broker("run", "--in", "runs", *sh("ls runs/*/out.txt")).stdout.split()) == 30


def test_modes_times_and_holes_come_home(broker):
    script = "printf r >r; chmod 640 r; touch -d @1000000000.5 r; truncate -s 100G holes; printf end >>holes"
    broker("run", *sh(script))
    result, holes = (broker.directory / name for name in ("r", "holes"))
    assert (result.stat().st_mode & 0o777, result.stat().st_mtime) == (0o640, 10**9 + 0.5)
    assert (holes.stat().st_size, holes.stat().st_blocks < 100) == (100 * 2**30 + 3, True)
    with open(holes, "rb") as file:
        file.seek(-4, os.SEEK_END)
        assert file.read() == b"\0end"


@pytest.mark.slow
@pytest.mark.parametrize("count", [24, 200])
def test_packed_jobs_with_large_inputs_of_their_own_share_allocations(broker, count):
    for number in range(count):
        (broker.directory / f"in{number}").write_bytes(os.urandom(4 * MIB))
    jobs = []
    for number in range(count):
        fields = {"inputs": (Input(f"in{number}"),), "needs": Needs(pack=True), "hold": True}
        jobs.append(broker.job("wc", "-c", f"in{number}", **fields))
    broker("release", *jobs)
    assert outputs(broker, jobs) == [f"{4 * MIB} in{number}" for number in range(count)]
    assert len({view.native_id for view in broker.client.jobs(*jobs)}) <= 8
