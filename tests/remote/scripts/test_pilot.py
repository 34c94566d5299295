"""A pilot's watcher and workers, with the real scripts and no daemon."""

import subprocess

import pytest

from broker.remote.spool import script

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
    for name in ("common.sh", "usage.sh", "attempt.sh", "watcher.sh", "pilot.sh"):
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
        command = f". ../attempt.sh; . ../pilot.sh; home=$PWD workers='{workers}'; forward_signal USR1"
        subprocess.run(["sh", "-c", command], cwd=pilot)
        stranger.terminate()
        assert (stranger.wait(), worker.wait()) == (-15, -10)


def test_an_idle_worker_scans_less_and_less_often_until_it_finds_a_bundle(pilot):
    command = """
    . ../common.sh; . ../attempt.sh; . ../pilot.sh
    home=$PWD broker_dir=${PWD%/*} broker_pool=p broker_gpus=0 last_start=9999999999 worker=1
    true >pauses
    sleep() {
        echo "$1" >>pauses
        case $(grep -c . pauses) in 12) true >../../bundle/pool.p ;; 14) true >closing ;; esac
    }
    work
    """
    subprocess.run(["sh", "-c", command], cwd=pilot, check=True)
    assert (pilot / "pauses").read_text().split() == ["0.2"] * 5 + ["1"] * 5 + ["3"] * 2 + ["0.2"] * 2
