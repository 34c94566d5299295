"""What is asked of a batch system, given its listing."""

from unittest.mock import AsyncMock, Mock

from broker.model.evidence import Place
from broker.model.native import NativeJob, Phase, Reply
from broker.remote.scheduler import Scheduler


async def test_a_cancel_can_spare_those_that_have_started():
    listed = [NativeJob(id=phase, name="t", task=task, phase=phase) for task, phase in enumerate(Phase, 1)]
    listed.append(NativeJob(id="unspared", name="u", task=1, phase=Phase.RUNNING))
    places = [Place(job.name, job.task) for job in listed]
    scheduler = Scheduler(adapter := Mock(), AsyncMock(), Mock(), Mock())
    scheduler.listing, scheduler._ask = AsyncMock(return_value=listed), AsyncMock(return_value=Reply(0))
    spared = await scheduler.cancel(places, unless_started=places[:-1])
    assert [job.id for job in spared] == ["running", "suspended"]
    adapter.cancel_command.assert_called_once_with(["pending", "held", "stuck", "unspared"])
