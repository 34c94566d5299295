import pytest

from tests.staging.rig import rig_in


@pytest.fixture
async def rig(tmp_path):
    async with rig_in(tmp_path) as made:
        yield made
