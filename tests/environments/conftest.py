import os
import secrets
from pathlib import Path

import pytest

from tests.lab import lab
from tests.system.harness import QUICK, open_directory


@pytest.fixture(scope="package", autouse=True)
def download_caches():
    """Each daemon has a home of its own, and would otherwise download everything again."""
    cache = Path.home() / ".cache/broker-tests" / os.environ.get("PYTEST_XDIST_WORKER", "main")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UV_CACHE_DIR", str(cache / "uv"))
        patch.setenv("CONDA_PKGS_DIRS", str(cache / "conda"))
        yield


@pytest.fixture
def shared():
    with open_directory() as directory:
        yield directory


@pytest.fixture(scope="module")
def centre():
    """The site's settings, with a spool that is removed afterwards."""
    spool = f"/users/{lab.ACCOUNT}/spool-{secrets.token_hex(4)}"
    yield {**lab.site_values("centre"), "spool": spool, **QUICK}
    lab.admin("centre", f"rm -rf {spool}")
