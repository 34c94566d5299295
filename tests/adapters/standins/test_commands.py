"""The `sh` text of the three adapters, run against their stand-ins."""

import pytest

from broker.adapters.base import UnsoundReplyError
from broker.adapters.lsf import Lsf
from broker.adapters.pbs import Pbs
from broker.adapters.torque import Torque
from broker.model.native import Advice, Phase
from broker.model.sites import SiteSettings
from broker.model.states import Cause
from tests.adapters.standins.driver import StandIn, eventually

SETTINGS = SiteSettings(name="alpha")


@pytest.fixture(params=[Pbs, Torque, Lsf])
def site(request, tmp_path):
    return StandIn(request.param(SETTINGS), tmp_path)


@pytest.mark.parametrize(("dialect", "other"), [(Pbs, Torque), (Torque, Pbs)])
def test_the_two_dialects_of_qstat_are_told_apart(dialect, other, tmp_path):
    site = StandIn(dialect(SETTINGS), tmp_path)
    assert site.run(dialect.detect_command).status == 0
    assert site.run(other.detect_command).status != 0


def test_grid_engines_qstat_is_not_detected_as_pbs_or_torque(tmp_path):
    site = StandIn(Pbs(SETTINGS), tmp_path)
    (tmp_path / "bin" / "qstat").write_text("#!/bin/sh\necho 'SGE 8.1.9'\necho 'usage: qstat [options]'\n")
    assert all(site.run(dialect.detect_command).status != 0 for dialect in (Pbs, Torque))


def test_a_controller_that_is_down_is_never_taken_for_an_answer(site):
    (site.directory / "down").touch()
    assert site.run(site.adapter.detect_command).status != 0
    assert site.run(site.adapter.cancel_command(["101"])).status != 0
    assert site.submit().advice is Advice.WAIT
    with pytest.raises(UnsoundReplyError):
        site.status()


def test_a_limit_filled_by_other_jobs_means_waiting(site):
    (site.directory / "max_jobs").write_text("1")
    site.submit(token="byhand", submit_args=("-H" if site.adapter.name == "lsf" else "-h",))
    assert site.submit().advice is Advice.WAIT
    assert [(job.name, job.phase) for job in site.status()] == [("byhand", Phase.HELD)]


def test_an_option_that_the_command_lacks_fails_at_once(site):
    assert site.submit(submit_args=("-Y",)).advice is Advice.FAIL


def test_tasks_know_their_ids_and_can_be_cancelled_among_unknown_ones(site):
    adapter = site.adapter
    ids = site.submit(
        f'echo "{adapter.id_expression}" >"id.{adapter.task_expression}"; sleep 99', array=2
    ).ids
    told = [site.directory / f"id.{task}" for task in (1, 2)]
    eventually(lambda: all(path.exists() and path.read_text() for path in told))
    jobs = site.status()
    assert list(ids) == [path.read_text().strip() for path in told] == [job.id for job in jobs]
    assert site.run(adapter.cancel_command(["999", *ids])).status == 0
    eventually(lambda: [job.cause for job in site.history(jobs)] == [Cause.CANCELLED] * 2)


def test_an_owner_may_suspend_on_lsf(tmp_path):
    site = StandIn(Lsf(SETTINGS), tmp_path)
    ids = site.submit("sleep 99").ids
    eventually(lambda: site.status()[0].phase is Phase.RUNNING)
    site.run(site.adapter.suspend_command(ids))
    suspended = site.status()[0].phase
    site.run(site.adapter.resume_command(ids))
    resumed = site.status()[0].phase
    site.run(site.adapter.cancel_command(ids))
    assert (suspended, resumed) == (Phase.SUSPENDED, Phase.RUNNING)
