"""Living with snapshots, through the real command: holds, retries, late inputs and cleaning up."""

import os

import pytest

from broker.model.units import MIB
from tests.cli.driver import until
from tests.staging.archives import fill, results
from tests.system.harness import Installation, leftovers, local_site, running

SCRIPT = "ls; cat data; printf partial >>progress; printf broken >data; test -e mended"


def sh(script):
    return "--", "sh", "-c", script


def packs(broker):
    return list((broker.home / "state/snapshots").rglob("*.pack"))


def test_a_changed_input_that_was_not_copied_holds_the_job_and_tells_whoever_waits(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path)}, files={"snapshots": 0}) as broker:
        fill(broker.directory, {"data": "first"})
        submitted = broker("submit", "--hold", "--array", "1-3", "--in", "data", "--", "cat", "data")
        assert "no copy was taken of" in submitted.stderr and "`snapshots`" in submitted.stderr
        fill(broker.directory, {"data": "second"})
        with broker.start("wait", "1") as waiting:
            broker("release", "1")
            assert f"is held: the input {broker.directory}/data has changed" in waiting.stderr.readline()
            until(lambda: broker.client.job("1").counts == {"held": 3})
            broker("release", "1")
            assert waiting.wait() == 0
        assert [broker.read(f"broker-1.{index}.out") for index in (1, 2, 3)] == ["second"] * 3


@pytest.mark.parametrize(
    ("flags", "outputs", "seen", "listed"),
    [
        ((), (), "data mended edited", ["data has changed", "mended is new"]),
        (("--same",), (), "data first", []),
        (("--resume",), (), "data mended progress broken", ["data has changed", "mended is new"]),
        (("--same", "--resume"), ("--out", "progress"), "data progress broken", []),
    ],
)
def test_what_a_retry_is_given(here, flags, outputs, seen, listed):
    fill(here.directory, {"data": "first"})
    here("wait", job := here.submit("--in", ".", *outputs, *sh(SCRIPT)), status=1)
    fill(here.directory, {"data": "edited", "mended": ""})
    said = here("retry", *flags, job).stdout
    assert [line.partition(": ")[2] for line in said.splitlines()[1:] if "taken" not in line] == listed
    here.finish(job)
    assert here("logs", job).stdout.split() == seen.split()


def test_a_resumed_jobs_files_are_its_results_even_if_it_leaves_them_be(here):
    fill(here.directory, {"model": "old" * 100_000})
    script = "test -e half || { touch half; yes | head -c 200000 >model; exit 1; }"
    here("wait", job := here.submit("--in", "model", *sh(script)), status=1)
    here("retry", "--resume", job)
    here("wait", job)
    assert (here.read("model"), here.read(f"model.before-{job}")) == ("y\n" * 100_000, "old" * 100_000)


def test_an_automatic_retry_keeps_the_snapshot(here, tmp_path_factory):
    fill(here.directory, {"data": "first"})
    once = tmp_path_factory.mktemp("once") / "once"
    script = f"test -e {once} || {{ touch {once}; printf edited >{here.directory}/data; exit 1; }}; cat data"
    assert here("run", "--retries", "1", "--in", "data", *sh(script)).stdout == "first"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1", "utf-16"])
def test_a_retry_reads_a_mended_batch_script_but_not_new_directives(here, encoding):
    def save(minutes, command):
        script = f"#!/bin/sh\r\n#SBATCH --time={minutes}\r\n# résumé\r\n{command}\r\n"
        (here.directory / "job.sh").write_bytes(script.encode(encoding))

    save(1, "exit 1")
    here("wait", job := here.submit("--portable", "job.sh"), status=1)
    save(2, "echo mended")
    assert "the directives in" in here.refusal("retry", job)
    save(1, "echo mended")
    assert "job.sh has changed" in here("retry", job).stdout
    here("wait", job)
    assert here("logs", job).stdout == "mended\n"
    assert [each.name for each in here.directory.glob("job*")] == ["job.sh"]


def test_a_retry_whose_input_is_gone_is_refused_and_same_still_works(here):
    fill(here.directory, {"data": "first"})
    here("wait", job := here.submit("--in", "data", *sh("cat data; exit 1")), status=1)
    (here.directory / "data").unlink()
    assert "data does not exist" in here.refusal("retry", job)
    here("retry", "--same", job)
    here("wait", job, status=1)
    assert (here("logs", job).stdout, len(here.client.job(job).attempts)) == ("first", 2)


def test_late_inputs_are_read_when_the_job_is_sent(here):
    fill(here.directory, {"fixed": "1", "late": "1"})
    words = ("--in", ".", "--in-late", "late", "--in", "missing", "--begin", "+1s")
    job = here.submit("--hold", *words, "--", "cat", "fixed", "late", "missing")
    fill(here.directory, dict.fromkeys(("fixed", "late", "missing"), "2"))
    here("release", job)
    here("wait", job)
    assert here.read(f"broker-{job}.out") == "122"


