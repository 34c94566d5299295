import pytest

from broker.adapters.htcondor import HTCondor
from broker.model.native import Phase, Reply
from broker.model.resources import Layout
from broker.model.sites import SiteSettings
from broker.model.states import Cause
from tests.adapters.recorded import make_request

condor = HTCondor(SiteSettings(name="a"))


def row(status, starts=1, code="undefined", removed="undefined", held="undefined", name="tok"):
    return f"7\t1\t{status}\t2\t{starts}\t{code}\tfalse\t{name}\t{removed}\t{held}\n"


def inventory(*domains):
    slots = "".join(
        f"n{number}\tUnclaimed\t2\t1024\t8.0\t4096\t0\t0.5\tX86_64\tLINUX\t6.1\t{domain}\tTesla T4\t1\t2\n"
        for number, domain in enumerate(domains)
    )
    outputs = {"slots": slots, "features": "", "backlog": "  3 4\n", "config": "lab\n24.0.1\n20000\n500\n"}
    return condor.parse_inventory({name: Reply(0, text) for name, text in outputs.items()})


@pytest.mark.parametrize(
    ("line", "phase", "cause"),
    [
        (row(5, starts=0, code=1), Phase.HELD, None),
        (row(5, code=1), Phase.STUCK, Cause.CANCELLED),
        (row(5, code=34), Phase.STUCK, Cause.MEMORY),
        (row(5, starts=0, code=14, held="Cannot access directory"), Phase.STUCK, Cause.NOT_STARTED),
        (row(3, removed="via condor_rm (by user me)"), Phase.ENDED, Cause.CANCELLED),
        (row(3, removed="SYSTEM_PERIODIC_REMOVE: wall time exceeded"), Phase.ENDED, Cause.TIME_LIMIT),
        (row(9), Phase.RUNNING, None),
    ],
)
def test_holds_and_removals_are_typed(line, phase, cause):
    (job,) = condor.parse_status(Reply(0, line))
    assert (job.id, job.task, job.phase, job.cause) == ("7.1", 2, phase, cause)


def test_one_bad_record_does_not_stop_a_poll():
    assert [job.name for job in condor.parse_status(Reply(0, row(2, name="a\\x\nb") + row(2)))] == ["tok"]


def test_machines_without_the_shared_file_system_are_left_out_with_a_warning():
    found = inventory("lab", "elsewhere")
    (machine,) = found.machines
    assert (machine.cpus, machine.free_cpus, machine.gpus, machine.free_gpus) == (8, 2, {"Tesla T4": 2}, 1)
    assert (found.queues[0].pending_cpus, found.max_array_size) == (12, 500)
    assert "1 of 2 machines share no file system" in found.warnings[0]
    assert inventory("elsewhere").queues[0].closed


def test_gpus_are_requested_by_device_name():
    request = make_request(layout=Layout(gpus_per_node=2, gpu_type="Tesla T4"))
    (text,) = condor.submission(request).files.values()
    assert {"request_GPUs = 2", 'require_gpus = DeviceName == "Tesla T4"'} <= set(text.splitlines())
