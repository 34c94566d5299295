import pytest

from broker.adapters.base import UnsoundReplyError
from broker.adapters.lsf import Lsf
from broker.model.errors import InvalidError
from broker.model.inventory import MachineState
from broker.model.native import Accepted, Advice, Doubtful, Phase, Reply
from broker.model.sites import SiteSettings
from broker.model.states import Cause
from broker.model.units import GIB, TIB
from tests.adapters.standins.driver import StandIn, inventory_replies, public, request, values_after

lsf = Lsf(SiteSettings(name="alpha"))
WAIT = "LSF is processing your request. Please wait ...\n"


def command(**fields):
    return lsf.submission(request(**fields)).command


def row(state, code="-", ending="-"):
    (job,) = lsf.parse_status(Reply(0, f"7^0^{state}^{code}^normal^{ending}^-^tok1\n"))
    return job


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {"-J": "tok1", "-n": "1", "-R": "span[hosts=1]"}),
        ({"array": 9, "walltime_s": 61}, {"-J": "tok1[1-9]", "-W": "2"}),
        (
            {"nodes": 2, "tasks": 6, "tasks_per_node": 3, "cpus_per_task": 2},
            {"-n": "12", "-R": "span[ptile=6]"},
        ),
        ({"nodes": 4, "tasks": 5, "tasks_per_node": 2}, {"-n": "7", "-R": "span[ptile=2]"}),
        ({"memory_per_node": GIB}, {"-M": "1024MB", "-R": "rusage[mem=1024MB] span[hosts=1]"}),
        (
            {"memory_per_node": 6 * GIB, "cpus_per_task": 4, "memory_per": "cpu", "memory_unit": "GB"},
            {"-M": "2", "-R": "rusage[mem=2] span[hosts=1]"},
        ),
        ({"nodes": 2, "tasks": 2, "memory_per_node": GIB, "memory_per": "job"}, {"-M": "2048MB"}),
        ({"memory_per_node": GIB, "memory_resource": "swp"}, {"-R": "rusage[swp=1024MB] span[hosts=1]"}),
        ({"gpus_per_node": 2, "gpu_type": "TeslaV100"}, {"-gpu": "num=2:gmodel=TeslaV100"}),
        (
            {"gpus_per_node": 2, "gpu_resource": "ngpus_excl_p"},
            {"-R": "rusage[ngpus_excl_p=2] span[hosts=1]"},
        ),
        ({"features": ("ib",), "avoid_hosts": ("c3",)}, {"-R": "select[ib && hname!='c3'] span[hosts=1]"}),
        ({"hosts": ("c1", "c2")}, {"-m": "c1 c2"}),
        (
            {"account": "a b'$c", "qos": "gold", "reservation": "me#1", "submit_args": ("-G", "x y")},
            {"-P": "a b'$c", "-sla": "gold", "-U": "me#1", "-G": "x y"},
        ),
    ],
)
def test_requests_become_options(fields, options):
    assert {flag: values_after(flag, command(**fields))[0] for flag in options} == options


def test_exclusive_nodes_are_asked_for_only_when_wanted():
    assert " -x " in command(exclusive=True)
    assert " -x " not in command()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"parallel_environment": "smp"}, "parallel_environment"),
        ({"gpus_per_node": 1, "gpu_type": "V100", "gpu_resource": "ngpus"}, "gpu_resource"),
        ({"features": ("a] rusage[mem=1",)}, "feature"),
        ({"submit_args": ("-K",)}, "submit_args"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(fields, named):
    with pytest.raises(InvalidError, match=named):
        command(**fields)


def test_notices_before_the_id_do_not_hide_it():
    reply = Reply(0, WAIT * 2 + "Job <81> is submitted to default queue <normal>.\n")
    assert lsf.parse_submit(request(), reply) == Accepted(("81",))
    assert lsf.parse_submit(request(array=2), reply) == Accepted(("81[1]", "81[2]"))


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("User <me>: Pending job threshold reached. Retrying in 60 seconds...", Advice.WAIT),
        ("RUNLIMIT: Cannot exceed queue's hard limit(s). Job not submitted.", Advice.ELSEWHERE),
        ("Name a project.\nRequest aborted by esub. Job not submitted.", Advice.ELSEWHERE),
        ("Jobs here time out after a day.\nRequest aborted by esub. Job not submitted.", Advice.ELSEWHERE),
        ("Bad resource requirement syntax. Job not submitted.", Advice.FAIL),
    ],
)
def test_refusals_are_sorted_and_keep_the_sites_words(words, advice):
    outcome = lsf.parse_submit(request(), Reply(255, "", words))
    assert (outcome.advice, outcome.reason) == (advice, words.replace("\n", " "))


