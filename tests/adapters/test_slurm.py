import pytest

from broker.adapters.slurm import Slurm
from broker.model.inventory import MachineState
from broker.model.native import Accepted, Advice, NativeJob, Phase, Reply
from broker.model.resources import Layout
from broker.model.sites import QueueSettings, SiteSettings
from broker.model.states import Cause
from broker.model.units import GIB, MIB
from tests.adapters.recorded import make_request, recorded

slurm = Slurm(SiteSettings(name="a"))


def inventory(adapter=slurm, **outputs):
    replies = dict.fromkeys(adapter.inventory_commands(), Reply(0))
    replies |= {name: recorded("slurm", name) for name in ("nodes", "partitions")}
    return adapter.parse_inventory(replies | {name: Reply(0, text) for name, text in outputs.items()})


@pytest.mark.parametrize(
    ("case", "advice"),
    [("reject-option", Advice.FAIL), ("reject-no-shebang", Advice.FAIL), ("reject-memory", Advice.ELSEWHERE)],
)
def test_permanent_refusals_are_not_retried(case, advice):
    assert slurm.parse_submit(make_request(), recorded("slurm", case)).advice is advice


def test_a_policy_error_without_its_code_sends_the_job_elsewhere():
    _, policy_error = recorded("slurm", "reject-user-limit").stderr.split("\n", 1)
    assert slurm.parse_submit(make_request(), Reply(1, "", policy_error)).advice is Advice.ELSEWHERE


def test_a_clusters_name_is_no_part_of_the_id():
    assert slurm.parse_submit(make_request(), recorded("slurm", "submit-cluster-flag")) == Accepted(("8",))


@pytest.mark.parametrize(
    ("state", "why", "phase", "cause", "reason"),
    [
        ("PENDING", "ReqNodeNotAvail, Reserved", Phase.PENDING, None, "ReqNodeNotAvail, Reserved"),
        ("PENDING", "JobHeldAdmin", Phase.HELD, None, "JobHeldAdmin"),
        (
            "PENDING",
            "launch failed requeued held",
            Phase.STUCK,
            Cause.NOT_STARTED,
            "launch failed requeued held",
        ),
        ("COMPLETING", "None", Phase.RUNNING, None, "COMPLETING"),
        ("NEW_STATE", "None", Phase.RUNNING, None, "NEW_STATE"),
        ("OUT_OF_MEMORY", "OutOfMemory", Phase.ENDED, Cause.MEMORY, "OUT_OF_MEMORY"),
        ("CANCELLED by 1001", "Resources", Phase.ENDED, Cause.CANCELLED, "CANCELLED by 1001"),
    ],
)
def test_states_keep_the_schedulers_words(state, why, phase, cause, reason):
    (job,) = slurm.parse_status(Reply(0, f"7|{state}|short|{why}|tok\n"))
    assert (job.phase, job.cause, job.reason) == (phase, cause, reason)


def test_an_odd_name_does_not_hide_other_jobs():
    listing = "1|RUNNING|short|None|a|\ufffd\nb\n67108863_[2-4:2%1]|PENDING|short|Priority|tok\n"
    jobs = slurm.parse_status(Reply(0, listing))
    assert [(job.id, job.task) for job in jobs] == [("1", 1), ("67108863_2", 2), ("67108863_4", 4)]


def test_jobs_are_listed_by_user_and_history_is_bounded_by_user_and_time():
    assert "--me" in slurm.status_command()
    command = slurm.history_command([NativeJob(id="7_2", name="tok", phase=Phase.RUNNING)], 600)
    assert '--user="$(id -u)" --starttime=now-11minutes --jobs=7 ' in command


@pytest.mark.parametrize("case", ["acct-disabled", "dbd-down-acct"])
def test_accounting_is_optional(case):
    assert slurm.parse_history(recorded("slurm", case)) == []


def test_time_and_memory_are_rounded_up():
    layout = Layout(cpus_per_task=3, memory_per_node=GIB, walltime_s=61, exclusive=True)
    words = slurm.submission(make_request({"memory_per": "cpu"}, layout=layout)).command.split()
    assert {"--time=2", "--mem-per-cpu=342M", "--exclusive"} <= set(words)


def test_a_node_reports_its_free_resources():
    node = (
        "NodeName=g1 Arch=aarch64 CPUAlloc=4 CPUTot=32 CPULoad=N/A Gres=gpu:a100:2(S:0,1),gpu:t4:1,mps:100"
        " GresUsed=gpu:a100:2(IDX:0,1),gpu:t4:0(IDX:N/A) OS=Linux 6.1 #1 SMP RealMemory=1000 AllocMem=400"
        " State={} Partitions=short Reason=was State=IDLE\n"
    )
    (up,) = inventory(nodes=node.format("MIXED+DYNAMIC_NORM")).machines
    assert (up.gpus, up.free_gpus, up.free_cpus) == ({"a100": 2, "t4": 1}, 1, 28)
    assert (up.free_memory_bytes, up.arch, up.os, up.load) == (600 * MIB, "aarch64", "linux", None)
    for state, expected in (("IDLE+DRAIN", MachineState.DRAINING), ("IDLE*", MachineState.DOWN)):
        (machine,) = inventory(nodes=node.format(state)).machines
        assert (machine.state, machine.free_cpus) == (expected, 0)


def test_partitions_of_others_are_left_out_unless_configured():
    outputs = {
        "partitions": "PartitionName=short State=DOWN\nPartitionName=staff AllowGroups=staff State=UP\n"
        "PartitionName=paid AllowAccounts=rich\nPartitionName=ours AllowAccounts=lab,rich\n",
        "groups": "users\n",
        "accounts": "lab\n",
    }
    found = inventory(**outputs)
    assert {queue.name: bool(queue.closed) for queue in found.queues} == {"short": True, "ours": False}
    assert len(found.warnings) == 2
    configured = Slurm(SiteSettings(name="a", queues={"paid": QueueSettings()}))
    assert "paid" in [queue.name for queue in inventory(configured, **outputs).queues]


def test_the_backlog_counts_array_tasks_and_not_held_jobs():
    backlog = "5_[1-10]|short,long|2|Resources\n6|short|8|JobHeldUser\n7|short|1|Priority\n"
    found = inventory(backlog=backlog, config="MaxArraySize            = 1001\n")
    assert [(queue.pending_jobs, queue.pending_cpus) for queue in found.queues] == [(11, 21), (10, 20)]
    assert found.max_array_size == 1000
