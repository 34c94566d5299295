import pytest

from tests.nfs.site import guest_directory


@pytest.fixture
def shared():
    with guest_directory() as directory:
        yield directory
