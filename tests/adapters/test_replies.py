"""How Slurm, Grid Engine and HTCondor are understood when they are overloaded, down or noisy."""

import pytest

from broker.adapters.base import UnsoundReplyError
from broker.adapters.registry import adapter_class
from broker.model.errors import InvalidError
from broker.model.native import Accepted, Advice, Doubtful, Reply
from broker.model.resources import Layout
from broker.model.sites import SiteSettings
from tests.adapters.recorded import make_request, recorded

SYSTEMS = ["slurm", "gridengine", "htcondor"]


def adapter(system):
    return adapter_class(system)(SiteSettings(name="a"))


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_submit_that_timed_out_may_have_succeeded(system):
    assert isinstance(adapter(system).parse_submit(make_request(), recorded(system, "hung-submit")), Doubtful)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("case", ["down-submit", "reject-user-limit"])
def test_an_outage_or_a_full_queue_means_waiting(system, case):
    assert adapter(system).parse_submit(make_request(), recorded(system, case)).advice is Advice.WAIT


@pytest.mark.parametrize(
    ("system", "line", "ids"),
    [
        ("slurm", "21;alpha", ("21_1", "21_2")),
        ("gridengine", "21.1-2:1", ("21.1", "21.2")),
        ("htcondor", "21.0 - 21.1", ("21.0", "21.1")),
    ],
)
def test_ids_are_found_among_notices(system, line, ids):
    reply = Reply(0, f"auks: 2 credentials renewed\n{line}\n80 of 100 GB used\n", "warning: retrying\n")
    assert adapter(system).parse_submit(make_request(tasks=2), reply) == Accepted(ids)


@pytest.mark.parametrize("system", SYSTEMS)
def test_a_failed_truncated_or_foreign_listing_is_unsound(system):
    for reply in (recorded(system, "down-status"), Reply(0, "12|RUNN"), Reply(0, "Down for maintenance\n")):
        with pytest.raises(UnsoundReplyError):
            adapter(system).parse_status(reply)


@pytest.mark.parametrize("system", ["slurm", "htcondor"])
def test_a_timeout_with_exit_status_0_is_no_empty_queue(system):
    with pytest.raises(UnsoundReplyError):
        adapter(system).parse_status(Reply(0, "", recorded(system, "hung-status").stderr))
    assert adapter(system).parse_status(Reply(0)) == []


@pytest.mark.parametrize(
    ("system", "fields", "named"),
    [
        ("slurm", {"settings": {"parallel_environment": "smp"}}, "parallel_environment"),
        ("slurm", {"settings": {"memory_per": "job"}}, "memory_per"),
        ("slurm", {"settings": {"submit_args": ("--job-name=x",)}}, "submit_args"),
        ("slurm", {"layout": Layout(features=("a|b",))}, "feature"),
        ("gridengine", {"settings": {"qos": "high"}}, "qos"),
        ("gridengine", {"settings": {"submit_args": ("-N", "x")}}, "submit_args"),
        ("gridengine", {"layout": Layout(cpus_per_task=2)}, "parallel_environment"),
        ("gridengine", {"layout": Layout(nodes=2, tasks=2)}, "mpi_environment"),
        ("gridengine", {"layout": Layout(gpus_per_node=1, gpu_type="a100")}, "GPU type"),
        ("htcondor", {"layout": Layout(nodes=2, tasks=2)}, "nodes"),
        ("htcondor", {"layout": Layout(exclusive=True)}, "exclusive"),
        ("htcondor", {"reservation": "r"}, "reservation"),
        ("htcondor", {"settings": {"submit_args": ("a=1\nqueue 9",)}}, "submit_args"),
        ("htcondor", {"script": "/a\nb/run.sh"}, "spool path"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(system, fields, named):
    with pytest.raises(InvalidError, match=named):
        adapter(system).submission(make_request(**fields))
