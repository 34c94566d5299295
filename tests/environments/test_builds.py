"""Builds that are shared, fail, are cut off, are damaged and are removed. The sites are reached by SSH."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from broker.model.environments import Environment
from broker.model.spec import JobSpec
from tests.cli.driver import gated, until
from tests.environments import samples
from tests.environments.relay import relay_to_lab
from tests.lab import lab
from tests.system.harness import local_site, running

pytestmark = pytest.mark.lab

CONDA = ("--conda", "environment.yml")


def host(shared, name="spool", **keys):
    login = {"host": "sge", "ssh_config": str(lab.SSH_CONFIG), "spool": str(shared / name)}
    return local_site(shared, refresh="1s", **login | keys)


@pytest.fixture
def broker(tmp_path, shared):
    with running(tmp_path, {"far": host(shared)}) as installation:
        yield installation


def describe(broker, shared, post_link="", **files):
    """Write an environment with the program `greet`. Each build adds a line to the file `builds`."""
    package = {
        "bin/greet": f'#!/bin/sh\ncat "{samples.PLACEHOLDER}/share/greeting"\n',
        "share/greeting": "hello\n",
        "bin/.greet-post-link.sh": f'echo "$PKG_NAME $$" >>{shared}/builds\n{post_link}\n',
    }
    samples.conda_package(shared / "channel", "greet", "1.0", package | files)
    text = f"channels: [{(shared / 'channel').as_uri()}]\ndependencies: [greet]\n"
    (broker.directory / "environment.yml").write_text(text)


def await_gate(shared):
    return f"until [ -e {shared}/gate ] || [ ! -d {shared} ]; do sleep 0.05; done"


def builds(shared):
    return (shared / "builds").read_text().splitlines() if (shared / "builds").exists() else []


def stored(shared):
    """The names in the environments' directories, with BUILD for a build's."""
    names = (each.name for each in shared.glob("*/environments-*/*/*"))
    return sorted(name if name in ("used", "current", "building") else "BUILD" + name[8:] for name in names)


def greets(broker, job):
    done = broker.client.wait(job)
    assert all(each.state == "done" for each in done), [each.reason for each in done]
    return {broker.read(f"broker-{each.id}.out") for each in done} == {"hello\n"}


def test_many_jobs_and_two_daemons_share_one_build(broker, shared, tmp_path):
    describe(broker, shared, await_gate(shared))
    with running(tmp_path / "second", {"other": host(shared)}) as second:
        second.directory = broker.directory = tmp_path / "work"
        second("submit", "--hold", "--", "true")  # The two daemons' jobs must differ in their ids.
        jobs = [
            (broker, broker.submit(*CONDA, "--array", "1-20", "--", "greet")),
            (second, second.submit(*CONDA, "--", "greet")),
            (broker, broker.submit(*CONDA, "--array", "1-5", "--pack", "--", "greet")),
        ]
        until(lambda: builds(shared) and len(list(shared.glob("spool/*/environments/*"))) == 2)
        assert not list(shared.glob("spool/*/b?????????????")), "an allocation came before the build"
        (shared / "gate").touch()
        assert all(greets(*each) for each in jobs)
    assert len(builds(shared)) == 1
    assert stored(shared) == ["BUILD", "current", "used"]


def test_a_failed_build_sends_the_job_elsewhere_or_shows_its_log(tmp_path, shared):
    sites = {name: host(shared, name) for name in ("bad", "good")}
    with running(tmp_path, sites) as broker:
        describe(broker, shared, f"case $PREFIX in {shared}/bad/*) echo no licence here; exit 1; esac")
        assert greets(broker, job := broker.submit(*CONDA, "--rank", 'site == "bad"', "--", "greet"))
        assert (broker.client.job(job).site, len(builds(shared))) == ("good", 2)
        assert "no licence here" in broker("show", job).stdout
        failed = broker.finish(broker.submit(*CONDA, "--site", "bad", "--", "greet"))
        assert failed.state == "failed" and "no licence here" in failed.reason
        until(lambda: not list(shared.glob("bad/environments-*/*")))


@pytest.mark.slow
def test_a_build_may_outlast_the_site_s_timeout(tmp_path, shared):
    with running(tmp_path, {"far": host(shared, timeout="5s")}) as broker:
        describe(broker, shared, "sleep 7")
        assert greets(broker, broker.submit(*CONDA, "--", "greet"))
        assert len(broker.client.job("1").attempts) == 1


def test_a_channel_s_password_stays_at_the_gateway_and_jobs_cannot_write(tmp_path, shared):
    site = host(shared, "a spool's name")
    with running(tmp_path, {"far": site}) as broker, samples.web_server(shared, "ada:s3cretword") as address:
        describe(broker, shared)
        text = f"channels: ['http://ada:s3cretword@{address}/channel']\ndependencies: [greet]\n"
        (broker.directory / "environment.yml").write_text(text)
        assert greets(broker, job := broker.submit(*CONDA, "--", "greet"))
        broker(
            "run",
            *CONDA,
            "--",
            "sh",
            "-c",
            'test ! -w "$CONDA_PREFIX" && test ! -w "$CONDA_PREFIX/bin/greet"',
        )
        assert "s3cretword" not in broker("show", "--json", job).stdout + broker.log
    assert subprocess.run(["grep", "-r", "s3cretword", site["spool"]]).returncode == 1


def test_a_purged_environment_is_built_again_though_the_purge_hid_its_tracks(broker, shared):
    describe(broker, shared)
    assert greets(broker, broker.submit(*CONDA, "--", "greet"))
    [file] = shared.glob("spool/environments-*/*/current/prefix/share/greeting")
    before = file.parent.stat()
    file.unlink()
    os.utime(file.parent, ns=(before.st_atime_ns, before.st_mtime_ns))  # tmpwatch does this.
    assert greets(broker, broker.submit(*CONDA, "--", "greet"))
    assert greets(broker, broker.submit(*CONDA, "--", "greet"))
    assert len(builds(shared)) == 2
    until(lambda: stored(shared) == ["BUILD", "current", "used"])


def test_clean_spares_what_any_daemon_s_job_uses_and_a_retry_needs_only_its_lock(broker, shared, tmp_path):
    describe(broker, shared)
    job = broker.submit(*CONDA, "--", *gated(shared / "gate", after=f"greet; test -e {shared}/mended"))
    broker.reach(job, "running")

    def cleaned(daemon):
        holdings = daemon.json("clean")["holdings"]
        return [each["removable"] for each in holdings if each["site"] and each["kind"] == "environments"]

    with running(tmp_path / "second", {"other": host(shared)}) as second:
        assert cleaned(second) == cleaned(broker) == [False]
    assert "in use" in broker("clean", "--dry-run").stdout
    (shared / "gate").touch()
    assert broker.finish(job).state == "failed"
    assert broker.read(f"broker-{job}.out") == "hello\n"
    until(lambda: cleaned(broker) == [True])
    until(lambda: not list(shared.glob("spool/environments-*/*")))

    samples.conda_package(shared / "channel", "greet", "2.0", {"bin/greet": "#!/bin/sh\necho newer\n"})
    (broker.directory / "environment.yml").unlink()
    (shared / "mended").touch()
    broker.kill()
    broker("retry", job)
    assert broker.finish(job).state == "done" and len(builds(shared)) == 2


def test_a_build_that_could_not_write_its_log_points_to_the_disk(broker, shared):
    describe(broker, shared, "rm ../log && touch ../log; exit 1")
    job = broker.finish(broker.submit(*CONDA, "--", "greet"))
    assert job.state == "failed"
    assert "its log is empty, so the disk is probably full; run `broker clean`" in job.reason


def processes_in(directory):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            found += [int(link.parent.name)] * os.readlink(link).startswith(str(directory))
        except OSError:
            continue
    return found


@pytest.mark.parametrize(
    ("step", "victim"),
    [
        ("upload", "daemon"),
        ("post-link", "builder"),
        pytest.param("upload", "connection", marks=pytest.mark.slow),
        pytest.param("upload", "builder", marks=pytest.mark.slow),
        pytest.param("post-link", "daemon", marks=pytest.mark.slow),
        pytest.param("post-link", "connection", marks=pytest.mark.slow),
    ],
)
def test_a_build_that_is_cut_off_is_never_used_and_leaves_nothing(tmp_path, shared, step, victim):
    with relay_to_lab(tmp_path) as relay, running(tmp_path, {"far": host(shared, **relay.site)}) as broker:
        describe(broker, shared, await_gate(shared), **{"share/ballast": os.urandom(3 * 2**20)})
        relay.allowance = 2 * 2**20 if step == "upload" else None
        job = broker.submit(*CONDA, "--", "greet")
        until(lambda: list(shared.glob("spool/environments-*/*/building/prefix/share/ballast")))
        until(lambda: step == "upload" or builds(shared))
        assert "current" not in stored(shared)
        if victim == "daemon":
            broker.kill()
        if victim == "builder":
            [store] = shared.glob("spool/environments-*")
            subprocess.run(["kill", f"-{signal.SIGKILL}", *map(str, processes_in(store))], check=False)
        else:
            relay.cut()
        relay.allowance = None
        if (step, victim) == ("upload", "daemon"):
            until(lambda: stored(shared) == ["used"])
        (shared / "gate").touch()
        broker("ps")
        assert greets(broker, job)
        assert len(builds(shared)) == (2 if (step, victim) == ("post-link", "builder") else 1)
        until(lambda: stored(shared) == ["BUILD", "current", "used"])
        assert not list(broker.home.glob("state/environments/scratch-*"))


@pytest.mark.slow
def test_a_killed_daemon_takes_its_tools_along_and_the_next_removes_their_files(broker, shared):
    describe(broker, shared)
    (tool := shared / "bin/micromamba").parent.mkdir()
    tool.write_text(
        f'#!/bin/sh\ncase "$*" in *--file=*) echo $$ >{shared}/tool; {await_gate(shared)} ;; esac\n'
        f'PATH=${{PATH#*:}} exec micromamba "$@"\n'
    )
    tool.chmod(0o755)
    broker.env["PATH"] = f"{tool.parent}:{broker.env['PATH']}"
    job = broker.submit(*CONDA, "--", "greet")
    until((shared / "tool").exists)
    [scratch] = broker.home.glob("state/environments/scratch-*")
    assert processes_in(scratch)
    broker.kill()
    until(lambda: not processes_in(scratch))
    (shared / "gate").touch()
    broker("ps")
    assert greets(broker, job) and not scratch.exists()


def test_a_cancelled_job_s_build_is_removed_and_a_client_cannot_forge_a_lock(broker, shared):
    describe(broker, shared, f"{await_gate(shared)}; exit 1")
    forged = Environment("conda", "environment.yml", key="../x", lock="x", import_paths=("/x",), size=-1)
    broker("ps")
    job = broker.client.submit(JobSpec(("greet",), str(broker.directory), environment=forged))
    kept = broker.client.job(job).spec.environment
    assert (kept.key.isalnum(), kept.import_paths, kept.versions) == (True, (), ("greet==1.0",))
    until(lambda: builds(shared))
    broker("cancel", job)
    assert broker.finish(job).state == "cancelled"
    (shared / "gate").touch()
    until(lambda: not list(shared.glob("spool/environments-*/*")))


@pytest.mark.slow
def test_a_full_disk_is_named_and_left_empty(tmp_path, shared):
    (disk := tmp_path / "spool").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=True)
    try:
        with running(tmp_path, {"here": local_site(tmp_path, refresh="1s")}) as broker:
            describe(broker, shared, **{"share/ballast": os.urandom(3 * 2**20)})
            assert "the disk is full" in broker.finish(broker.submit(*CONDA, "--", "greet")).reason
            until(lambda: not list(disk.glob("environments-*/*")))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_job_waits_while_its_channel_is_down(broker, shared):
    describe(broker, shared)
    with samples.web_server(shared, "ada:word") as address:
        text = f"channels: ['http://ada:word@{address}/channel']\ndependencies: [greet]\n"
        (broker.directory / "environment.yml").write_text(text)
        job = broker.submit("--hold", *CONDA, "--", "greet")
    broker("release", job)
    broker.reach(job, "waiting", "cannot be fetched")
    with samples.web_server(shared, "ada:word", int(address.partition(":")[2])):
        assert greets(broker, job)
