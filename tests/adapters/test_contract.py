"""What every adapter promises, on the lab's real systems, this host, and stand-ins for the others."""

import pytest

from broker.model.errors import InvalidError
from broker.model.native import Accepted, Advice, Doubtful, Phase, Refused, Reply
from broker.model.resources import Layout
from broker.model.states import Cause
from broker.model.units import GIB, MIB
from tests.adapters.systems import eventually, open_system

SYSTEMS = [
    *(pytest.param(name, marks=pytest.mark.lab) for name in ("slurm", "slurm2", "sge", "condor")),
    *("pbs", "torque", "lsf"),
]
AWKWARD = "a b'c\"d $(touch HACKED) `touch HACKED`;é#*"
# No `exec`: a plain host knows a task by its script's name. Short sleeps leave nothing behind a kill.
LINGER = "for _ in $(seq 300); do sleep 1; done"

on_batch_systems = pytest.mark.parametrize("system", SYSTEMS, indirect=True)


@pytest.fixture(params=[*SYSTEMS, "direct"])
def system(request, tmp_path):
    with open_system(request.param, tmp_path) as opened:
        yield opened


def test_the_system_is_detected(system):
    assert system.run(system.adapter.detect_command).status == 0


@on_batch_systems
def test_nothing_is_detected_without_the_commands(system):
    assert system.run(f"PATH=/nonexistent; {system.adapter.detect_command}").status != 0


def test_the_inventory_is_consistent(system):
    inventory = system.inventory()
    machines = {machine.name: machine for machine in inventory.machines}
    queue = next(queue for queue in inventory.queues if queue.name == system.queue)
    assert queue.machines and set(queue.machines) <= set(machines)
    assert queue.closed is None
    assert queue.max_walltime_s == (None if system.name in ("condor", "direct") else 3600)
    for machine in machines.values():
        assert 0 <= machine.free_cpus <= machine.cpus
        assert machine.memory_bytes > GIB


def test_a_job_knows_its_id_and_hosts_and_has_an_environment(system):
    adapter = system.adapter
    facts = (
        f'echo "{adapter.id_expression}"; echo "$HOME"; echo "$USER"; command -v tar; {adapter.hosts_command}'
    )
    layout = Layout(cpus_per_task=2, memory_per_node=512 * MIB, walltime_s=90)
    request = system.request(f"{{ {facts}; }} >part && mv part facts", layout=layout)
    (id,) = system.start(request)
    seen_id, home, user, tar, *hosts = system.read(request, "facts")
    assert seen_id == id
    assert [home, user] == system.run('echo "$HOME"; echo "$USER"').stdout.splitlines()
    assert tar.endswith("/tar")
    assert len(set(hosts)) == 1
    system.assert_ends(request, id, Cause.EXITED)
    assert set(system.beside(request, "ls").stdout.split()) == {
        "run.sh",
        "facts",
        *adapter.submission(request).files,
    }


def test_an_arrays_tasks_are_found_by_token_and_cancelled_one_by_one(system):
    adapter = system.adapter
    body = f'echo "{adapter.id_expression}" >"task-{adapter.task_expression}"; {LINGER}'
    request = system.request(body, tasks=3)
    ids = system.start(request)
    tasks = dict(zip(ids, (1, 2, 3), strict=True))
    if adapter.has_queue:  # a process takes a moment to show under its name
        assert {id: job.task for id, job in system.status(request).items()} == tasks
    eventually(lambda: {id: job.task for id, job in system.status(request).items()} == tasks)
    assert [system.read(request, f"task-{task}") for task in (1, 2, 3)] == [[id] for id in ids]
    eventually(lambda: system.phases(request) == dict.fromkeys(ids, Phase.RUNNING))

    system.cancel([ids[1]])
    system.assert_ends(request, ids[1], Cause.CANCELLED)
    assert set(system.phases(request)) == {ids[0], ids[2]}

    system.cancel([ids[1], ids[0], ids[2]])  # the first is gone already
    eventually(lambda: not system.phases(request))


def test_a_job_is_suspended_and_resumed_where_owners_may(system):
    if system.adapter.suspend_command(["1"]) is None:
        assert system.adapter.resume_command(["1"]) is None
        return
    request = system.request("echo >started; exec sleep 300")
    ids = system.start(request)
    system.read(request, "started")
    eventually(lambda: system.phases(request) == {ids[0]: Phase.RUNNING})
    system.run(system.adapter.suspend_command(ids))
    eventually(lambda: system.phases(request) == {ids[0]: Phase.SUSPENDED})
    system.run(system.adapter.resume_command(ids))
    eventually(lambda: system.phases(request) == {ids[0]: Phase.RUNNING})


@on_batch_systems
def test_an_unknown_queue_is_refused_by_name(system):
    request = system.request(queue="nosuch")
    if system.name == "condor":
        with pytest.raises(InvalidError, match="no queues"):
            system.submit(request)
    else:
        outcome = system.submit(request)
        assert isinstance(outcome, Refused) and outcome.advice is Advice.ELSEWHERE


def test_awkward_text_in_a_path_stays_text(system):
    request = system.request("echo ran >proof", folder=AWKWARD)
    system.start(request)
    assert system.read(request, "proof") == ["ran"]
    assert not system.run(f"find {system.directory} -name HACKED").stdout


@pytest.mark.parametrize("key", ["account", "qos"])
def test_awkward_text_in_a_setting_stays_text(system, key):
    request = system.request(settings={key: AWKWARD})
    try:
        outcome = system.submit(request)
    except InvalidError as error:
        assert key in str(error)
    else:
        # Only a site that checks neither accepts it.
        assert isinstance(outcome, Accepted) or outcome.advice is not Advice.WAIT
    assert not system.run(f"find {system.directory} -name HACKED").stdout


def test_an_empty_submit_reply_is_doubtful(system):
    request = system.request()
    for reply in (Reply(0), Reply(0, "please wait\n"), Reply(124), Reply(137, "", "Killed\n")):
        assert isinstance(system.adapter.parse_submit(request, reply), Doubtful)
    assert system.adapter.parse_history(Reply(1, "", "no database\n")) == []
