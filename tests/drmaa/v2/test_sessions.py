import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from sqlalchemy import create_engine

from broker import drmaa
from broker.drmaa import Capability, Event, JobInfo, JobState
from broker.model.states import Control
from broker.store import queries
from broker.store.drmaa import awaits_reaping
from tests.cli.driver import until
from tests.drmaa.v2.helpers import finish, sh, until_there_is
from tests.system.harness import local_site, running


def test_the_manuals_example_runs(here, capsys):
    manual = (Path(__file__).parents[3] / "docs/drmaa2.md").read_text()
    exec(manual.partition("```python")[2].partition("```")[0], {})
    assert [line.split()[1] for line in capsys.readouterr().out.splitlines()] == ["0"] * 5
    assert here.read("square.4") == "16\n"


def test_a_session_is_created_listed_reopened_and_destroyed(here):
    name = "a/b 'é' %"
    with drmaa.create_job_session(name, "me") as session:
        job = session.run_job(sh("true", submit_as_hold=True))
    assert name in drmaa.get_job_session_names()
    with pytest.raises(drmaa.InvalidArgumentError, match="exists already"):
        drmaa.create_job_session(name)
    for use in (session.get_jobs, session.close, job.get_state):
        with pytest.raises(drmaa.InvalidSessionError, match="closed"):
            use()

    with drmaa.open_job_session(name) as again:
        assert (again.contact, again.get_jobs(), again.get_job_categories()) == ("me", [job], ["brief"])
        drmaa.destroy_job_session(name)
        with pytest.raises(drmaa.InvalidSessionError, match="destroyed"):
            again.get_jobs()
    assert here.client.job(job.id).state == "held"
    for use in (drmaa.open_job_session, drmaa.destroy_job_session):
        with pytest.raises(drmaa.InvalidArgumentError, match="there is no session"):
            use(name)
    with drmaa.create_job_session(name) as successor:
        assert successor.get_jobs() == []


def test_controls_work_only_in_their_states(session, tmp_path):
    def refuses(*controls):
        for control in controls:
            with pytest.raises(drmaa.InvalidStateError):
                control()

    job = session.run_job(until_there_is(tmp_path / "never", submit_as_hold=True))
    assert job.get_state() is JobState.QUEUED_HELD
    refuses(job.suspend, job.resume, job.hold, job.reap)
    with pytest.raises(drmaa.WaitTimeoutError):
        job.wait_started(0.05)
    job.release()
    job.wait_started(90)
    refuses(job.hold, job.release, job.resume)
    job.suspend()
    until(lambda: job.get_state() is JobState.SUSPENDED)
    job.resume()
    until(lambda: job.get_state() is JobState.RUNNING)
    job.terminate()
    info = finish(job)
    assert (info.job_state, info.job_sub_state) == (JobState.FAILED, "cancelled")
    assert (info.exit_status, info.terminating_signal) == (None, "SIGTERM")
    refuses(job.terminate, job.suspend)


def test_a_job_that_can_no_longer_start_ends_a_wait_for_its_start(session):
    job = session.run_job(sh("true", submit_as_hold=True))
    job.terminate()
    for wait in (session.wait_any_started, session.wait_all_started):
        with pytest.raises(drmaa.InvalidStateError, match="without starting"):
            wait([job])
    assert session.wait_any_terminated([job], 0) == job


def test_an_array_keeps_to_max_parallel_and_is_filtered_and_reaped(session, tmp_path):
    began = datetime.now(UTC) - timedelta(seconds=1)
    script = "mkdir alone || exit 99; sleep 0.2; rmdir alone; exit $(($1 - 1))"
    array = session.run_bulk_jobs(sh(script, drmaa.INDEX, job_name=f"part{drmaa.INDEX}"), 1, 6, 2, 1)
    first, second, third = array.jobs
    assert array.get_template().job_name == f"part{drmaa.INDEX}"
    assert [job.name for job in array.jobs] == ["part1", "part3", "part5"]
    assert session.wait_any_terminated(array.jobs) == first
    assert session.wait_all_terminated(reversed(array.jobs)) == array.jobs
    assert [job.get_info().exit_status for job in array.jobs] == [0, 2, 4]

    info = first.get_info()
    assert (info.site, info.slots, info.queue_name.partition("/")[0]) == ("here", 1, "here")
    assert info.submission_time <= info.dispatch_time <= info.finish_time
    filters = [
        (JobInfo(job_state=JobState.FAILED), [second, third]),
        (JobInfo(job_state=JobState.FAILED, exit_status=4), [third]),
        (JobInfo(exit_status=0), [first]),
        (JobInfo(allocated_machines=info.allocated_machines, submission_time=began), array.jobs),
        (JobInfo(allocated_machines=["there/other"]), []),
        (JobInfo(wallclock_time=timedelta(hours=1)), []),
    ]
    assert [(each, session.get_jobs(each)) for each, _ in filters] == filters

    second.reap()
    assert session.get_jobs() == session.get_job_array(array.id).jobs == [first, third]
    with pytest.raises(drmaa.InvalidArgumentError, match="reaped"):
        second.get_info()
    array.reap()
    assert session.get_jobs() == []


def test_a_session_takes_no_job_of_another(session):
    with drmaa.create_job_session() as other:
        array = other.run_bulk_jobs(sh("true", submit_as_hold=True), 1, 2)
    with pytest.raises(drmaa.InvalidArgumentError, match="not of the session"):
        session.wait_any_terminated(array.jobs)
    for id in (array.id, "999999", "last", ""):
        with pytest.raises(drmaa.InvalidArgumentError):
            session.get_job_array(id)


