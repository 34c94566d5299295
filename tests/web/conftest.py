import pytest

from tests.daemon.conftest import broker
from tests.web.browser import chromium, dress

__all__ = ["broker"]


@pytest.fixture(scope="session")
def _chromium():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    """No test may end with an error of a script, or with a breach of the page's security policy."""
    dress(_chromium)
    yield _chromium
    _chromium.get("about:blank")
    assert [entry for entry in _chromium.get_log("browser") if entry["source"] != "network"] == []
