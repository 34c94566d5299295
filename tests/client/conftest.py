import pytest

from tests.cli.driver import installation


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A home whose daemon the clients start, kill and start again. It is too deep for a socket's path."""
    home = tmp_path_factory.mktemp("client") / ("deep" * 30)
    with installation(home, home) as broker:
        broker.config.write_text(f'{broker.config.read_text()}spool = "{home.parent}/spool"\n')
        yield broker


@pytest.fixture(autouse=True)
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
