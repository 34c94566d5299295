"""DRMAA's rules, against a real daemon."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.driver import gated, until
from tests.drmaa.wire import ALL, ANY, HOLD, RELEASE, RESUME, SUSPEND, TERMINATE, Session, counted, post
from tests.system.harness import Installation, local_site, running

ON_HOLD, RUNNING, SUSPENDED, DONE, FAILED = 0x12, 0x20, 0x22, 0x30, 0x40
HELD = {"js_state": "drmaa_hold"}


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    directory = tmp_path_factory.mktemp("drmaa")
    with running(directory, {"here": local_site(directory)}, categories={"pair": "--cpus 2"}) as broker:
        yield broker


@pytest.fixture
def session(daemon, tmp_path):
    return Session(Installation(daemon.home, tmp_path))


@pytest.mark.parametrize(
    ("script", "attributes", "status", "ending"),
    [
        ("exit 0", {}, DONE, ("exited", "0", "")),
        ("exit 137", {}, FAILED, ("exited", "137", "")),
        ("kill -SEGV $$", {}, FAILED, ("signaled", "0", "SIGSEGV")),
        ("exit 0", {"input_path": ":missing"}, FAILED, ("aborted", "0", "")),
        ("exit 0", {"wd": "/no/such/place"}, FAILED, ("aborted", "0", "")),
        ("exit 0", {"native_specification": "--staged --out missing"}, FAILED, ("unknown", "0", "")),
    ],
)
def test_a_wait_reports_how_a_job_ended_only_once(session, script, attributes, status, ending):
    job = session.run("sh", "-c", script, **attributes)
    assert session.wait(job) == (job, *ending)
    assert session.status(job) == status
    assert session.refusal("wait", job, 0)[0] == 18


def test_usage_has_the_names_that_clients_read(session):
    usage = dict(each.split("=", 1) for each in session("wait", session.run("true"), -1)[4:])
    assert float(usage["submission_time"]) <= float(usage["start_time"]) <= float(usage["end_time"])
    assert (usage["site"], usage["exit_status"], usage["slots"]) == ("here", "0", "1")
    assert float(usage["ru_wallclock"]) >= 0


def test_a_bulk_job_has_its_directories_streams_and_variables(session, tmp_path):
    for name in ("1", "4", "logs"):
        (tmp_path / name).mkdir()
    script = 'echo "$JOB_ID $SGE_TASK_ID $NSLOTS $WORD ${PWD##*/} $PATH"; echo "$SGE_STDERR_PATH" >&2'
    template = session.job(
        *("sh", "-c", script),
        environ=["PATH=/bin:/mine", "LATIN=\udce9"],
        wd="$drmaa_incr_ph$",
        job_name="sweep",
        job_category="pair",
        v_env=["WORD=$(a) 'b'", "BASH_FUNC_module%%=() { :; }"],
        output_path=f":{tmp_path}/logs",
        error_path=f":{tmp_path}/logs",
    )
    ids = session("run_bulk_jobs", *template, 1, 5, 3)
    number = ids[0].partition(".")[0]
    assert ids == [f"{number}.1", f"{number}.4"]
    session("synchronize", *counted([ALL]), -1, 0)
    assert (tmp_path / f"logs/sweep.o{ids[1]}").read_text() == f"{number} 4 2 $(a) 'b' 4 /bin:/mine\n"
    errors = tmp_path / f"logs/sweep.e{ids[1]}"
    assert errors.samefile(errors.read_text().strip())


def test_streams_go_beside_the_job_by_default(session, tmp_path):
    session.wait(job := session.run("sh", "-c", "echo out; echo err >&2"))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        f"sh.o{job}": "out\n",
        f"sh.e{job}": "err\n",
    }


def test_transferred_streams_are_copied(session, tmp_path):
    (tmp_path / "in").write_text("text\n")
    job = session.run(
        *("sh", "-c", 'cat; echo "$BROKER_STDOUT" >&2'),
        transfer_files="io",
        input_path="localhost:in",
        output_path=":$drmaa_wd_ph$/out",
        error_path="anywhere:where",
    )
    assert session.wait(job)[1:3] == ("exited", "0")
    assert (tmp_path / "out").read_text() == "text\n"
    assert "/spool/" in (tmp_path / "where").read_text()


def test_a_staged_job_takes_its_program_and_inputs_along(session, tmp_path):
    (tmp_path / "in").write_text("text\n")
    (tmp_path / "copy.sh").write_text("#!/bin/sh\ncp in out; pwd\n")
    job = session.run("./copy.sh", native_specification="--staged --in in --out out", output_path=":log")
    assert session.wait(job)[1:3] == ("exited", "0")
    assert (tmp_path / "out").read_text() == "text\n"
    assert "/spool/" in (tmp_path / "log").read_text()


def test_controls_and_their_wrong_states(session, tmp_path):
    job = session.run(*gated(tmp_path / "gate"), **HELD)
    assert session.status(job) == ON_HOLD
    session("control", job, HOLD)
    assert [session.refusal("control", job, action)[0] for action in (RESUME, SUSPEND)] == [19, 20]
    session("control", ALL, RELEASE)
    until(lambda: session.status(job) == RUNNING)
    assert [session.refusal("control", job, action)[0] for action in (HOLD, RELEASE)] == [21, 22]
    session("control", job, SUSPEND)
    until(lambda: session.status(job) == SUSPENDED)
    session("control", job, RESUME)
    assert session.again() == (0, [])
    until(lambda: session.status(job) == RUNNING)
    session("control", job, TERMINATE)
    assert session.wait(job) == (job, "signaled", "0", "SIGTERM")
    session("control", job, TERMINATE)


def test_waits_for_any_job_give_each_job_to_one_thread(session):
    ids = session("run_bulk_jobs", *session.job("true"), 1, 8, 1)
    ids += session("run_bulk_jobs", *session.job("true", **HELD), 1, 3, 1)
    session("control", ids[-1].partition(".")[0], TERMINATE)
    ids.append(session.run("true"))

    def drain(_):
        own = Session(session.broker, session.contact)
        return [fields[0] for number, fields in iter(lambda: own.attempt("wait", ANY, -1), nothing_left)]

    nothing_left = (18, ["the session has no job left to wait for"])
    with ThreadPoolExecutor(4) as pool:
        assert sorted(job for jobs in pool.map(drain, range(4)) for job in jobs) == sorted(ids)


def test_a_timeout_reaps_nothing_and_counts_from_the_first_try(session):
    job = session.run("true", **HELD)
    assert session.refusal("synchronize", *counted([job]), 0, 1)[0] == 23
    assert session.refusal("wait", ANY, 0)[0] == 23
    session.last = "wait", session.last[1].removesuffix(b"0\0") + b"3600\0"
    assert session.again(3600_000)[0] == 23
    session("control", job, TERMINATE)
    assert session.wait(ANY) == (job, "aborted", "0", "")


def test_synchronize_reaps_only_when_asked(session):
    kept, disposed = session.run("true"), session.run("true")
    session("synchronize", *counted([kept]), -1, 0)
    session("synchronize", *counted([disposed, "999999"]), -1, 1)
    assert session.wait(ANY, 0)[0] == kept
    assert session.refusal("wait", ANY, -1)[0] == 18


def test_a_large_bulk_job_is_reaped_in_part_and_then_as_a_whole(session):
    ids = session("run_bulk_jobs", *session.job("true", **HELD), 1, 20_000, 1)
    session("control", ALL, TERMINATE)
    assert [session.wait(ANY)[0] for _ in range(2)] == ids[:2]
    session("synchronize", *counted([ALL]), -1, 1)
    assert session.refusal("wait", ANY, 0)[0] == 18


def test_sessions_keep_to_their_own_jobs(session):
    job, other = session.run("true", **HELD), Session(session.broker)
    other("control", ALL, TERMINATE)
    other("synchronize", *counted([job]), 0, 1)
    assert other.refusal("wait", job, 0) == (18, f"job {job} is not of this session; open {session.contact}")
    assert other.status(job) == ON_HOLD


def test_exit_ends_only_the_waits_of_its_own_handle(session):
    session.run("true", **HELD)
    reopened = Session(session.broker, session.contact)
    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(session.refusal, "wait", ANY, -1)
        session("exit")
        assert blocked.result()[0] == 5
    assert reopened.refusal("wait", ANY, 0)[0] == 23


def test_a_call_whose_reply_was_lost_gives_the_same_after_a_crash(tmp_path):
    with running(tmp_path, {"here": local_site(tmp_path)}) as broker:
        submitter = Session(broker)
        waiter = Session(broker, submitter.contact)
        job = submitter.run("sh", "-c", "exit 3")
        reply = waiter.attempt("wait", ANY, -1)
        broker.kill()
        broker.client.connection.ensure_daemon()
        assert submitter.again() == (0, [job])
        assert waiter.again() == reply
        assert waiter.refusal("wait", ANY, -1)[0] == 18


@pytest.mark.parametrize(
    ("call", "number", "words"),
    [
        (("init", "slurm://x"), 7, "session=NAME"),
        (("job_ps", "twelve"), 4, "not a job id"),
        (("job_ps", "999999"), 18, "no job 999999"),
        (("control", "999999", TERMINATE), 18, "no job 999999"),
        (("control", ALL, 9), 4, "DRMAA_CONTROL_"),
        (("wait", ANY, -2), 4, "timeout"),
        (("check_attribute", "drmaa_jobname", 0, 1, "x"), 4, "did you mean drmaa_job_name?"),
        (("check_attribute", "drmaa_v_argv", 0, 1, "x"), 4, "vector"),
        (("check_attribute", "drmaa_join_files", 0, 1, "maybe"), 14, "drmaa_join_files"),
        (("check_attribute", "drmaa_start_time", 0, 1, "noon"), 13, "hh:mm"),
        (("check_attribute", "drmaa_start_time", 0, 1, "02/30 12:00"), 14, "no such date"),
        (("check_attribute", "drmaa_wct_hlimit", 0, 1, ""), 13, "b'3600'"),
        (("check_attribute", "drmaa_job_name", 0, 1, "caf\udce9"), 4, "not UTF-8"),
        (("wait", ANY), 4, "too few fields"),
    ],
)
def test_each_refusal_has_its_number(session, call, number, words):
    refusal = session.refusal(*call)
    assert refusal[0] == number
    assert words in refusal[1]


@pytest.mark.parametrize(
    ("attributes", "number", "words"),
    [
        ({"remote_command": ""}, 17, "drmaa_remote_command"),
        ({"native_specification": "--cpus 9999"}, 17, "fits no site"),
        ({"native_specification": "-l h_rt=60 -frobnicate"}, 17, "written for gridengine"),
        ({"native_specification": "--portable -l h_rt=60 -frobnicate"}, 14, "-frobnicate"),
        ({"job_category": "pear"}, 14, "did you mean pair?"),
        ({"output_path": ":$drmaa_incr_ph$"}, 15, "bulk job"),
    ],
)
def test_a_refused_job_is_not_submitted(session, attributes, number, words):
    refusal = session.refusal("run_job", *session.job("true", **attributes))
    assert refusal[0] == number
    assert words in refusal[1]
    assert session.refusal("wait", ANY, 0)[0] == 18


def test_mangled_calls_get_a_drmaa_error_and_never_a_fault(session):
    chance = random.Random(1)
    attributes = {"start_time": "12:00", "wct_hlimit": "1:00", "wd": "/tmp", "native_specification": "-N x"}
    session("run_bulk_jobs", *session.job("true", output_path=":x", **attributes, **HELD), 1, 2, 1)
    fields = session.last[1].split(b"\0")
    odd = [
        b"",
        b"-1",
        b"0",
        b"9" * 19,
        b"\xff",
        b"$drmaa_hd_ph$",
        b"'",
        b"0000/1/1 0:00",
        b"9999/12/31 23:59 -99:00",
    ]
    numbers = set()
    for _ in range(200):
        mangled = [b"%032x" % chance.getrandbits(128), *fields[1:]]
        mangled[chance.randrange(len(fields) - 6)] = chance.choice(odd)
        numbers.add(post(session.broker, "run_bulk_jobs", b"\0".join(mangled))[0])
    assert numbers >= {0, 4, 5, 13, 14}
