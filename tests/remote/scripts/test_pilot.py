"""A pilot's watcher and workers, with the real scripts and no daemon."""

import shutil
import signal
import subprocess

import pytest

from broker.model.records import Allocation, Role
from broker.model.resources import Layout, Needs, Resources
from broker.model.spec import JobSpec
from broker.remote.allocation_scripts import pool_of
from broker.remote.spool import script
from broker.remote.spool_report import parse_report
from tests.cli.driver import until
from tests.remote.scripts.spool import Spool

# It runs as the first process of a PID namespace, where the next pid can be chosen.
REUSE = """
await() { until "$@"; do sleep 0.05; done; }
start() {
    echo 499 >/proc/sys/kernel/ns_last_pid
    setsid sleep 1000 &
    [ $! = 500 ] || { kill -KILL $!; wait $!; return 1; }
    echo "500 0.00 0 - ../../bundle/$1" >current.1
}
has_beaten_twice() { read -r now <../../bundle/2/beat && [ "$now" -gt "${first:=$now}" ]; }
sed -i 's/^KILL_AFTER=.*/KILL_AFTER=1/' ../watcher.sh
await start 1
true >../../bundle/1/cancel
sh ../watcher.sh 1 0 &
wait 500
echo "first $?"
await start 2
await eval 'has_beaten_twice || ! kill -0 500'
kill -USR1 500
wait 500
echo "second $?"
"""


@pytest.fixture
def pilot(tmp_path):
    for directory in ("pilot/1", "bundle/1", "bundle/2"):
        (tmp_path / directory).mkdir(parents=True)
    for name in ("common.sh", "usage.sh", "attempt.sh", "watcher.sh", "pilot.sh", "worker.sh"):
        (tmp_path / "pilot" / name).write_text(script(name))
    return tmp_path / "pilot/1"


@pytest.mark.lab
def test_a_job_that_gets_the_pid_of_a_cancelled_one_is_left_alone(pilot):
    box = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", REUSE]
    said = subprocess.run(box, cwd=pilot, capture_output=True, text=True, timeout=200).stdout
    assert said.splitlines() == [f"first {128 + 15}", f"second {128 + 10}"]


def test_a_worker_that_has_ended_is_not_signalled_under_its_old_pid(pilot):
    (pilot / "ended.1").touch()
    with subprocess.Popen(["sleep", "1000"]) as stranger, subprocess.Popen(["sleep", "1000"]) as worker:
        workers = f"1:{stranger.pid} 2:{worker.pid}"
        command = f". ../attempt.sh; . ../pilot.sh; workers='{workers}'; forward_signal USR1"
        subprocess.run(["sh", "-c", command], cwd=pilot)
        stranger.terminate()
        assert (stranger.wait(), worker.wait()) == (-15, -10)


def test_an_idle_worker_scans_less_and_less_often_until_it_finds_a_bundle(pilot):
    command = """
    true >pauses
    sleep() {
        cd "$broker_home" && echo "$1" >>pauses
        case $(grep -c . pauses) in 12) true >../../bundle/pool.p ;; 14) true >closing ;; esac
    }
    set -- 1 id 0 p 0 9999999999
    . ../worker.sh
    """
    subprocess.run(["sh", "-c", command], cwd=pilot, check=True)
    assert (pilot / "pauses").read_text().split() == ["0.2"] * 5 + ["1"] * 5 + ["3"] * 2 + ["0.2"] * 2


def start_pilot(spool, *scripts):
    """One worker runs the scripts in turn, and then a job that makes the pilot close."""
    bundle = spool.upload_as(Role.BUNDLE, "bundle", [*scripts, "true >../../../token/1/closing"])
    (spool.root / "bundle" / f"pool.{pool_of(bundle)}").touch()
    spool.upload_as(Role.PILOT, "token", [""], workers=1, last_start_s=200)
    return spool.runner()


def endings(spool, count):
    report = spool.call("spool_report " + " ".join(f"bundle/{slot}" for slot in range(1, count + 1)))
    return [
        each.record and (each.record.code, each.record.signal, each.record.stop)
        for each in parse_report(report)
    ]


def test_each_packed_job_has_its_own_ending_and_process_group(spool):
    start_pilot(spool, "kill -KILL 0", "exit 137", "kill -USR2 $$", "true").wait()
    assert endings(spool, 4) == [
        (137, "SIGKILL", None),
        (137, None, None),
        (140, "SIGUSR2", None),
        (0, None, None),
    ]
    assert (spool.root / "bundle/1/stderr").read_text() == ""


