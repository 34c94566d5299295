import pytest

from tests.cli.driver import Broker, installation


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with installation(home, home):
        yield home


@pytest.fixture
def cli(shared_home, tmp_path):
    """The command in an empty directory, with a daemon that other tests use too."""
    return Broker(shared_home, tmp_path)


@pytest.fixture
def own(tmp_path):
    """The command with a home of its own, where no daemon runs yet."""
    with installation(tmp_path / "home", tmp_path) as broker:
        yield broker
