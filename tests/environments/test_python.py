"""`--python` and `--conda` with real packages, on real clusters."""

import hashlib
import subprocess

import pytest
from uv import find_uv_bin

from broker.model.environments import Environment
from tests.environments import samples
from tests.lab import lab
from tests.system.harness import Installation, lab_site, local_site, open_directory, running

pytestmark = pytest.mark.lab

FIT = """import sys, numpy, scipy.optimize
slope = scipy.optimize.curve_fit(lambda x, a: a * x, numpy.arange(4), [0, 2, 4, 6])[0][0]
print(round(slope), sys.version.split()[0], numpy.__version__, scipy.__version__)
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, centre):
    with (
        open_directory() as shared,
        running(
            tmp_path_factory.mktemp("python"), {"centre": centre, "sge": lab_site("sge", shared)}
        ) as broker,
    ):
        yield broker


@pytest.fixture
def broker(daemon, tmp_path):
    return Installation(daemon.home, tmp_path)


def write(broker, files):
    for name, text in files.items():
        (path := broker.directory / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def run(broker, *words, site="centre"):
    return broker("run", "--site", site, *words).stdout


def latest(broker):
    return broker.client.job(str(max(int(job["id"].partition(".")[0]) for job in broker.json("ps", "--all"))))


@pytest.mark.parametrize("sites", [["centre"], pytest.param(["centre", "sge"], marks=pytest.mark.slow)])
def test_numpy_and_scipy_run_in_the_versions_that_show_tells(broker, sites):
    write(broker, {"requirements.txt": "numpy\nscipy\n", "fit.py": FIT})
    [printed] = {run(broker, "--python", "requirements.txt", "fit.py", site=site) for site in sites}
    slope, python, numpy, scipy = printed.split()
    assert slope == "2"
    assert f"python=={python} numpy=={numpy} scipy=={scipy}" in broker("show", latest(broker).id).stdout


def test_a_compiled_conda_tool_has_one_version_on_slurm_and_grid_engine(broker):
    write(broker, {"environment.yml": "name: x\ndependencies: [jq]\nvariables: {WORDS: a $b}\n"})
    command = ("--conda", "environment.yml", "--", "sh", "-c", "jq --version; jq -rn env.WORDS")
    [printed] = {run(broker, *command, site=site) for site in ("centre", "sge")}
    version, words = printed.splitlines()
    assert version.replace("-", "==") in latest(broker).spec.environment.versions
    assert words == "a $b"


PROJECT = {
    "pyproject.toml": """[project]
