"""Limits, filters and special partitions, on the lab's `centre`."""

import secrets
from collections import Counter
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from broker.model.indices import Indices
from broker.model.resources import Needs, Resources
from broker.model.spec import Array
from broker.model.states import Cause
from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import QUICK, running

pytestmark = pytest.mark.lab

MINUTES, TOO_LONG = Resources(walltime_s=300), Resources(walltime_s=3 * 3600)


class Kind(NamedTuple):
    share: int  # of 300 jobs
    outcome: str  # the partition that runs it, or the words that it fails with
    resources: Resources = Resources()
    needs: Needs = Needs()


MIX = [
    Kind(90, "batch"),
    Kind(70, "batch", MINUTES),
    Kind(30, "batch", Resources(walltime_s=300, cpus_per_task=8)),
    Kind(30, "batch", MINUTES, Needs(pack=True)),
    Kind(15, "preempt", MINUTES, Needs(queue="preempt")),
    Kind(15, "whole", MINUTES, Needs(queue="whole")),
    Kind(20, "QOSMaxWallDurationPerJobLimit", TOO_LONG),
    Kind(5, "QOSMaxWallDurationPerJobLimit", TOO_LONG, Needs(pack=True)),
    Kind(15, "Centre policy: jobs on whole nodes must state their --time", needs=Needs(queue="whole")),
    Kind(10, "Invalid account", MINUTES, Needs(account="nosuch")),
]
PARTITIONS = {"batch", "preempt", "whole"}


def admin(command):
    reply = lab.admin("centre", command)
    assert reply.status == 0, reply
    return reply.stdout


@contextmanager
def own_qos(limits):
    """A QOS that no other test fills."""
    name = f"q{secrets.token_hex(4)}"
    admin(f"sacctmgr -i add qos {name} {limits} && sacctmgr -i modify user {lab.ACCOUNT} set qos+={name}")
    try:
        yield name
    finally:
        lab.admin("centre", f"scancel --qos={name}; sacctmgr -i modify user {lab.ACCOUNT} set qos-={name}")
        until(lambda: lab.admin("centre", f"sacctmgr -i delete qos {name}").status == 0)


@contextmanager
def spool_at_centre(**keys):
    """Yield the site's table, with a spool of its own."""
    spool = f"spool-{secrets.token_hex(4)}"
    site = {**lab.site_values("centre"), **QUICK, "spool": f"~/{spool}", **keys}
    try:
        yield {key: value for key, value in site.items() if value}
    finally:
        lab.ssh("centre", f"rm -rf ~/{spool}")


@contextmanager
def at_centre(directory, **keys):
    with spool_at_centre(**keys) as site, running(directory, {"centre": site}) as broker:
        yield broker


def native_states(ids):
    rows = admin("squeue --noheader --array --states=all --format='%i %T'").splitlines()
    return {state for id, state in map(str.split, rows) if id in ids}


def run_mix(broker, divisor):
    submitted = []
    for kind in MIX:
        array = Array(Indices.span(1, -(-kind.share // divisor)))
        fields = {"array": array, "resources": kind.resources, "needs": kind.needs}
        submitted.append((kind, len(array.indices), broker.job("true", **fields)))
    broker.client.wait(*(job for _, _, job in submitted))
    taken_back = set()
    for kind, count, job in submitted:
        views = broker.client.jobs(job)
        tried = {attempt.queue for view in views for attempt in view.attempts}
        assert tried <= {kind.needs.queue or "batch"}, kind
        if kind.outcome in PARTITIONS:
            assert Counter((view.state, view.queue) for view in views) == {("done", kind.outcome): count}, (
                kind
            )
        else:
            assert Counter((view.state, view.cause) for view in views) == {
                ("failed", Cause.REFUSED): count
            }, kind
            assert all(kind.outcome in view.reason for view in views), views
            taken_back |= {attempt.native_id for view in views for attempt in view.attempts}
    until(lambda: "PENDING" not in native_states(taken_back))
    return sum(count for _, count, _ in submitted)


def test_a_small_mix_ends_done_or_failed_in_the_schedulers_words(tmp_path):
    with own_qos("MaxWall=02:00:00 MaxSubmitJobsPerUser=4") as qos, at_centre(tmp_path, qos=qos) as broker:
        assert run_mix(broker, divisor=20) == 19


@pytest.mark.slow
@pytest.mark.exclusive
def test_a_mix_of_300_jobs_that_meets_every_limit(tmp_path):
    with at_centre(tmp_path) as broker:
        assert run_mix(broker, divisor=1) == 300


@pytest.mark.slow
def test_a_job_that_one_partition_can_never_start_runs_in_the_next(tmp_path):
    with own_qos("MaxWall=00:01:00") as short, own_qos("") as free:
        queues = {"batch": {"qos": short}, "preempt": {"qos": free}}
        with at_centre(tmp_path, queues=queues) as broker:
            view = broker.finish(broker.job("true", resources=MINUTES, needs=Needs(rank='queue == "batch"')))
    assert (view.state, [each.queue for each in view.attempts]) == ("done", ["batch", "preempt"])
    assert "QOSMaxWallDurationPerJobLimit" in view.attempts[0].reason


@pytest.mark.slow
def test_the_filter_refuses_a_job_without_an_account_in_its_own_words(tmp_path):
    with at_centre(tmp_path, account=None) as broker:
        view = broker.finish(broker.job("true"))
    assert view.cause is Cause.REFUSED and "Centre policy: name the project to charge" in view.reason


@pytest.mark.exclusive
def test_a_submit_limit_of_0_ends_the_job(tmp_path):
    """Any other job of the account could be what fills the limit, so this runs alone."""
    with own_qos("MaxSubmitJobsPerUser=0") as qos, at_centre(tmp_path, qos=qos) as broker:
        view = broker.reach(broker.job("true"), "failed")
    assert view.cause is Cause.REFUSED and "QOSMaxSubmitJobPerUserLimit" in view.reason


def test_a_queued_job_that_is_cancelled_at_the_site_is_not_submitted_again(tmp_path):
    with own_qos("") as qos, at_centre(tmp_path, qos=qos, submit_args=["--hold"]) as broker:
        job = broker.job("true", retries=1)
        lab.ssh("centre", f"scancel {broker.reach(job, 'queued').native_id}")
        view = broker.finish(job)
    assert (view.state, view.cause, len(view.attempts)) == ("cancelled", Cause.CANCELLED, 1)
    assert "cancelled from outside, at centre, before it started" in view.reason


@pytest.mark.slow
def test_a_named_cluster_runs_a_job_whose_environment_does_not_name_it(tmp_path):
    with own_qos("") as qos, at_centre(tmp_path, qos=qos, cluster="centre") as broker:
        job = broker.sh('echo "$SLURM_CLUSTER_NAME ${SLURM_CLUSTERS-unset}"')
        assert broker.finish(job).state == "done"
        assert broker.read(f"broker-{job}.out") == "centre unset\n"
