import pytest

from tests.daemon.multiuser.service import python_for_all


@pytest.fixture(scope="session")
def python():
    with python_for_all() as path:
        yield path
