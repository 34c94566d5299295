"""Slurm's limits, filters and kinds of partition. Recordings that name a version are of a real controller."""

import pytest

from broker.adapters.base import UnsoundReplyError
from broker.adapters.slurm import Slurm
from broker.model.inventory import MachineState
from broker.model.native import Advice, Doubtful, Limit, Phase, Reply
from broker.model.sites import Machines, QueueSettings, SiteSettings
from broker.model.states import Cause
from broker.model.units import GIB
from tests.adapters.recorded import make_request, recorded
from tests.adapters.systems import eventually, open_system
from tests.adapters.test_slurm import inventory, slurm

FAILED = "sbatch: error: Batch job submission failed: "
POLICY = f"{FAILED}Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
CLOUD = {name: recorded("slurm", f"cloud-{name}").stdout for name in ("nodes", "partitions")}


def pending(why, queue="short"):
    (job,) = slurm.parse_status(Reply(0, f"7|PENDING|{queue}|{why}|tok\n"))
    return job


def submit(stderr):
    return slurm.parse_submit(make_request(), Reply(1, "", f"{stderr}\n"))


def queues_with(trait, **outputs):
    return {queue.name for queue in inventory(**outputs).queues if getattr(queue, trait)}


@pytest.mark.parametrize(
    "why",
    [
        *("QOSMaxWallDurationPerJobLimit", "QOSMaxGRESPerJob", "QOSMaxMemoryPerNode", "QOSMinGRES"),
        *("AssocMaxCpuMinutesPerJobLimit", "AssocMaxMemPerNode", "QOSMinCpuNotSatisfied", "QOSNotAllowed"),
        *("AccountNotAllowed", "PartitionConfig", "BadConstraints", "MaxMemPerLimit", "InvalidQOS"),
        "Job's QOS not permitted to use this partition (gpu allows high not normal)",
        "uid 1001 not in group permitted to use this partition (staff). groups allowed: staff",
    ],
)
def test_permanent_pending_reasons_make_a_job_stuck(why):
    assert (pending(why).can_never_start, pending(why).reason) == (True, why)
    assert not pending(why, queue="short,long").can_never_start


@pytest.mark.parametrize(
    ("why", "limit"),
    [
        *(
            (why, Limit.USER)
            for why in ("QOSMaxCpuPerUserLimit", "QOSMaxJobsPerUserLimit", "QOSMaxGRESPerUser")
        ),
        *((why, Limit.GROUP) for why in ("QOSGrpCpuLimit", "AssocMaxJobsLimit", "MaxCpuPerAccount")),
        *(
            (why, None)
            for why in ("Resources", "PartitionDown", "InvalidAccount", "ReqNodeNotAvail, Reserved")
        ),
    ],
)
def test_temporary_pending_reasons_leave_a_job_pending(why, limit):
    assert (pending(why).phase, pending(why).limit) == (Phase.PENDING, limit)


def test_a_recorded_listing_tells_barred_jobs_from_booting_and_ended_ones():
    jobs = slurm.parse_status(recorded("slurm", "status-never-starts"))
    assert {job.reason for job in jobs if job.can_never_start} == {"PartitionTimeLimit", "PartitionNodeLimit"}
    assert [job.id for job in jobs if job.is_booting] == ["5"]


@pytest.mark.parametrize(
    ("stderr", "advice", "limit"),
    [
        (recorded("slurm", "reject-cli-filter").stderr, Advice.ELSEWHERE, None),
        (recorded("slurm", "reject-user-limit").stderr, Advice.WAIT, Limit.USER),
        (f"sbatch: error: AssocGrpSubmitJobsLimit\n{POLICY}", Advice.WAIT, Limit.GROUP),
        (f"sbatch: error: MaxSubmitJobsPerAccount\n{POLICY}", Advice.WAIT, Limit.GROUP),
        (f"sbatch: error: name an account and try again\n{FAILED}Unspecified error", Advice.ELSEWHERE, None),
        (f"sbatch: error: your grant has timed out\n{FAILED}Unspecified error", Advice.ELSEWHERE, None),
        (f"sbatch: error: too busy, come back later\n{FAILED}Unspecified error", Advice.WAIT, Limit.UNKNOWN),
        (f"{FAILED}Resource temporarily unavailable", Advice.WAIT, None),
        (f"{FAILED}System submissions disabled", Advice.WAIT, None),
        (f"{FAILED}Rate limit exceeded, please retry later", Advice.WAIT, None),
    ],
)
def test_a_filters_words_are_not_taken_for_slurms_own(stderr, advice, limit):
    refusal = submit(stderr)
    assert (refusal.advice, refusal.limit) == (advice, limit)
    assert stderr.partition("\n")[0] in refusal.reason


def test_only_an_unrecognised_error_can_become_a_permanent_refusal():
    assert submit("Your budget is spent.") == Doubtful("Your budget is spent.", Limit.UNKNOWN)
    assert slurm.parse_submit(make_request(), recorded("slurm", "hung-submit")).limit is None


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ("PreemptType = preempt/partition_prio", {"low"}),
        ("PreemptType = (null)", set()),
        ("PreemptType = preempt/qos\nPreemptedQos = ,scavenger,,spot", {"apart"}),
    ],
)
def test_a_partition_is_preemptible_only_if_something_can_preempt_it(config, expected):
    nodes = "NodeName=n1 Partitions=high,low,safe\nNodeName=n2 Partitions=apart\n"
    partitions = (
        "PartitionName=high PriorityTier=9 PreemptMode=GANG,REQUEUE Hidden=YES\n"
        "PartitionName=low PriorityTier=1 PreemptMode=GANG,REQUEUE AllowQos=normal,spot\n"
        "PartitionName=safe PriorityTier=1 PreemptMode=OFF AllowQos=ALL\n"
        "PartitionName=apart PriorityTier=1 PreemptMode=REQUEUE AllowQos=scavenger\n"
    )
    assert queues_with("preemptible", nodes=nodes, partitions=partitions, config=config) == expected


