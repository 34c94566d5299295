import pytest

from tests.system.harness import Installation, local_site, open_directory, running


@pytest.fixture
def shared():
    with open_directory() as directory:
        yield directory


@pytest.fixture(scope="module")
def local_daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("local")
    software = {"greeting": "export GREETING=hello", "broken": "module-that-is-not-there load x"}
    with running(directory, {"here": local_site(directory, software=software)}) as broker:
        yield broker


@pytest.fixture
def here(local_daemon, tmp_path):
    """An empty directory, and a daemon with one plain site that the module's tests share."""
    return Installation(local_daemon.home, tmp_path)
