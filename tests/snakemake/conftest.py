import pytest

from tests.snakemake import driver
from tests.system.harness import local_site, running

collect_ignore = ["tutorial"]


@pytest.fixture(scope="session")
def installed():
    driver.set_up()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in driver.download_caches().items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def daemon(installed, tmp_path_factory):
    """The tests share one daemon, so that Snakemake is installed at its site only once."""
    directory = tmp_path_factory.mktemp("snakemake")
    with running(directory, {"here": local_site(directory)}) as broker:
        broker.client.status()
        yield broker


@pytest.fixture
def broker(daemon, tmp_path):
    daemon.directory = tmp_path
    return daemon
