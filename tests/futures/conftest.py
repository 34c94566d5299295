import os
import sys
from pathlib import Path

import pytest

from tests.environments.conftest import centre, download_caches  # noqa: F401
from tests.system.harness import Installation, local_site, running


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    """The site's software `python` is the interpreter of the tests, so no environment has to be built."""
    directory = tmp_path_factory.mktemp("futures")
    software = {"python": f'export PATH={Path(sys.executable).parent}:"$PATH"'}
    with running(directory, {"here": local_site(directory, software=software)}) as broker:
        yield broker


@pytest.fixture
def broker(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BROKER_HOME", os.fspath(daemon.home))
    return Installation(daemon.home, tmp_path)
