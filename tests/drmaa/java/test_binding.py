"""Java programs against a real daemon. What each scenario asserts is in programs/Scenarios.java."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from broker.client import Client
from broker.model.errors import BrokerError
from broker.model.states import Control
from tests.adapters.standins import env as standins
from tests.cli.driver import until
from tests.drmaa.java import jvm
from tests.drmaa.java.jvm import DEBIAN_JAR, JUNIT_JAR
from tests.lab import lab
from tests.system.harness import Installation, lab_site, local_site, running


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("daemon") / ("too-long-for-a-socket-address-" * 4)
    with running(directory, {"here": local_site(directory, shared_paths=["/"])}) as broker:
        yield broker


@pytest.fixture
def here(daemon, tmp_path):
    return Installation(daemon.home, tmp_path)


@pytest.fixture
def class_path(jar, programs):
    return [jar, programs, JUNIT_JAR]


@pytest.mark.parametrize(
    "scenario",
    ["sessions", "text", "templates", "controls", "startTime", "threads", "interruptsAndExit", "tooLarge"],
)
def test_scenario(class_path, here, scenario):
    assert jvm.run(class_path, "Scenarios", scenario, broker=here) == []


@pytest.mark.parametrize("scenario", ["text", "templates", "startTime"])
def test_scenario_on_debians_copy_of_the_api(class_path, here, scenario):
    assert jvm.run([DEBIAN_JAR, *class_path], jvm.CHOOSE_OURS, "Scenarios", scenario, broker=here) == []


def answers(broker):
    """Starts no daemon. A connect would not do, since a dying daemon's socket still accepts one."""
    with suppress(BrokerError):
        return Client(broker.paths, autostart=False).status()


def test_a_blocked_wait_restarts_a_killed_daemon_and_gets_its_result(class_path, here):
    with jvm.start(class_path, "Scenarios", "longWait", broker=here) as program:
        try:
            job = program.stdout.readline().strip()
            here.kill()
            until(lambda: answers(here))
            here.client.control(Control.RELEASE, job)
            assert jvm.finish(program) == ["9"]
        finally:
            program.kill()


def test_a_relative_home_and_one_under_tilde_find_the_same_daemon(class_path, here):
    (here.directory / "link").symlink_to(here.home)
    for home in ("link", "~/link"):
        env = here.env | {"BROKER_HOME": home, "HOME": str(here.directory)}
        [contact] = jvm.run(class_path, "Scenarios", "opening", broker=here, env=env)
        assert contact.startswith("session=")


def test_init_says_why_no_daemon_started(class_path, tmp_path):
    (tmp_path / "broker.toml").write_text("[sites.a]\nprot = 22\n")
    said = jvm.run(class_path, "Scenarios", "opening", broker=Installation(tmp_path, tmp_path))
    assert "prot" in "".join(said)


def sweep(jar, programs, broker, directory, account):
    """Runs Sweep with our jar alone, and returns its jobs."""
    assert jvm.run([jar, programs], "Sweep", directory, broker=broker) == [
        "1.1 done 0",
        "1.3 done 0",
        "1.5 failed 7",
    ]
    for index in (1, 3, 5):
        assert (directory / f"out.{index}").read_text() == f"hello {index} {account}\n"
    return [broker.client.job(f"1.{index}") for index in (1, 3, 5)]


@pytest.mark.lab
def test_a_bulk_job_runs_on_real_slurm(jar, programs, tmp_path, shared):
    with running(tmp_path, {"slurm": lab_site("slurm", shared, shared_paths=[str(shared)])}) as broker:
        jobs = sweep(jar, programs, broker, shared, lab.ACCOUNT)
        assert all(job.native_id and job.queue in ("short", "long") for job in jobs)


@pytest.mark.lab
def test_a_bulk_job_runs_through_the_torque_adapter(jar, programs, tmp_path, shared):
    # The lab lends its sshd and its ordinary account, which may not be able to read the checkout.
    shutil.copytree(Path(standins.__file__).parent, shared / "standins")
    install = f"import env; env.standin_env('torque', '{shared}/torque')"
    assert lab.ssh("slurm", f'cd {shared}/standins && /usr/bin/python3 -c "{install}"').status == 0
    keys = {
        "scheduler": "torque",
        "shared_paths": [str(shared)],
        "prelude": f"PATH={shared}/torque/bin:$PATH",
    }
    site = lab_site("slurm", shared, **keys)
    with running(tmp_path, {"torque": site}) as broker:
        jobs = sweep(jar, programs, broker, shared, lab.ACCOUNT)
        assert all(job.native_id and job.queue in ("short", "long") for job in jobs)
        assert any((shared / "torque" / "jobs").iterdir())
