"""200 jobs that are raced, moved or packed over real NFS. The jobs count their own runs."""

from contextlib import suppress

import pytest

from broker.model.errors import WrongStateError
from broker.model.indices import Indices
from broker.model.resources import Needs
from broker.model.spec import Array
from broker.model.states import Cause, Control
from tests.cli.driver import until
from tests.nfs.site import is_clean, ledger, nfs_site
from tests.system.harness import running

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.exclusive, pytest.mark.timeout(1200)]


@pytest.fixture
def site(shared):
    return nfs_site(shared)


@pytest.fixture
def broker(tmp_path, site):
    """Both sites are the one cluster, each with a directory of its own in the spool."""
    with running(tmp_path, {"a": site, "b": site}) as broker:
        yield broker


def submit(broker, shared, size, **needs):
    script = 'echo {index} >>"$1"; echo {index} >result-{index}; echo said {index}'
    return broker.sh(
        script, ledger(shared / "runs"), array=Array(Indices.span(1, size)), needs=Needs(**needs)
    )


def assert_each_ran_once(broker, shared, site, job, size):
    jobs, indices = broker.client.wait(job), range(1, size + 1)
    assert [each.state for each in jobs] == ["done"] * size
    assert sorted(map(int, (shared / "runs").read_text().split())) == list(indices)
    for index in indices:
        assert broker.read(f"result-{index}") == f"{index}\n"
        assert broker.read(f"broker-{job}.{index}.out") == f"said {index}\n"
    until(lambda: is_clean(site))
    return jobs


def test_raced_jobs_run_once(broker, shared, site):
    assert_each_ran_once(broker, shared, site, submit(broker, shared, 40, race=2), 40)
    assert broker.metric("broker_site_calls_total", kind="choose") > 0


def test_jobs_that_are_moved_as_they_start_run_once(broker, shared, site):
    job = submit(broker, shared, 40)

    def move_queued():
        jobs = broker.client.jobs(job)
        if queued := [each.id for each in jobs if each.state == "queued" and len(each.attempts) < 3]:
            with suppress(WrongStateError):  # they all started first
                broker.client.control(Control.MIGRATE, *queued)
        return sum(len(each.attempts) >= 3 or each.state in ("running", "done") for each in jobs)

    for settled in range(1, 41):
        until(lambda settled=settled: move_queued() >= settled)
    jobs = assert_each_ran_once(broker, shared, site, job, 40)
    assert any(each.attempts[0].cause is Cause.TAKEN_BACK for each in jobs)


def test_packed_jobs_run_once(broker, shared, site):
    jobs = assert_each_ran_once(broker, shared, site, submit(broker, shared, 120, pack=True), 120)
    assert len({each.native_id for each in jobs}) <= 16
