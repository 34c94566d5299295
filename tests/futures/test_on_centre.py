"""The manual's recipes, from a user's own virtual environment, at a site without Python or a shared disk."""

import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from uv import find_uv_bin

from tests.futures.programs import write
from tests.lab import lab
from tests.manual.pages import ROOT, example
from tests.submitit import samples
from tests.system.harness import Installation, running

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.timeout(600)]
PAGE = "docs/futures.md"


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    top = tmp_path_factory.mktemp("venv")
    (top / "mine/mine").mkdir(parents=True)
    (top / "mine/mine/__init__.py").write_text("WORD = 'editable'")
    (top / "mine/pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"')
    pinned = [f"{name}=={version(name)}" for name in ("submitit", "hydra-core")]
    install = ["pip", "install", "-p", top / "venv", ROOT, "-e", top / "mine", "six==1.16.0", *pinned]
    for words in (["venv", "-p", sys.executable, top / "venv"], install):
        subprocess.run([find_uv_bin(), "-q", *words], check=True)
    return top / "venv"


@pytest.fixture(scope="module")
def at_centre(tmp_path_factory, centre):
    with running(tmp_path_factory.mktemp("centre"), {"centre": centre}) as broker:
        broker.client.sites()
        yield broker


@pytest.fixture
def shell(at_centre, venv, tmp_path):
    def run(command, **files):
        write(broker, {f"{name}.py": text for name, text in files.items()})
        env = broker.env | {"PATH": f"{venv}/bin:{os.environ['PATH']}"}
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run.broker = broker = Installation(at_centre.home, tmp_path)
    return run


@pytest.mark.parametrize(
    ("beginning", "printed"),
    [
        ("from broker.futures", "49\n[0, 1, 4, 9]\n"),
        ("import random", "8\n"),
        ("import submitit", "[11, 22]\n"),
    ],
    ids=["executor", "resume", "submitit"],
)
def test_a_recipe(shell, beginning, printed):
    assert shell("python main.py", main=example(PAGE, beginning).text) == printed


def test_the_recipe_for_hydra(shell):
    write(shell.broker, samples.HYDRA)
    shell(example(PAGE, "python train.py").script)
    assert samples.scores(shell.broker) == ["10.0", "1.0"]


def test_a_job_has_the_callers_software(shell):
    program = """
        import importlib.util, os, sys
        from broker.futures import Executor

        def look():
            import mine, six
            has_broker = bool(importlib.util.find_spec("broker"))
            return sys.version_info[1], six.__version__, mine.WORD, has_broker, os.environ["HOME"]

        print(*Executor().submit(look).result())
    """
    expected = f"{sys.version_info[1]} 1.16.0 editable False /users/{lab.ACCOUNT}\n"
    assert shell("python main.py", main=program) == expected


def test_each_task_of_a_submitit_job_has_its_rank(shell):
    program = """
        import submitit

        executor = submitit.AutoExecutor("logs", cluster="broker")
        executor.update_parameters(nodes=2, tasks_per_node=2, timeout_min=5)
        here = submitit.JobEnvironment
        print(executor.submit(lambda: (here().node, here().local_rank)).results())
    """
    assert shell("python main.py", main=program) == "[(0, 0), (0, 1), (1, 0), (1, 1)]\n"