@pytest.mark.parametrize("locale", [None, "C.UTF-8"])
def test_a_job_has_the_logins_locale_and_ignores_no_signal(spool, locale):
    spool.env.pop("LC_ALL", None)
    spool.env |= {"LC_ALL": locale} if locale else {}
    look = 'echo "${LC_ALL-None}"; exec grep SigIgn /proc/self/status'
    start_pilot(spool, look).wait()
    spool.upload_as(Role.NATIVE, "native", [look])
    spool.runner(token="native").wait()
    # glibc keeps the signals 32 and 33 for itself, and leaves them ignored in all that `make` starts.
    excused = 0b11 << 31
    if spool.shell != "dash":  # BusyBox and bash ignore SIGQUIT for themselves, and one is the job's `sh`.
        excused |= 1 << (signal.SIGQUIT - 1)
    for token in ("bundle", "native"):
        said, _, ignored = (spool.root / token / "1/stdout").read_text().split()
        assert (said, int(ignored, 16) & ~excused) == (str(locale), 0)


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGUSR1])
def test_a_pilot_passes_a_signal_on_and_starts_no_more_jobs(spool, sent):
    runner = start_pilot(
        spool, f"trap 'exit 9' TERM USR1; echo >>{spool.root}/runs; while :; do sleep 0.05; done"
    )
    until(lambda: spool.runs)
    runner.send_signal(sent)
    runner.wait()
    assert endings(spool, 2) == [(9, None, "signal"), None]


def test_without_setsid_the_worker_passes_a_signal_on(tmp_path):
    spool = Spool(tmp_path, "bash")
    for program in ("mv", "sleep", "awk"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    spool.env["PATH"] = str(tmp_path / "bin")
    runner = start_pilot(spool, f"trap 'exit 9' USR1; echo >>{tmp_path}/runs; while :; do sleep 0.05; done")
    until(lambda: spool.runs)
    runner.send_signal(signal.SIGUSR1)
    runner.wait()
    assert endings(spool, 2) == [(9, None, "signal"), None]


def test_a_signal_reaches_a_job_that_had_not_named_itself_yet(spool):
    (spool.root / "token/1").mkdir(parents=True)
    (spool.root / "token/1/signalled").write_text("TERM\n")
    start_pilot(spool, f"echo >>{spool.root}/runs")
    until(lambda: all(endings(spool, 2)))
    (spool.root / "token/1/closing").touch()
    until((spool.root / "token/1/over").exists)
    assert (spool.runs, endings(spool, 1)) == (0, [(143, "SIGTERM", None)])


def test_exported_functions_reach_bash_and_their_carriers_reach_no_job(spool):
    spool.env["BROKER_FUNCTION_1"] = "BASH_FUNC_greet%%=() { echo hello; }"
    jobs = [("bash", "-c", "greet; env | grep BROKER_FUNCTION"), "echo hello; env | grep BROKER_FUNCTION"]
    start_pilot(spool, *jobs).wait()
    spool.upload_as(Role.NATIVE, "native", jobs[:1])
    spool.runner(token="native").wait()
    for attempt in ("bundle/1", "bundle/2", "native/1"):
        assert (spool.root / attempt / "stdout").read_text() == "hello\n"


def test_a_job_that_dies_of_sigint_does_not_stop_its_worker(spool):
    start_pilot(spool, "kill -INT $$", "true").wait()
    assert [(code, stop) for code, _, stop in endings(spool, 2)] == [(130, None), (0, None)]


def test_a_job_that_cannot_start_leaves_nothing_to_the_next(spool):
    start_pilot(spool, ("./absent",), ("absent",), "echo $BROKER_JOB_ID").wait()
    assert endings(spool, 3) == [(127, None, None), (127, None, None), (0, None, None)]
    assert "setsid" not in (spool.root / "bundle/1/stderr").read_text()
    assert (spool.root / "bundle/3/stdout").read_text() == "3\n"


def test_a_pilot_of_an_earlier_version_can_start_a_job_of_this_one(tmp_path):
    Spool(tmp_path, "dash").upload_as(Role.BUNDLE, "bundle", ['cat "$BROKER_NODEFILE"'])
    start = '. ./job.sh && "$job_shell" ../start.sh node7'
    assert subprocess.check_output(["sh", "-c", start], cwd=tmp_path / "bundle/1") == b"node7\n"


def test_a_pool_keeps_the_name_that_the_first_release_gave_it():
    spec = JobSpec(("true",), needs=Needs(pack=True), resources=Resources(walltime_s=60))
    common = {"token": "t", "site": "s", "queue": "q", "layout": Layout(), "tasks": 1, "created_at": 0}
    assert pool_of(Allocation(shape=spec.shape("me"), **common)) == "bd7866e6eb707524"
