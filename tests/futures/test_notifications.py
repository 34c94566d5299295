import pytest

from broker.futures import Executor
from tests.daemon.hooks.receiver import receiving


@pytest.mark.slow
def test_an_executor_takes_labels_growth_and_urls(broker):
    with receiving() as receiver:
        with Executor(software="python", label={"run": 7}, grow=True, notify=receiver.url) as pool:
            future = pool.submit(abs, -1)
        spec = broker.client.job(future.job_id).spec
        assert (future.result(), spec.labels["run"], spec.grow) == (1, "7", True)
        assert receiver.messages(1)[0]["type"] == "success"
