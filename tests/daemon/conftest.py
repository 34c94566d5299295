import pytest

from tests.sshd.server import free_port
from tests.system.harness import local_site, running


@pytest.fixture
def broker(tmp_path):
    """An installation whose daemon has not been started."""
    with running(tmp_path, {"here": local_site(tmp_path)}, metrics={"listen": free_port()}) as broker:
        yield broker
