"""The .json fixtures are replies of a real OpenPBS 23.06, less each job's Variable_List."""

import json

import pytest

from broker.adapters.base import UnsoundReplyError
from broker.adapters.pbs import Pbs
from broker.model.errors import InvalidError
from broker.model.inventory import MachineState
from broker.model.native import Accepted, Advice, Doubtful, Phase, Refused, Reply
from broker.model.sites import SiteSettings
from broker.model.states import Cause
from broker.model.units import GIB
from tests.adapters.standins.driver import FIXTURES, inventory_replies, public, request, values_after

pbs = Pbs(SiteSettings(name="alpha", gpu_resource="ngpus:gpu_model"))


def recorded(name):
    recording = json.loads((FIXTURES / "pbs" / f"{name}.json").read_text())
    return Reply(recording["exit"], recording["stdout"], recording["stderr"])


def listing(selected, stdout, status=0, stderr=""):
    return pbs.parse_status(Reply(status, f"selected: {selected}\n{stdout}", stderr))


def record(job_id, **attributes):
    return (
        f"Job Id: {job_id}\n" + "".join(f"    {key} = {value}\n" for key, value in attributes.items()) + "\n"
    )


def command(**fields):
    return pbs.submission(request(**fields)).command


@pytest.mark.parametrize(
    ("fields", "demands"),
    [
        ({}, ["select=1:ncpus=1:mpiprocs=1:ompthreads=1"]),
        (
            {"nodes": 3, "tasks": 7, "tasks_per_node": 3, "cpus_per_task": 2, "exclusive": True},
            [
                "select=1:ncpus=6:mpiprocs=3:ompthreads=2+2:ncpus=4:mpiprocs=2:ompthreads=2",
                "place=scatter:exclhost",
            ],
        ),
        (
            {"memory_per_node": GIB + 1, "features": ("ib", "cpu=rome"), "walltime_s": 360_061},
            ["select=1:ncpus=1:mpiprocs=1:ompthreads=1:mem=1025mb:ib=True:cpu=rome", "walltime=100:01:01"],
        ),
        (
            {"gpus_per_node": 2, "gpu_type": "a100", "gpu_resource": "ngpus:gpu_model"},
            ["select=1:ncpus=1:mpiprocs=1:ompthreads=1:ngpus=2:gpu_model=a100"],
        ),
        (
            {"hosts": ("c1", "c2"), "avoid_hosts": ("c1",)},
            ["select=1:ncpus=1:mpiprocs=1:ompthreads=1:host=c2"],
        ),
        (
            {"cpus_per_task": 4, "memory_per_node": 4 * GIB, "memory_resource": "pmem"},
            ["select=1:ncpus=4:mpiprocs=1:ompthreads=4", "pmem=1024mb"],
        ),
    ],
)
def test_resources_become_chunks(fields, demands):
    assert values_after("-l", command(**fields)) == demands


def test_only_a_plain_job_can_forbid_reruns():
    assert (values_after("-r", command()), values_after("-J", command())) == (["n"], [])
    assert (values_after("-r", command(array=3)), values_after("-J", command(array=3))) == ([], ["1-3"])


def test_a_reservation_is_submitted_to_as_a_queue():
    assert values_after("-q", command(reservation="R26.head")) == ["R26"]