@pytest.mark.parametrize(
    "reply",
    [
        Reply(0, WAIT),
        Reply(124, "", WAIT),
        Reply(255, "", "Failed in an LSF library call. Job not submitted."),
    ],
)
def test_no_id_and_no_clear_refusal_is_doubtful(reply):
    assert isinstance(lsf.parse_submit(request(), reply), Doubtful)


def test_a_bsub_that_never_answers_is_ended_at_the_site(tmp_path):
    site = StandIn(Lsf(SiteSettings(name="alpha", timeout=1)), tmp_path)
    (tmp_path / "bin" / "bsub").write_text("#!/bin/sh\nexec sleep 1000\n")
    assert isinstance(site.submit(), Doubtful)


def test_a_listing_survives_notices_and_awkward_names():
    text = (
        WAIT + "5^3^PEND^-^normal^-^Job slot limit reached;^tok1[3]\n 6^0^RUN^-^long^-^-^a^b\nNo job found\n"
    )
    assert [
        (job.id, job.name, job.task, job.reason, job.queue) for job in lsf.parse_status(Reply(0, text))
    ] == [
        ("5[3]", "tok1", 3, "Job slot limit reached", "normal"),
        ("6", "a^b", 1, "", "long"),
    ]


@pytest.mark.parametrize("reply", [Reply(255, "", "No job found\n"), Reply(0, "No unfinished job found\n")])
def test_no_jobs_is_believed_when_lsf_says_so(reply):
    assert lsf.parse_status(reply) == []


@pytest.mark.parametrize(
    "reply",
    [
        Reply(0),
        Reply(0, WAIT),
        Reply(255, "", "LSF is down. Please wait ...\n"),
        Reply(124, "7^0^RUN^-^normal^-^-^tok1\n"),
        Reply(0, "7^0^RUN^-^normal^-^-^to"),
    ],
)
def test_an_empty_or_truncated_listing_is_unsound(reply):
    with pytest.raises(UnsoundReplyError):
        lsf.parse_status(reply)


@pytest.mark.parametrize("state", ["UNKWN", "ZOMBI", "NOVEL"])
def test_a_job_out_of_contact_may_still_be_running(state):
    assert (row(state).phase, row(state).reason) == (Phase.RUNNING, f"state {state}")


def test_a_hold_is_no_suspension():
    assert [row(state).phase for state in ("PSUSP", "USUSP")] == [Phase.HELD, Phase.SUSPENDED]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (("DONE",), Cause.EXITED),
        (("EXIT", "3"), Cause.EXITED),
        (("EXIT", "137"), Cause.SIGNAL),
        (("EXIT",), None),
        (("EXIT", "140", "TERM_RUNLIMIT: job killed after reaching LSF run time limit"), Cause.TIME_LIMIT),
        (("EXIT", "130", "job killed after reaching LSF memory usage limit"), Cause.MEMORY),
        (("EXIT", "-", "TERM_FORCE_ADMIN"), Cause.CANCELLED),
        (("EXIT", "-", "TERM_PREEMPT"), Cause.PREEMPTED),
    ],
)
def test_an_ended_job_tells_why(fields, cause):
    assert (row(*fields).phase, row(*fields).cause) == (Phase.ENDED, cause)


