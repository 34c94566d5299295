"""submitit runs its jobs through broker when a program asks for `cluster="broker"`. See docs/futures.md."""

from broker.submitit.executor import BrokerExecutor
from broker.submitit.job import BrokerJob
from broker.submitit.worker import BrokerJobEnvironment

__all__ = ["BrokerExecutor", "BrokerJob", "BrokerJobEnvironment"]
