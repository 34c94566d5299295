import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI, a test of a real system may not excuse itself."""
    report = yield
    if report.skipped and os.environ.get("CI") and item.get_closest_marker("lab"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