def test_after_an_ancestor_that_ran_in_place_only_the_program_is_fixed(here):
    fill(here.directory, {"data": "old", "run.sh": "#!/bin/sh\ncat data"})
    first = here.submit("--hold", "--in-place", *sh("printf new >data; : >run.sh"))
    last = here.submit("--after", here.submit("--after", first, "--", "true"), "--in", "data", "./run.sh")
    here("release", first)
    here("wait", last)
    assert here.read(f"broker-{last}.out") == "new"


def test_each_job_of_an_array_gets_what_its_own_counterpart_wrote(here):
    first = here.submit("--hold", "--array", "1-3", *sh("printf {index} >part"))
    second = here.submit("--array", "1-3", "--after-each", first, "--in", "part", "--", "cat", "part")
    here("release", first)
    here("wait", second)
    assert [here.read(f"broker-{second}.{index}.out") for index in (1, 2, 3)] == ["1", "2", "3"]


def test_a_file_that_went_out_through_a_link_comes_back_through_it(here, tmp_path_factory):
    fill(store := tmp_path_factory.mktemp("store"), {"file": "old", "directory/file": "old"})
    for name in ("file", "directory"):
        (here.directory / name).symlink_to(store / name)
    here("wait", job := here.submit("--in", ".", *sh("printf new | tee file >directory/file")))
    assert all((here.directory / name).is_symlink() for name in ("file", "directory"))
    assert results(store) == {
        f"{name}{suffix}": text
        for name in ("file", "directory/file")
        for suffix, text in (("", "new"), (f".before-{job}", "old"))
    }


@pytest.mark.slow
def test_snapshots_go_with_their_jobs_and_clean_frees_the_rest(tmp_path):
    with running(tmp_path, {"here": (site := local_site(tmp_path))}) as broker:
        fill(broker.directory, {name: name[0] * MIB for name in ("done", "failed", "waiting")})
        assert "fits no site" in broker.refusal("submit", "--cpus", "999", "--in", "done", "--", "true")
        until(lambda: not packs(broker))
        broker("run", "--in", "done", "--", "true")
        broker("run", "--in", "failed", "--out", "absent", "--", "true", status=1)
        held = broker.submit("--hold", "--in", "waiting", "--", "cat", "waiting")
        until(lambda: len(packs(broker)) == 2 and not leftovers(site))

        def holdings(*flags):
            return {each["kind"]: each["count"] for each in broker.json("clean", *flags)["holdings"]}

        found = {"snapshots": 1, "failed-snapshots": 1, "kept-directories": 1, "cache": 2}
        declined = broker.on_terminal("clean", on_output=lambda screen: "n\n" * screen.endswith("[y/N] "))
        assert "can be freed" in declined and holdings("--dry-run") == found
        assert holdings() == found
        assert holdings() == dict.fromkeys(found, 0) | {"snapshots": 1}
        assert len(packs(broker)) == 1 and not list(tmp_path.glob("spool/*/[kc][ea]*/*"))
        assert "has been freed" in broker.refusal("retry", "--same", "2")
        (broker.directory / "waiting").unlink()
        broker.kill()
        broker("release", held)
        broker("wait", held)
        assert broker.read(f"broker-{held}.out") == "w" * MIB


def test_what_a_failed_job_leaves_expires(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        fill(broker.directory, {"data": "x" * MIB})
        broker("run", "--in", "data", "--out", "absent", "--", "true", status=1)
        until(lambda: list(tmp_path.glob("spool/*/kept/*")))
        broker.configure({"here": local_site(tmp_path)}, files={"keep_failed": "1s"})
        broker("reload")
        until(lambda: not packs(broker) and not list(tmp_path.glob("spool/*/kept/*")))
        assert "keep_failed" in broker.refusal("fetch", "--all", "1")


def test_a_submit_that_takes_long_shows_progress_on_a_terminal(local_daemon, tmp_path):
    """The scan waits at a `.brokerignore` that is a pipe, until the progress has been seen."""
    broker = Installation(local_daemon.home, tmp_path)
    (tmp_path / "d").mkdir()
    os.mkfifo(pipe := tmp_path / "d/.brokerignore")

    def let_it_go_on(screen):
        if "1 files" in screen and pipe.exists():
            with open(pipe, "w"):
                pipe.unlink()

    screen = broker.on_terminal("submit", "--in", "d", "--", "true", on_output=let_it_go_on)
    assert "inputs" in screen and screen.rstrip().endswith(broker.client.job("last").id)
