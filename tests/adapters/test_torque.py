import pytest

from broker.adapters.torque import Torque
from broker.model.errors import InvalidError
from broker.model.inventory import MachineState
from broker.model.native import Accepted, Advice, Doubtful, Phase, Reply
from broker.model.sites import SiteSettings
from broker.model.states import Cause
from broker.model.units import GIB
from tests.adapters.standins.driver import inventory_replies, public, request, values_after

torque = Torque(SiteSettings(name="alpha"))


def command(**fields):
    return torque.submission(request(**fields)).command


@pytest.mark.parametrize(
    ("fields", "demands"),
    [
        ({}, ["nodes=1:ppn=1"]),
        (
            {"nodes": 2, "tasks": 3, "tasks_per_node": 2, "cpus_per_task": 4, "memory_per_node": GIB},
            ["nodes=1:ppn=8+1:ppn=4", "mem=2048mb"],
        ),
        (
            {"cpus_per_task": 4, "memory_per_node": GIB, "memory_resource": "pmem"},
            ["nodes=1:ppn=4", "pmem=256mb"],
        ),
        (
            {"nodes": 2, "tasks": 2, "memory_per_node": GIB, "memory_per": "node"},
            ["nodes=2:ppn=1", "mem=1024mb"],
        ),
        ({"gpus_per_node": 2, "features": ("k80",)}, ["nodes=1:ppn=1:gpus=2:k80"]),
        ({"nodes": 2, "tasks": 2, "hosts": ("a", "b", "c")}, ["nodes=a:ppn=1+b:ppn=1"]),
        (
            {"qos": "high", "reservation": "maint.7", "walltime_s": 90},
            ["nodes=1:ppn=1", "qos=high", "advres=maint.7", "walltime=00:01:30"],
        ),
    ],
)
def test_resources_become_a_node_specification(fields, demands):
    assert values_after("-l", command(**fields)) == demands


def test_arrays_and_exclusive_nodes_have_their_own_options():
    assert "-r n -t 1-5 -n " in command(array=5, exclusive=True)
    assert "-r n -l " in command()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"gpus_per_node": 1, "gpu_type": "k80"}, "feature"),
        ({"qos": "a,walltime=1"}, "qos"),
        ({"memory_unit": "MB"}, "memory_unit"),
        ({"submit_args": ("-t", "1-9")}, "submit_args"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(fields, named):
    with pytest.raises(InvalidError, match=named):
        command(**fields)


def test_ids_need_no_server_name():
    assert torque.parse_submit(request(array=2), Reply(0, "549[]\n")) == Accepted(("549[1]", "549[2]"))


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (
            "submit error (Maximum number of jobs already in queue for user MSG=total number of jobs)",
            Advice.WAIT,
        ),
        ("submit error (Pbs Server is currently too busy to service this request.)", Advice.WAIT),
        ("submit error (Job rejected by all possible destinations)", Advice.ELSEWHERE),
        ("submit error (Queue does not allow job arrays)", Advice.ELSEWHERE),
        ("Your job has been administratively rejected by the queueing system.", Advice.ELSEWHERE),
        ("illegal -W value", Advice.FAIL),
    ],
)
def test_refusals_are_sorted(words, advice):
    assert torque.parse_submit(request(), Reply(1, "", f"qsub: {words}\n")).advice is advice


def test_status_32_does_not_mean_a_hook_here():
    assert isinstance(torque.parse_submit(request(), Reply(32, "", "qsub: End of File\n")), Doubtful)


def test_tasks_are_found_by_the_name_of_their_array():
    text = "selected: 8[].head 9.head\n" + "".join(
        f"Job Id: {job_id}\n    Job_Name = {name}\n    job_state = Q\n\n"
        for job_id, name in (("8[1].head", "tok1-1"), ("8[12].head", "tok1-12"), ("9.head", "mine-1"))
    )
    jobs = torque.parse_status(Reply(0, text))
    assert [(job.name, job.task) for job in jobs] == [("tok1", 1), ("tok1", 12), ("mine-1", 1)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("exit_status = 0", Cause.EXITED),
        ("exit_status = -11", Cause.TIME_LIMIT),
        ("exit_status = -10", Cause.MEMORY),
        ("exit_status = -9", Cause.NOT_STARTED),
        ("exit_status = 271", Cause.CANCELLED),
        ("exit_status = 265", Cause.SIGNAL),
        ("exit_status = -99", None),
        ("queue = batch", Cause.CANCELLED),
    ],
)
def test_a_completed_job_tells_why(line, cause):
    (job,) = torque.parse_status(
        Reply(0, f"selected: 1.head\nJob Id: 1.head\n    job_state = C\n    {line}\n")
    )
    assert (job.phase, job.cause) == (Phase.ENDED, cause)


def test_inventory():
    inventory = torque.parse_inventory(inventory_replies(torque))
    batch, fat = inventory.queues
    n1, n2, n3 = inventory.machines
    assert (inventory.version, inventory.max_array_size) == ("6.1.2", 500)
    assert (batch.machines, batch.max_walltime_s, batch.pending_jobs) == (("n1", "n2", "n3"), 192 * 3600, 3)
    assert (fat.machines, fat.closed) == (("n1",), "the queue is not enabled")
    assert (n1.free_cpus, n1.memory_bytes, n1.gpus, n1.free_gpus) == (8, 65536000 * 1024, {"": 2}, 1)
    assert (n1.arch, n1.os, n1.load, n1.features) == ("x86_64", "linux", 7.5, ("ib", "bigmem"))
    assert (n2.free_cpus, n2.arch, n3.state, n3.free_cpus) == (2, None, MachineState.DOWN, 0)


def test_nodes_from_another_site_are_read():
    replies = inventory_replies(torque) | {"nodes": Reply(0, public("torque/pbsnodes-a.txt"))}
    machines = torque.parse_inventory(replies).machines
    assert len(machines) == 5
    assert (machines[0].cpus, machines[0].free_cpus, machines[0].memory_bytes) == (8, 0, 16438604 * 1024)


def test_bare_newlines_in_a_listing_from_another_site_lose_no_job():
    jobs = torque.parse_status(
        Reply(0, "selected: 549159 543984\n" + public("pbspro/qstat-f-raw-newlines.txt"))
    )
    assert len(jobs) == 10
    assert [job.id for job in jobs if job.phase is Phase.ENDED] == ["546437", "543984"]


@pytest.mark.parametrize("name", ["qsub-acl", "qsub-limits"])
def test_refusals_from_another_site_send_the_job_elsewhere(name):
    reply = Reply(1, "", public(f"copyleft/torque/{name}.stderr"))
    assert torque.parse_submit(request(), reply).advice is Advice.ELSEWHERE
