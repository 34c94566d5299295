from contextlib import closing

import pytest

from broker.store.store import open_database
from tests.store.server import running_server


@pytest.fixture(scope="session")
def server():
    with running_server() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.lab)])
def location(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("server").new_database()
    (tmp_path / "state").mkdir()
    return str(tmp_path / "state/broker.db")


@pytest.fixture
def database(location):
    with closing(open_database(location)) as database:
        database.claim()
        yield database
