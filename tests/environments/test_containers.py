"""`--container` with real Apptainer, which `centre` has as a module."""

import subprocess
from shlex import quote

import pytest

from broker.remote.spool import script
from tests.environments import samples
from tests.lab import lab
from tests.system.harness import Installation, lab_site, local_site, open_directory, running

pytestmark = pytest.mark.lab

APPTAINER = "/opt/broker-lab-apptainer/bin"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, centre):
    directory = tmp_path_factory.mktemp("containers")
    with open_directory() as shared:
        sge = lab_site("sge", shared, software={"apptainer": f"PATH={APPTAINER}:$PATH"})
        with running(directory, {"centre": centre, "sge": sge, "bare": local_site(directory)}) as broker:
            yield broker


@pytest.fixture
def broker(daemon, tmp_path):
    return Installation(daemon.home, tmp_path)


def apptainer(*words, **settings):
    path = {"PATH": f"{APPTAINER}:/usr/bin:/bin", "APPTAINER_DISABLE_CACHE": "1"}
    return subprocess.run(words, env=path, check=True, capture_output=True, text=True, **settings).stdout


def test_an_archive_runs_with_the_job_s_files_and_variables_as_they_were_given(broker):
    samples.docker_archive(broker.directory / "my image.tar", "hello")
    (broker.directory / "in.txt").write_text("input\n")
    text = "a $(echo b) 'c' \"d\", e"
    command = 'cat /greeting in.txt >out.txt; echo "$COLOUR|$BROKER_SITE|$1"'
    options = ("--site", "centre", "--container", "my image.tar", "--in", "in.txt", "--env", f"COLOUR={text}")
    assert broker("run", *options, "--", "sh", "-c", command, "sh", text).stdout == f"{text}|centre|{text}\n"
    assert broker.read("out.txt") == "hello\ninput\n"
    assert broker("run", *options, "--tasks", "2", "--", "cat", "/greeting").stdout == "hello\n" * 2


def test_a_sif_file_runs_on_grid_engine_and_a_site_without_apptainer_says_so(broker):
    samples.docker_archive(broker.directory / "image.tar", "from sif")
    apptainer("apptainer", "build", "image.sif", "docker-archive:image.tar", cwd=broker.directory)
    command = ("--container", "image.sif", "--", "cat", "/greeting")
    assert broker("run", "--site", "sge", *command).stdout == "from sif\n"
    job = broker.finish(broker.submit("--site", "bare", *command))
    assert job.state == "failed" and "no apptainer or singularity" in job.reason


def test_a_container_reads_a_data_set_and_cannot_change_it(broker):
    samples.docker_archive(broker.directory / "image.tar", "hello")
    (broker.directory / "reference").mkdir()
    (broker.directory / "reference/genome").write_text("acgt\n")
    broker("data", "add", "ref", "reference", "--site", "centre")
    options = ("--site", "centre", "--container", "image.tar", "--in", "data://ref")
    done = broker("run", *options, "--", "sh", "-c", "cat ref/genome; echo x >ref/new", status=1)
    assert done.stdout == "acgt\n"
    assert "Read-only file system" in done.stderr


def test_a_registry_s_image_is_fixed_at_the_submit(broker, tmp_path):
    with samples.registry(tmp_path) as address:
        url = f"docker://{address}/lab/sample:latest"

        def push(greeting):
            image = f"docker-archive:{samples.docker_archive(tmp_path / 'image.tar', greeting)}"
            subprocess.run(["skopeo", "copy", "-q", "--dest-tls-verify=false", image, url], check=True)

        push("first")
        job = broker.submit("--site", "centre", "--hold", "--container", url, "--", "cat", "/greeting")
        push("second")
        broker("release", job)
        assert (done := broker.finish(job)).state == "done", done.reason
        assert broker.read(f"broker-{job}.out") == "first\n"
        assert "skopeo says" in broker.refusal("submit", "--container", f"{url}-not", "--", "true")


def test_an_image_that_changed_after_the_submit_is_not_run(broker):
    samples.docker_archive(broker.directory / "image.tar", "before")
    job = broker.submit("--site", "centre", "--hold", "--container", "image.tar", "--", "cat", "/greeting")
    samples.docker_archive(broker.directory / "image.tar", "after")
    broker("release", job)
    assert "has changed or gone since the submit" in broker.finish(job).reason


@pytest.mark.parametrize("name", ["plain set", 'odd, "set": 1'])
def test_a_data_set_is_bound_read_only(shared, name):
    samples.docker_archive(shared / "image.tar", "")
    apptainer("apptainer", "build", "image.sif", "docker-archive:image.tar", cwd=shared)
    inside = "cat set/rows; touch set/new || echo refused; touch result && echo written"
    reply = lab.ssh(
        "sge",
        f"""{script("activate.sh")}
        data={quote(str(shared / name))} broker_attempt={shared}/upload/1 PATH={APPTAINER}:$PATH
        mkdir -p "$data" $broker_attempt/work && cd $broker_attempt/work && echo 1 2 3 >"$data/rows"
        ln -s "$data" set
        broker_find_runtime '' && broker_allow_for_missing_fuse && broker_plan_binds set
        eval "set -- $broker_binds"
        apptainer -q exec --contain "$@" --pwd "$PWD" {shared}/image.sif sh -c '{inside}'""",
    )
    assert reply.stdout == "1 2 3\nrefused\nwritten\n", reply.stderr


@pytest.mark.slow
def test_a_gpu_job_asks_the_runtime_for_the_gpus(tmp_path, shared):
    samples.docker_archive(tmp_path / "image.tar", "gpu")
    (spy := shared / "singularity").write_text(
        f'#!/bin/sh\necho "$@" >>{shared}/calls\n'
        f'PATH={APPTAINER}:$PATH APPTAINER_UNSQUASH=1 exec apptainer "$@"\n'
    )
    spy.chmod(0o755)
    site = lab_site("slurm", shared, software={"singularity": f"PATH={shared}:$PATH"})
    with running(tmp_path, {"slurm": site}) as broker:
        command = ("--container", str(tmp_path / "image.tar"), "--", "cat", "/greeting")
        assert broker("run", "--gpus", "1", *command).stdout == "gpu\n"
    assert " --nv " in (shared / "calls").read_text()


@pytest.mark.slow
def test_a_batch_script_runs_in_an_oci_archive(broker):
    samples.docker_archive(broker.directory / "docker.tar", "oci")
    copy = ["skopeo", "copy", "-q", "docker-archive:docker.tar", "oci-archive:oci.tar"]
    subprocess.run(copy, cwd=broker.directory, check=True)
    (broker.directory / "job.sbatch").write_text("#!/bin/sh\n#SBATCH -t 5\ncat /greeting >seen\n")
    broker("run", "--site", "centre", "--container", "oci.tar", "job.sbatch")
    assert broker.read("seen") == "oci\n"