def test_whole_node_partitions_are_known_in_both_spellings():
    partitions = (
        "PartitionName=old OverSubscribe=EXCLUSIVE\nPartitionName=new Exclusive=NODE OverSubscribe=NO\n"
        "PartitionName=shared Exclusive=USER OverSubscribe=NO\n"
    )
    assert queues_with("whole_nodes", partitions=partitions) == {"old", "new"}


@pytest.mark.parametrize(
    ("version", "accounts", "usable"),
    [
        ("24.11.5", "lab\nlab|physics\nphysics|root\n", {"allows"}),
        ("22.05.8", "lab\nlab|physics\nphysics|root\n", {"denies"}),
        ("24.11.5", "lab\nart\nlab|physics\nart|root\nphysics|root\n", {"allows", "denies"}),
        ("24.11.5", "lab\n", {"allows", "denies"}),
    ],
)
def test_a_parent_account_allows_and_denies_its_children(version, accounts, usable):
    partitions = "PartitionName=allows AllowAccounts=physics\nPartitionName=denies DenyAccounts=physics\n"
    assert (
        queues_with("name", partitions=partitions, accounts=accounts, config=f"SLURM_VERSION = {version}")
        == usable
    )


def test_nodes_that_boot_or_are_switched_off_are_capacity_but_not_room():
    found = inventory(**CLOUD)
    assert [(each.state, each.cpus, each.free_cpus) for each in found.machines] == [
        (MachineState.UP, 4, 0)
    ] * 3
    assert all(queue.boots_nodes for queue in found.queues)
    broken = inventory(**CLOUD | {"nodes": CLOUD["nodes"].replace("IDLE+CLOUD", "DOWN+CLOUD")})
    assert broken.machines[1].state is MachineState.DOWN


@pytest.mark.parametrize("state", ["IDLE+PLANNED", "IDLE+BLOCKED"])
def test_a_node_that_is_kept_for_another_job_has_no_room(state):
    (machine,) = inventory(nodes=f"NodeName=n CPUTot=8 Gres=gpu:2 State={state} Partitions=short\n").machines
    assert (machine.state, machine.free_cpus, machine.free_gpus) == (MachineState.UP, 0, 0)


def test_a_partition_whose_nodes_have_one_megabyte_does_not_schedule_memory():
    assert queues_with("schedules_memory", **CLOUD) == set()
    assert "RealMemory=1" in inventory(**CLOUD).warnings[0]
    assert queues_with("schedules_memory") == {"short", "long"}


@pytest.mark.parametrize(
    ("used", "free"),
    [
        ("gpu:a100:1(IDX:3),shard:a100:3(2/4,1/4,0/4,-/4)", 1),
        ("gpu:a100:0(IDX:N/A),shard:a100:0(0/4,0/4,0/4,0/4)", 4),
        ("gpu:a100:0(IDX:N/A),shard:5", 2),
    ],
)
def test_a_gpu_that_serves_shards_is_taken(used, free):
    node = f"NodeName=g CPUTot=8 Gres=gpu:a100:4,shard:a100:16 GresUsed={used} State=MIXED Partitions=short\n"
    assert inventory(nodes=node).machines[0].free_gpus == free


def private_inventory(hidden, **settings):
    adapter = Slurm(SiteSettings(name="a", **settings))
    replies = dict.fromkeys(adapter.inventory_commands(), Reply(0))
    replies |= {
        "config": Reply(0, f"PrivateData = jobs,{hidden}\n"),
        "partitions": Reply(0, CLOUD["partitions"]),
    }
    return adapter.parse_inventory(
        replies | dict.fromkeys(("nodes", hidden), recorded("slurm", f"private-{hidden}"))
    )


@pytest.mark.parametrize(("hidden", "max_walltime_s"), [("nodes", 3600), ("partitions", None)])
def test_the_config_describes_what_private_data_hides(hidden, max_walltime_s):
    with pytest.raises(
        UnsoundReplyError, match=rf"PrivateData=jobs,{hidden}.*sites.a.queues.NAME.*machines ="
    ):
        private_inventory(hidden)
    found = private_inventory(
        hidden, queues={"cloud": QueueSettings(machines=Machines(count=2, cpus=4, memory=GIB))}
    )
    (queue,) = (queue for queue in found.queues if queue.machines)
    assert (queue.name, queue.max_walltime_s, queue.hides_backlog) == ("cloud", max_walltime_s, True)
    assert [(each.cpus, each.free_cpus, each.memory_bytes) for each in found.machines] == [(4, 0, GIB)] * 2


@pytest.mark.lab
def test_every_command_goes_to_the_named_cluster():
    with open_system("slurm2", cluster="nosuch") as system:
        adapter, request = system.adapter, system.request()
        assert "nosuch" in system.submit(request).reason
        inventory_commands = adapter.inventory_commands()
        for command in (
            *(inventory_commands[name] for name in inventory_commands.keys() - {"groups"}),
            adapter.status_command(),
            adapter.cancel_command(["67108863"]),
        ):
            assert "nosuch" in system.run(command).stderr, command
    with open_system("slurm2", cluster="slurm2") as system:
        (id,) = system.start(request := system.request())
        assert eventually(lambda: system.history(request, id)).cause is Cause.EXITED
        system.adapter = adapter
        assert not system.history(request, id)
