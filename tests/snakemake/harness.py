"""Snakemake's own tests for executors. test_workflows.py runs this file where Snakemake is installed."""

from snakemake.common import tests


class TestWorkflows(tests.TestWorkflowsLocalStorageBase):
    __test__ = True

    def get_executor(self):
        return "broker"

    def get_executor_settings(self):
        return None

    def get_assume_shared_fs(self):
        return False