def test_destroying_a_session_ends_its_waits(session):
    job = session.run_job(sh("true", submit_as_hold=True))
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(job.wait_terminated, 90)
        job.get_info()
        drmaa.destroy_job_session(session.name)
        assert isinstance(waiting.exception(), drmaa.InvalidSessionError)


def test_a_destroyed_session_keeps_no_job_from_being_forgotten(session, here):
    def is_kept():
        with create_engine(f"sqlite:///{here.paths.state}/broker.db").connect() as connection:
            return awaits_reaping(connection, queries.by_number(connection, [number])[number])

    number = int(session.run_job(sh("true", submit_as_hold=True)).id)
    assert is_kept()
    drmaa.destroy_job_session(session.name)
    assert not is_kept()


def test_callbacks_hear_each_change_of_state_once_and_only_for_open_sessions(session, here):
    heard = []
    with drmaa.create_job_session() as closed:
        stranger = closed.run_job(sh("true", submit_as_hold=True))
    drmaa.register_event_notification(heard.append)
    try:
        here.client.control(Control.CANCEL, stranger.id)
        array = session.run_bulk_jobs(sh("exit 1", submit_as_hold=True, rerunnable=True), 1, 2)
        array.release()
        until(lambda: sum(each.job_state is JobState.FAILED for each in heard) == 2)
    finally:
        drmaa.register_event_notification(None)
    assert {(each.event, each.session_name) for each in heard} == {(Event.NEW_STATE, session.name)}
    for job in array.jobs:
        states = [each.job_state.name for each in heard if each.job_id == job.id]
        assert states == ["QUEUED_HELD", "QUEUED", "RUNNING", "REQUEUED", "RUNNING", "FAILED"]


def test_a_wait_and_a_callback_outlast_a_killed_daemon(tmp_path, enter):
    heard = []
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker, ThreadPoolExecutor() as threads:
        enter(broker)
        drmaa.register_event_notification(lambda notification: heard.append(notification.job_state.name))
        try:
            with drmaa.create_job_session() as session:
                job = session.run_job(until_there_is(tmp_path / "gate"))
                waiting = threads.submit(finish, job)
                job.wait_started(90)
                broker.kill()
                (tmp_path / "gate").touch()
                broker.client.status()
                assert waiting.result().exit_status == 0
                until(lambda: "DONE" in heard)
        finally:
            drmaa.register_event_notification(None)
        broker.client.status()
    assert heard == ["QUEUED", "RUNNING", "DONE"]


def test_a_callback_that_was_ended_starts_no_daemon(tmp_path, enter, monkeypatch):
    monkeypatch.setattr("broker.client.connection.RESTART_GRACE_S", 0.1)
    monkeypatch.setattr("broker.client.connection.PATIENCE_S", 0.1)
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        enter(broker).client.status()
        before, heard = set(threading.enumerate()), threading.Event()
        drmaa.register_event_notification(lambda _: heard.set())
        [listener] = set(threading.enumerate()) - before
        with drmaa.create_job_session() as session:
            finish(session.run_job(until_there_is(tmp_path)))
            assert heard.wait(60)
        drmaa.register_event_notification(None)
        broker.kill()
        listener.join(60)
        assert not listener.is_alive() and not broker.client.connection.is_up()


def test_monitoring_names_work_in_a_template_and_jobs_of_the_command_line_show(session, here):
    other = here.sh("true", hold=True, name="by-hand")
    with drmaa.open_monitoring_session() as monitor:
        (queue,), (machine,) = monitor.get_all_queues(), monitor.get_all_machines()
        assert (machine.available, machine.machine_os) == (True, drmaa.Os.LINUX)
        assert machine.phys_memory == here.client.machines()[0].memory_bytes // 1024
        for names in ([machine.name], ["here"], [machine.name.removeprefix("here/"), "other"]):
            assert [each.name for each in monitor.get_all_machines(names)] == [machine.name]
        assert monitor.get_all_queues(["there/long"]) == monitor.get_all_queues([]) == []
        (found,) = monitor.get_all_jobs(JobInfo(job_name="by-hand"))
        assert (found.id, found.session_name, found.get_state()) == (other, None, JobState.QUEUED_HELD)
    with pytest.raises(drmaa.InvalidSessionError):
        monitor.get_all_jobs()
    template = sh("true", queue_name=queue.name, candidate_machines=[machine.name])
    template.machine_os, template.machine_arch = machine.machine_os, machine.machine_arch
    assert finish(session.run_job(template)).queue_name == queue.name


def test_capabilities(here):
    assert {each.name for each in Capability if drmaa.supports(each)} == {
        *("CALLBACK", "BULK_JOBS_MAXPARALLEL", "JT_STAGING", "JT_DEADLINE", "JT_MAXSLOTS", "JT_ACCOUNTINGID")
    }
    with pytest.raises(drmaa.UnsupportedOperationError):
        drmaa.create_reservation_session("later")


def test_a_daemon_that_cannot_start_is_a_communication_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BROKER_HOME", str(tmp_path / "file" / "home"))
    with pytest.raises(drmaa.DrmCommunicationError, match="BROKER_HOME"):
        drmaa.open_monitoring_session()
