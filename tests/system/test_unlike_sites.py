"""One job file on sites that name their accounts, queues, resources and modules differently."""

import re
import secrets

import pytest

from broker.client.wire import Request
from tests.cli.driver import until
from tests.lab import lab
from tests.system.harness import QUICK, Installation, lab_site, open_directory, running

pytestmark = pytest.mark.lab

OWN_MODULES = f"/tmp/modules-{secrets.token_hex(4)}"
PORTABLE = {
    "gridengine": {"-l rmem": {"as": "--mem-per-cpu {value}"}},
    "queues": {"all.q": {"as": "--queue centre/batch --queue short"}},
}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    spool = f"/scratch/labuser/unlike-{secrets.token_hex(4)}"
    centre = lab.site_values("centre") | QUICK | {"account": "nosuch", "spool": spool}
    centre["prelude"] = f"export MODULEPATH=$MODULEPATH:{OWN_MODULES}"
    try:
        with open_directory() as shared:
            sites = {"centre": centre, "sge": lab_site("sge", shared)}
            with running(tmp_path_factory.mktemp("unlike"), sites, portable=PORTABLE) as broker:
                yield broker
    finally:
        lab.ssh("centre", f"rm -rf {spool} {OWN_MODULES}")


@pytest.fixture
def broker(daemon, tmp_path):
    return Installation(daemon.home, tmp_path)


def write(broker, *lines):
    (broker.directory / "job.sh").write_text("\n".join(["#!/bin/bash", *lines, ""]))


def test_a_mapped_script_runs_where_its_module_is_with_that_sites_account(broker):
    told = "echo $SLURM_JOB_ACCOUNT $SLURM_JOB_QOS $SLURM_JOB_PARTITION $SLURM_MEM_PER_NODE"
    write(broker, "#$ -q all.q -P other -pe smp 2 -l rmem=100M", "module load tool", "tool", told)
    job = broker.submit("--portable", "--account", "centre/lab", "--qos", "centre/standard", "job.sh")
    assert broker.finish(job).state == "done"
    assert broker("logs", job).stdout == "tool 1.0\nlab standard batch 200\n"
    held = broker.submit("--portable", "--hold", "job.sh")
    assert re.search(r"sge .* it has no module tool", broker("why", held).stdout)
    assert "centre/lab" in broker("show", job).stdout


def test_values_for_each_site_survive_a_conversion_and_reach_only_their_site(broker):
    write(broker, "#$ -q all.q -P lab", "true")
    (broker.directory / "job.jsdl").write_text(
        broker("convert", "--portable", "job.sh", "--to", "jsdl").stdout
    )

    def submission(site):
        return broker("submit", "--dry-run", "--site", site, "--account", "centre/a/b", "job.jsdl").stdout

    assert all(word in submission("sge") for word in ("-P lab", "-q short"))
    assert all(word in submission("centre") for word in ("--account=a/b", "--partition=batch"))
    assert "did you mean centre?" in broker.refusal("submit", "--account", "center/lab", "job.jsdl")


def test_a_site_check_learns_a_module_that_was_missing(broker):
    write(broker, "module load fresh")
    refusal = broker.refusal("submit", "job.sh")
    assert "centre: it has no module fresh" in refusal
    assert "sge: it has no module fresh" in refusal
    lab.ssh("centre", f"mkdir -p {OWN_MODULES}/fresh && touch {OWN_MODULES}/fresh/1.lua")
    broker("site", "check", "centre", status=1)  # The probe job has the config's account.
    assert "would go to centre" in broker("submit", "--dry-run", "job.sh").stdout


@pytest.mark.slow
def test_an_old_list_is_read_again_before_a_refusal(broker):
    write(broker, "module load later")
    broker.refusal("submit", "job.sh")
    lab.ssh("centre", f"mkdir -p {OWN_MODULES}/later && touch {OWN_MODULES}/later/1.lua")
    assert "would go to centre" in until(
        lambda: broker.start("submit", "--dry-run", "job.sh").communicate()[0]
    )


def test_drmaa_takes_mappings_and_values_for_each_site(broker):
    native = "--hold --staged --portable --account centre/lab -l rmem=1G -q all.q"
    template = ["2", "drmaa_remote_command", "1", "true", "drmaa_native_specification", "1", native]
    fields = ["0" * 32, "session/1", str(broker.directory), str(broker.home), "0", *template, ""]
    reply = broker.client.connection.fetch(
        Request("POST", "drmaa", "run_job", body="\0".join(fields).encode())
    )
    error, job, _ = reply.decode().split("\0")
    assert error == "0", job
    spec = broker.client.job(job).spec
    assert (spec.resources.memory_total, spec.needs.account_at("centre")) == (2**30, "lab")
    assert spec.needs.queues == ("short", "centre/batch")
