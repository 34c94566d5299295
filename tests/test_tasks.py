import asyncio

import pytest

from broker import tasks
from broker.model.errors import UnavailableError
from broker.tasks import SupervisedTasks, describe_failure


async def fail(error):
    raise error


async def test_a_failure_is_logged_and_stops_no_other_task(caplog):
    group, finish = SupervisedTasks("alpha"), asyncio.Event()
    other = group.start(finish.wait())
    await asyncio.wait(
        [group.start(fail(each)) for each in (KeyError("bug"), UnavailableError("it is down"))]
    )
    finish.set()
    assert await other
    assert [(each.levelname, each.message, bool(each.exc_info)) for each in caplog.records] == [
        ("ERROR", "alpha: fail: an unexpected fault", True),
        ("WARNING", "alpha: fail: it is down", False),
    ]


async def test_a_lasting_task_starts_again_after_each_failure(caplog, monkeypatch):
    monkeypatch.setattr(tasks, "FIRST_RESTART_S", 0.001)
    errors = [KeyError(), ZeroDivisionError()]

    async def work():
        if errors:
            raise errors.pop()

    await SupervisedTasks("alpha").keep_running(work)
    assert [each.exc_info[0] for each in caplog.records] == [ZeroDivisionError, KeyError]


async def test_a_stop_does_not_wait_for_ever_or_cut_a_clean_up_short(caplog, monkeypatch):
    monkeypatch.setattr(tasks, "STOP_TIMEOUT_S", 0.01)
    group, unstuck, steps = SupervisedTasks("alpha"), asyncio.Event(), []

    async def stuck():
        try:
            await asyncio.Future()
        finally:
            await unstuck.wait()
            steps.append("cleaned up")

    task = group.start(stuck())
    await asyncio.sleep(0)
    await group.stop()
    await group.stop()
    assert caplog.text.count("is slow to stop") == 1
    unstuck.set()
    await asyncio.wait([task])
    assert steps == ["cleaned up"]


@pytest.mark.parametrize(
    "convert", [lambda: "TOKEN=hunter2 \udcff".encode(), lambda: b"TOKEN=hunter2 \xff".decode()]
)
def test_the_description_of_a_fault_leaves_out_the_text_that_caused_it(convert):
    with pytest.raises(UnicodeError) as caught:
        convert()
    assert "hunter2" in repr(caught.value)
    assert "hunter2" not in describe_failure(caught.value)
    assert f"a fault of its own ({caught.typename}: " in describe_failure(caught.value)