def test_history_is_read_across_folds():
    fold = "\n" + " " * 21
    text = (
        f"Job <9[2]>, Job Name <tok1[2]>, User <me>, Project <default>, Status <EX{fold}IT>, Queue <long>\n"
        f"Fri Oct  5 17:51:30: Completed <exit>; TERM_MEM{fold}LIMIT: too much.\n\n"
        "Job <10>, Job Name <tok2>, User <me>, Project <default>, Status <DONE>, Queue <long>\n"
    )
    assert [(job.id, job.name, job.cause, job.reason) for job in lsf.parse_history(Reply(0, text))] == [
        ("9[2]", "tok1", Cause.MEMORY, "TERM_MEMLIMIT: too much"),
        ("10", "tok2", Cause.EXITED, ""),
    ]


@pytest.mark.parametrize("reply", [Reply(0), Reply(255, "", "Job <864> is not found\n")])
def test_a_forgotten_job_has_no_history(reply):
    assert lsf.parse_history(reply) == []


def test_queues_have_their_hosts_and_maximum_limits():
    inventory = lsf.parse_inventory(inventory_replies(lsf))
    normal, gpu = inventory.queues
    assert (inventory.version, inventory.max_array_size) == ("10.1.0.14", 4000)
    assert (normal.machines, normal.is_default, normal.closed) == (("c1", "c2", "c3"), True, None)
    assert (normal.max_walltime_s, normal.max_cpus, normal.slots) == (86400, 96, 120)
    assert (normal.pending_jobs, normal.pending_cpus) == (5, 40)
    assert (gpu.name, gpu.machines, gpu.max_walltime_s) == ("gpu_with_a_very_long_name", ("c2", "g1"), None)
    assert gpu.closed == "the queue is Open:Inact_Adm"


def test_machines_join_slots_hardware_and_gpus():
    c1, c2, c3, g1 = lsf.parse_inventory(inventory_replies(lsf)).machines
    assert (c1.free_cpus, c1.memory_bytes, c1.features, c1.arch) == (
        20,
        251.5 * GIB,
        ("avx2", "ib"),
        "x86_64",
    )
    assert (c2.state, c2.free_cpus, c3.state) == (MachineState.DRAINING, 0, MachineState.DOWN)
    assert (g1.cpus, g1.memory_bytes, g1.gpus, g1.free_gpus) == (40, TIB, {"TeslaV100_SXM2_16GB": 2}, 1)


def test_only_queues_and_slots_are_essential():
    replies = inventory_replies(lsf)
    failed = dict.fromkeys(replies, Reply(255, "", "not supported\n"))
    assert len(lsf.parse_inventory(failed | {key: replies[key] for key in ("queues", "slots")}).machines) == 4
    with pytest.raises(UnsoundReplyError, match="bhosts"):
        lsf.parse_inventory(failed | {"queues": replies["queues"]})


@pytest.mark.parametrize(("name", "job_id"), [("bsub", "764254593"), ("bsub-default-queue", "2329803")])
def test_submits_at_other_sites_are_accepted(name, job_id):
    assert lsf.parse_submit(request(), Reply(0, public(f"lsf/{name}.txt"))) == Accepted((job_id,))


@pytest.mark.parametrize(("name", "cause"), [("done", Cause.EXITED), ("killed", Cause.CANCELLED)])
def test_accounting_from_another_site_is_read(name, cause):
    (job,) = lsf.parse_history(Reply(0, public(f"copyleft/lsf/bacct-l-{name}.txt")))
    assert (job.cause, job.queue) == (cause, "pub.1h")


def test_the_display_table_is_not_taken_for_a_listing():
    with pytest.raises(UnsoundReplyError):
        lsf.parse_status(Reply(0, public("lsf/bjobs-please-wait.txt")))
