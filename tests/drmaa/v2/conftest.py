import pytest

from broker import drmaa
from tests.system.harness import Installation, local_site, running


@pytest.fixture(scope="session")
def local_daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("drmaa2")
    categories = {"brief": "--time 5m --env KIND=brief"}
    with running(directory, {"here": local_site(directory, cpus=16)}, categories=categories) as broker:
        yield broker


@pytest.fixture
def enter(monkeypatch):
    """Makes this process a program of the given installation."""

    def enter(broker):
        monkeypatch.setenv("BROKER_HOME", str(broker.home))
        monkeypatch.chdir(broker.directory)
        return broker

    return enter


@pytest.fixture
def here(local_daemon, tmp_path, enter):
    return enter(Installation(local_daemon.home, tmp_path))


@pytest.fixture
def session(here):
    with drmaa.create_job_session() as session:
        yield session
