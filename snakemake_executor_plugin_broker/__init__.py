"""Snakemake finds an executor by the name of a top-level package. The code is in `broker.snakemake`."""

from broker.snakemake.executor import Executor
from broker.snakemake.settings import ExecutorSettings, common_settings

__all__ = ["Executor", "ExecutorSettings", "common_settings"]
