"""CPython's own tests of executors. docs/futures.md says why some do not apply."""

import importlib
import unittest
from functools import partial

import pytest

from broker.futures import Executor

pytestmark = pytest.mark.slow
pytest.importorskip("test.test_concurrent_futures.executor", reason="this Python comes without these tests")

NOT_APPLICABLE = (
    "test_interpreter_shutdown",
    "test_submit_after_interpreter_shutdown",
    "test_hang_gh83386",
    "test_cancel_futures",
    "test_map_timeout",
    "test_first_completed",
    "test_first_exception",
    "test_first_exception_some_already_complete",
)


def theirs(module, name):
    tests = getattr(importlib.import_module(f"test.test_concurrent_futures.{module}"), name)
    return type(name, (tests,), dict.fromkeys(NOT_APPLICABLE))


@pytest.mark.usefixtures("broker")
class TestExecutor(
    theirs("executor", "ExecutorTest"),
    theirs("test_shutdown", "ExecutorShutdownTest"),
    theirs("test_wait", "WaitTests"),
    theirs("test_as_completed", "AsCompletedTests"),
    unittest.TestCase,
):
    executor_type, worker_count = staticmethod(partial(Executor, software="python")), 5

    def setUp(self):
        self.executor = self.enterContext(self.executor_type(self.worker_count))