def test_account_and_submit_args_stay_text():
    words = command(account="a b'$(c)", submit_args=("-P", "x; y"))
    assert (values_after("-A", words), values_after("-P", words)) == (["a b'$(c)"], ["x; y"])


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"qos": "high"}, "qos"),
        ({"parallel_environment": "smp"}, "parallel_environment"),
        ({"mpi_environment": "mpi"}, "mpi_environment"),
        ({"memory_unit": "MB"}, "memory_unit"),
        ({"memory_per_node": GIB, "memory_per": "job"}, "memory_per"),
        ({"gpus_per_node": 1, "gpu_type": "a100"}, "gpu_resource"),
        ({"features": ("ib:ncpus=99",)}, "feature"),
        ({"features": ("ib+9",)}, "feature"),
        ({"nodes": 2, "hosts": ("c1",)}, "more hosts"),
        ({"submit_args": ("-Nmine",)}, "submit_args"),
        ({"submit_args": ("-W", "block=true")}, "submit_args"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(fields, named):
    with pytest.raises(InvalidError, match=named):
        command(**fields)


def test_the_ids_of_an_array_are_opaque_strings():
    outcome = pbs.parse_submit(request(array=2), recorded("submit-array"))
    assert outcome == Accepted(("1014[1].node1", "1014[2].node1"))


def test_notices_before_the_id_do_not_hide_it():
    reply = Reply(0, "Your balance is\n12 hours\n7.head.example.org\n", "qsub: warning: no project\n")
    assert pbs.parse_submit(request(), reply) == Accepted(("7.head.example.org",))


@pytest.mark.parametrize(
    ("reply", "advice", "words"),
    [
        (recorded("reject-user-limit"), Advice.WAIT, "per-user limit"),
        (recorded("down-submit"), Advice.WAIT, "cannot connect"),
        (recorded("reject-queue"), Advice.ELSEWHERE, "Unknown queue"),
        (recorded("reject-time"), Advice.ELSEWHERE, "resource limits"),
        (recorded("reject-resource"), Advice.ELSEWHERE, "Unknown resource"),
        (recorded("reject-array-size"), Advice.ELSEWHERE, "size limit"),
        (Reply(32, "", "qsub: Please name a project with -P\n"), Advice.ELSEWHERE, "name a project"),
        (Reply(32, "", "qsub: illegal day for this queue\n"), Advice.ELSEWHERE, "illegal day"),
        (recorded("reject-option"), Advice.FAIL, "invalid option"),
    ],
)
def test_refusals_are_sorted_and_keep_the_sites_words(reply, advice, words):
    outcome = pbs.parse_submit(request(), reply)
    assert isinstance(outcome, Refused)
    assert outcome.advice is advice
    assert words in outcome.reason


@pytest.mark.parametrize(
    "reply",
    [
        recorded("hung-submit"),
        Reply(183, "", "qsub: End of File\n"),
        Reply(0),
        Reply(1, "7.head\n", "qsub: Unknown queue\n"),
        Reply(0, "7[].head\n"),
    ],
)
def test_an_unclear_submit_is_doubtful(reply):
    assert isinstance(pbs.parse_submit(request(), reply), Doubtful)


def test_each_task_of_an_array_is_listed_with_its_phase():
    assert [
        (job.id, job.name, job.task, job.phase, job.cause)
        for job in pbs.parse_status(recorded("status-arrays"))
    ] == [
        ("15[1].node1", "tok1", 1, Phase.RUNNING, None),
        ("15[2].node1", "tok1", 2, Phase.PENDING, None),
        ("15[3].node1", "tok1", 3, Phase.ENDED, None),  # deleted while queued, yet with Exit_status 0
        ("16[1].node1", "tok2", 1, Phase.HELD, None),
        ("16[2].node1", "tok2", 2, Phase.HELD, None),
        ("17[1].node1", "tok3", 1, Phase.STUCK, Cause.REFUSED),
        ("17[2].node1", "tok3", 2, Phase.STUCK, Cause.REFUSED),
        ("18.node1", "tok4", 1, Phase.SUSPENDED, None),
    ]


def test_a_job_that_finishes_during_the_poll_does_not_fail_it():
    finished = recorded("status-finished-text")
    jobs = listing(
        "1002.node1 1012.node1", recorded("status-running-text").stdout, finished.status, finished.stderr
    )
    assert [(job.id, job.name) for job in jobs] == [("1012.node1", "tok-run-0123456789abcdef")]


def test_an_account_without_jobs_has_an_empty_listing():
    assert listing("", "") == []


@pytest.mark.parametrize(
    "reply",
    [
        Reply(162, "", "qselect: cannot connect to server head (errno=15010)\n"),
        Reply(255, "selected: 1.head\n", "qstat: cannot connect to server head (errno=15010)\n"),
        Reply(0),
        Reply(0, "selected: 1.head 2.head\n" + record("1.head", job_state="R")),
        Reply(153, "selected: 1.head 12.head\n", "qstat: Unknown Job Id 12.head\n"),
        Reply(0, "selected: 1.head\nJob Id: 1.head\n    Job_Name = to"),
    ],
)
def test_an_incomplete_listing_is_unsound(reply):
    with pytest.raises(UnsoundReplyError):
        pbs.parse_status(reply)


def test_one_bad_record_does_not_stop_a_poll():
    awkward = record("1.head", Job_Name='a\\"\x0c', job_state="Q", Variable_List="F=() {\n  job_state = F\n}")
    jobs = listing("1.head 2.head 3.head", awkward + record("2.head") + record("3.head", job_state="Z"))
    assert [(job.phase, job.reason) for job in jobs] == [
        (Phase.PENDING, ""),
        (Phase.RUNNING, "state not given"),
        (Phase.RUNNING, "state Z"),
    ]


def test_long_ids_and_folded_names_are_read_in_full():
    job_id = "123456789012[100000].a-very-long-server-name.cluster.example.org"
    (job,) = listing(job_id, record(job_id, Job_Name="tok\n\t123", job_state="R"))
    assert (job.id, job.name, job.task) == (job_id, "tok123", 100000)


@pytest.mark.parametrize(
    ("attributes", "phase"),
    [
        ({"Hold_Types": "u"}, Phase.HELD),
        ({"Hold_Types": "s", "depend": "afterok:1.head"}, Phase.PENDING),
        ({"Hold_Types": "s", "comment": "job held, too many failed attempts to run"}, Phase.STUCK),
    ],
)
def test_holds_are_told_apart(attributes, phase):
    assert listing("2.head", record("2.head", job_state="H", **attributes))[0].phase is phase


def test_history_gives_causes_despite_an_unknown_id():
    assert [job.cause for job in pbs.parse_history(recorded("history"))] == [
        Cause.EXITED,
        Cause.EXITED,
        Cause.SIGNAL,
        Cause.TIME_LIMIT,
        Cause.CANCELLED,
    ]


@pytest.mark.parametrize(
    ("status", "cause"),
    [(-27, Cause.MEMORY), (-20, Cause.NODE_FAILURE), (-10, Cause.NOT_STARTED), (-11, None)],
)
def test_negative_exit_statuses_are_not_read_as_torques(status, cause):
    assert pbs.parse_history(Reply(0, record("1.head", job_state="F", Exit_status=status)))[0].cause is cause


def test_a_site_without_history_gives_none():
    assert pbs.parse_history(Reply(0, "", "qstat: PBS is not configured to maintain job history\n")) == []


def test_an_array_is_cancelled_in_ranges():
    ids = ["9.head", *(f"12[{task}].head" for task in (*range(1, 201), 300))]
    assert "in 9.head '12[1-200].head' '12[300].head';" in pbs.cancel_command(ids)


def test_queues_follow_routes_and_node_assignments():
    inventory = pbs.parse_inventory(inventory_replies(pbs))
    assert (inventory.version, inventory.max_array_size) == ("2022.1.3", 10000)
    assert [
        (queue.name, queue.machines, queue.is_default, queue.closed, queue.max_walltime_s, queue.pending_jobs)
        for queue in inventory.queues
    ] == [
        ("any", ("c1", "c2"), True, None, 120 * 3600, 7),
        ("large", ("c1", "c2"), False, "the queue is not started", 120 * 3600, 2),
        ("gpu", ("g1",), False, None, None, 0),
    ]
    assert (inventory.queues[0].max_cpus, inventory.queues[0].max_nodes) == (512, None)


def test_machines_report_their_free_resources():
    c1, c2, c3, g1 = pbs.parse_inventory(inventory_replies(pbs)).machines
    assert (c1.cpus, c1.free_cpus, c1.free_memory_bytes) == (64, 54, 263842732 * 1024 - 4 * GIB)
    assert c1.features == ("Qlist=small", "Qlist=large", "infiniband")
    assert (c2.state, c2.free_cpus) == (MachineState.UP, 0)
    assert (c3.state, c3.cpus) == (MachineState.DOWN, 64)
    assert (g1.state, g1.gpus, g1.free_gpus) == (MachineState.DRAINING, {"a100": 4}, 0)


@pytest.mark.parametrize("failed", ["server", "queues", "nodes"])
def test_a_failed_command_spoils_the_inventory(failed):
    with pytest.raises(UnsoundReplyError, match="Connection refused"):
        pbs.parse_inventory(inventory_replies(pbs) | {failed: Reply(1, "", "Connection refused\n")})


def test_a_listing_from_another_site_is_read():
    jobs = listing("68350.mycluster 74165.mycluster", public("pbspro/qstat-f.txt"))
    assert [job.phase.value for job in jobs].count("running") == 2
    assert [job.id for job in jobs[:2]] == ["68350.mycluster", "68351.mycluster"]
    assert len(jobs) == 6