name = "my-model"
version = "1.5"
requires-python = ">=3.11"
dependencies = ["six"]
scripts = {model = "my_model:main"}
""",
    "src/my_model/__init__.py": "import six\ndef main():\n    print('first')\n",
}


def test_a_project_travels_as_files_and_every_kind_of_job_gets_its_python(broker, centre):
    write(broker, PROJECT)
    assert run(broker, "--python", "pyproject.toml", "--", "model") == "first\n"
    builds = lab.ssh("centre", f"ls -d {centre['spool']}/environments-*/*/*/prefix").stdout
    show = (
        "import importlib.metadata as m, my_model\nprint(m.version('my-model'), end=' ')\nmy_model.main()\n"
    )
    write(
        broker,
        {
            "src/my_model/__init__.py": "import six\ndef main():\n    print('second')\n",
            "show.py": show,
            "batch.py": f"#!/usr/bin/python3\n#SBATCH -t 5\n{show}",
            "other.py": "\ufeff#!/usr/bin/python3 -u\r\n" + show.replace("\n", "\r\n"),
            "job.sbatch": "#!/bin/bash\n#SBATCH -t 5\nmodule load tool\ntool >/dev/null && python show.py\n",
        },
    )
    ways = [
        (("other.py",), 1),
        (("batch.py",), 1),
        (("--in", "show.py", "job.sbatch"), 1),
        (("--tasks", "2", "show.py"), 2),
        (("--array", "1-3", "--pack", "show.py"), 1),
    ]
    jobs = [(broker.submit("--site", "centre", "--python", "pyproject.toml", *words), n) for words, n in ways]
    for job, tasks in jobs:
        for each in broker.client.wait(job):
            assert broker.read(f"broker-{each.id}.out") == "1.5 second\n" * tasks, each
    assert lab.ssh("centre", f"ls -d {centre['spool']}/environments-*/*/*/prefix").stdout == builds


@pytest.mark.slow
def test_a_private_index_s_password_stays_at_the_gateway_and_jobs_cannot_write(broker, centre, tmp_path):
    samples.wheel(tmp_path / "index/private", "private", "1.0")
    direct = samples.wheel(tmp_path / "index/files", "direct", "2.0")
    with samples.web_server(tmp_path / "index", "ada:s3cretword") as address:
        url = f"http://ada:s3cretword@{address}"
        lines = f"--index-url {url}/\nprivate\ndirect @ {url}/files/{direct.name}\n"
        write(broker, {"requirements.txt": lines, "missing.txt": f"--index-url {url}/\nabsent\n"})
        script = 'private; direct; touch "$CONDA_PREFIX/x" || echo >>"$CONDA_PREFIX/bin/private" || echo safe'
        assert run(broker, "--python", "requirements.txt", "--", "sh", "-c", script).splitlines() == [
            *("private 1.0", "direct 2.0", "safe")
        ]
        refusal = broker.refusal("submit", "--python", "missing.txt", "--", "true")
    assert "uv says" in refusal and "absent" in refusal
    assert "s3cretword" not in refusal + broker("show", "--json", latest(broker).id).stdout + broker.log
    key = latest(broker).spec.environment.key
    found = lab.ssh("centre", f"grep -rl s3cretword {centre['spool']}/environments-*/*-{key}-*")
    assert (found.status, found.stdout) == (1, "")


@pytest.mark.slow
def test_a_script_s_own_metadata_chooses_python_and_packages(broker):
    header = '\ufeff# /// script\r\n# requires-python = "<3.13"\r\n# dependencies = ["six"]\r\n# ///\r\n'
    write(broker, {"tool.py": header + "import sys, six\r\nprint(sys.version_info[:2])\r\n"})
    assert run(broker, "--python", "tool.py", "tool.py") == "(3, 12)\n"


@pytest.mark.slow
def test_a_uv_lock_is_followed_and_a_stale_one_is_refused(broker):
    write(broker, PROJECT)
    subprocess.run([find_uv_bin(), "lock", "-q", "-P", "six==1.16.0"], cwd=broker.directory, check=True)
    code = "import six, my_model; print(six.__version__)"
    assert run(broker, "--python", "uv.lock", "--", "python", "-c", code) == "1.16.0\n"
    write(broker, {"pyproject.toml": PROJECT["pyproject.toml"].replace('"six"', '"six", "idna"')})
    assert "lockfile" in broker.refusal("submit", "--python", "uv.lock", "--", "true")


@pytest.mark.slow
def test_the_pip_section_adds_to_conda_s_packages(broker):
    pip = "  - pip:\n    - python-dateutil\n    - -e ./model\n    - -r more.txt\n"
    write(
        broker, {"environment.yml": f"dependencies:\n  - python=3.13\n  - six\n{pip}", "more.txt": "idna\n"}
    )
    write(broker, {f"model/{name}": text for name, text in PROJECT.items()})
    code = "import dateutil, idna, my_model, importlib.metadata as m\n"
    code += "print(m.distribution('six').read_text('INSTALLER'))"
    assert run(broker, "--conda", "environment.yml", "--", "python", "-c", code).strip() == "conda"


@pytest.mark.slow
def test_local_wheels_source_packages_and_a_program_s_choice_of_python(broker):
    local = samples.wheel(broker.directory / "wheels", "local", "3.0")
    write(broker, {"requirements": f"./wheels/{local.name}\ndocopt\n"})
    code = "import sys, docopt, local; print(sys.version_info[1]); local.main()"
    job = broker.job("python", "-c", code, environment=Environment("python", "requirements", python="3.12"))
    assert broker.finish(job).state == "done"
    assert broker.read(f"broker-{job}.out") == "12\nlocal 3.0\n"


@pytest.mark.slow
def test_a_wrong_hash_stops_the_build(broker):
    write(broker, {"requirements.txt": f"six==1.17.0 \\\n  --hash=sha256:{hashlib.sha256().hexdigest()}\n"})
    assert "ash mismatch" in broker("run", "--python", "requirements.txt", "--", "true", status=1).stderr


@pytest.mark.slow
def test_a_project_is_found_in_place_and_in_a_directory_at_the_site(tmp_path, shared):
    with running(tmp_path, {"here": local_site(tmp_path, shared_paths=[str(tmp_path)])}) as broker:
        write(broker, PROJECT | {"fit.py": "import my_model\nmy_model.main()\n"})
        for place in (
            ["--in-place"],
            ["--site-dir", str(shared)],
            ["--env", "PATH=/bin", "--env", "PYTHONPATH=/x"],
        ):
            assert run(broker, *place, "--python", "pyproject.toml", "fit.py", site="here") == "first\n"
