import pytest

from broker.adapters.base import UnsoundReplyError
from broker.adapters.gridengine import GridEngine
from broker.model.native import Advice, Phase, Refused, Reply
from broker.model.resources import Layout
from broker.model.sites import SiteSettings
from broker.model.states import Cause
from broker.model.units import GIB
from tests.adapters.recorded import make_request, recorded

gridengine = GridEngine(SiteSettings(name="a"))
LISTING = recorded("gridengine", "status-all-xml").stdout


def test_names_are_not_truncated_and_a_job_in_error_is_stuck():
    jobs = {job.id: job for job in gridengine.parse_status(Reply(0, LISTING))}
    assert (jobs["19"].name, jobs["19"].phase) == ("tok-run-0123456789abcdef", Phase.RUNNING)
    assert (jobs["6"].phase, jobs["6"].cause) == (Phase.STUCK, Cause.NOT_STARTED)


def test_an_odd_name_does_not_hide_other_jobs():
    odd = LISTING.replace("tok-run", "\x1b\ufffd")
    assert len(gridengine.parse_status(Reply(0, odd))) == len(gridengine.parse_status(Reply(0, LISTING)))


def test_a_listing_cut_at_a_line_is_unsound():
    with pytest.raises(UnsoundReplyError):
        gridengine.parse_status(Reply(0, "".join(LISTING.splitlines(keepends=True)[:-1])))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("acct-exit3", Cause.EXITED),
        ("acct-exit99", Cause.EXITED),  # two records, of which the last counts
        ("acct-walltime", Cause.TIME_LIMIT),
        ("acct-bad-output-dir", Cause.NOT_STARTED),
        ("acct-cancelled-running", Cause.CANCELLED),
    ],
)
def test_accounting_gives_the_cause(case, cause):
    assert [job.cause for job in gridengine.parse_history(recorded("gridengine", case))] == [cause]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("failed 44 : execd enforced h_rt limit", Cause.TIME_LIMIT),
        ("failed 46 : execd enforced h_vmem limit", Cause.MEMORY),
        ("failed 100 : assumedly after job\ndeleted_by me@login", Cause.CANCELLED),
        ("failed 37 : qmaster enforced h_rt, h_cpu, or h_vmem limit\nmaxvmem 1.1GB", Cause.MEMORY),
    ],
)
def test_limits_are_told_apart_whatever_the_dates_look_like(lines, cause):
    record = (
        "jobname tok\njobnumber 9\ntaskid 2\nend_time 02/11/2020 17:01:16.346\ncategory -l h_vmem=1024M\n"
    )
    (job,) = gridengine.parse_history(Reply(0, f"{record}{lines}\nexit_status 137\n"))
    assert (job.id, job.cause) == ("9.2", cause)


@pytest.mark.parametrize(("per", "size"), [(None, "1024M"), ("node", "4096M"), ("job", "8192M")])
def test_memory_follows_the_sites_convention(per, size):
    settings = {"mpi_environment": "mpi{cpus_per_node}", "memory_resource": "m_mem_free", "memory_per": per}
    layout = Layout(
        nodes=2, tasks=8, tasks_per_node=4, memory_per_node=4 * GIB, walltime_s=61, exclusive=True
    )
    command = gridengine.submission(make_request(settings, layout=layout)).command
    assert f" -l h_rt=120,m_mem_free={size},exclusive=true " in command
    assert " -pe mpi4 8 " in command


def test_a_reservation_named_as_at_another_site_sends_the_job_elsewhere():
    said = "qsub: invalid advance reservation id, must be an unsigned integer"
    outcome = GridEngine(SiteSettings(name="a")).parse_submit(make_request(), Reply(7, stderr=said))
    assert outcome == Refused(Advice.ELSEWHERE, said)
