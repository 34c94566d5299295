"""`Executor` runs Python calls as jobs. See docs/futures.md."""

from broker.futures.executor import Executor
from broker.futures.outcomes import JobError, MemoryLimitError, RemoteError, TimeLimitError

__all__ = ["Executor", "JobError", "MemoryLimitError", "RemoteError", "TimeLimitError"]
