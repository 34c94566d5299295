"""Each way to install, into a clean environment outside the checkout."""

import os
import re
import shutil
import subprocess
import tomllib
import zipfile
from pathlib import Path

import pytest
import tomlkit
from uv import find_uv_bin

from tests.lab import lab

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def interpreter(version):
    name = f"python{version}"
    for path in (shutil.which(name), shutil.which(f"/var/tmp/broker-{name}/bin/{name}")):
        if path and not subprocess.run([path, "-V"], capture_output=True).returncode:  # a shim may be hollow
            return path
    pytest.skip(f"Python {version} is left out: put {name} on PATH, or run tests/release/setup-full.sh")


@pytest.fixture(scope="session")
def packages(tmp_path_factory):
    """The wheel is built from the source package."""
    run(find_uv_bin(), "build", "--out-dir", built := tmp_path_factory.mktemp("dist"), ROOT)
    return {
        "wheel": next(built.glob("*.whl")),
        "sdist": next(built.glob("*.tar.gz")),
        "git": f"git+file://{ROOT}",
    }


def test_the_wheel_has_every_file_of_the_package_and_the_licence(packages):
    names = set(zipfile.ZipFile(packages["wheel"]).namelist())
    directories = ("broker", "hydra_plugins", "snakemake_executor_plugin_broker")
    tracked = run("git", "ls-files", "--cached", "--others", "--exclude-standard", *directories, cwd=ROOT)
    assert {name for name in names if ".dist-info/" not in name} == set(tracked.splitlines())
    assert f"{PROJECT['name']}-{PROJECT['version']}.dist-info/licenses/LICENSE" in names
    assert PROJECT["requires-python"] == f">={OLDEST}"


@pytest.mark.lab
@pytest.mark.parametrize(
    ("kind", "python", "dependencies"),
    [
        ("wheel", OLDEST, "highest"),
        ("sdist", OLDEST, "lowest-direct"),
        ("git", OLDEST, "highest"),
        ("wheel", NEWEST, "highest"),
    ],
)
def test_an_installation_runs_jobs_on_slurm(packages, tmp_path, kind, python, dependencies):
    programs = tmp_path / "venv/bin"
    run(find_uv_bin(), "venv", "--python", interpreter(python), programs.parent)
    # Only what is named here counts as direct.
    wanted = (
        f"--resolution={dependencies}",
        packages[kind],
        *PROJECT["dependencies"] * (dependencies != "highest"),
    )
    run(find_uv_bin(), "pip", "install", "--python", programs / "python", *wanted, cwd=tmp_path)

    (tmp_path / "broker.toml").write_text(tomlkit.dumps({"sites": {"slurm": lab.site_values("slurm")}}))
    (tmp_path / "in.txt").write_text("staged")
    clean = {
        "cwd": tmp_path,
        "env": {"PATH": os.defpath, "HOME": str(tmp_path), "BROKER_HOME": str(tmp_path)},
    }
    broker = programs / "broker"
    try:
        said = run(
            broker, "run", "--in", "in.txt", "--", "sh", "-c", "echo $(cat in.txt) $SLURM_JOB_ID", **clean
        )
        assert re.fullmatch(r"staged \d+", said)
        library = run(broker, "drmaa", "lib", **clean)
        assert run(programs / "python", Path(__file__).with_name("drmaa_job.py"), library, **clean) == "1 7"
        assert f"Python {python}." in run(broker, "doctor", **clean)
        assert "complete" in run(broker, "completion", "bash", **clean)
    finally:
        run(broker, "stop", **clean)
