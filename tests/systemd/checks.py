"""What must hold under both the system's units and a user's."""

from tests.manual.pages import ROOT, prose
from tests.systemd.guest import until

EAT_MEMORY = "python3 -c 'bytes(range(200)) * 2**20'"


def advised(page, command):
    """Return a command that the page gives in a sentence."""
    assert f"`{command}`" in " ".join(prose(ROOT / page).split()), f"{page} no longer says `{command}`"
    return command


class Unit:
    def __init__(self, manager, systemctl):
        self._manager, self._systemctl = manager, systemctl

    def __call__(self, words, status=0):
        return self._manager(f"{self._systemctl} {words}", status)

    def __getitem__(self, name):
        return self(f"show --value -p {name} broker")

    def await_successor(self, pid):
        until(lambda: self["MainPID"] not in (pid, "0") and self["ActiveState"] == "active")


def check_socket_activation(unit, user):
    unit("stop broker")
    assert (unit["ActiveState"], unit["Result"]) == ("inactive", "success")
    user("broker ps")
    until(lambda: unit["ActiveState"] == "active")


def check_it_comes_back_when_killed(unit, root):
    for signal in ("TERM", "KILL"):
        root(f"kill -{signal} {(pid := unit['MainPID'])}")
        unit.await_successor(pid)


def check_the_watchdog(unit, root):
    pid, fed_at = unit["MainPID"], unit["WatchdogTimestampMonotonic"]
    until(lambda: unit["WatchdogTimestampMonotonic"] != fed_at)
    assert unit["MainPID"] == pid
    root(f"kill -STOP {pid}")
    unit.await_successor(pid)
    assert "Watchdog timeout" in root("journalctl -g Watchdog")
    assert "most recent call first" in root(f"journalctl _PID={pid}")


def check_an_invalid_config(unit, editor, config, user):
    """A reload is refused. After a restart, clients are told so, and the repair is all that it takes."""
    pid = unit["MainPID"]
    editor(f"cp {config} good.toml; echo 'pol = 3' >>{config}")
    unit("reload broker", status=1)
    assert (unit["MainPID"], unit["ActiveState"]) == (pid, "active")
    unit("restart broker", status=1)
    assert "broker: " in user("timeout 500 broker ps", status=2)
    editor(f"cat good.toml >{config}")
    unit.await_successor(pid)


def check_jobs_are_held_to_their_requests(user, site):
    def run(options, script):
        job = user.submit(script, f"--site {site} {options}")
        user.attempt(f"broker wait {job}")
        return user.show(job)

    killed = run("--cpus 1 --mem 20M", EAT_MEMORY)
    assert (killed["state"], killed["cause"]) == ("failed", "memory")
    assert "killed at its memory limit of 20M" in killed["reason"]

    own = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)"
    escape = "setsid sleep 1234 >/dev/null 2>&1 &"
    assert run("--cpus 2 --mem 400M", f"{EAT_MEMORY} && cat {own}/cpu.max >held; {escape}")["state"] == "done"
    assert user("cat held") == "200000 100000"
    until(lambda: not user.succeeds("pgrep -xf 'sleep 1234'"))

    # The memory of a tmpfs stays taken when its writer is killed, so the kernel goes on to the runner.
    fill = "echo 1000 >/proc/$PPID/oom_score_adj; head -c 200M /dev/zero >/dev/shm/$USER"
    assert run("--mem 20M", fill)["cause"] == "memory"
    user("rm /dev/shm/$USER")
    until(lambda: not user.attempt("find /sys/fs/cgroup -name 'job_*' -user $USER").stdout)


def cgroup_of_gated(user, name):
    return user(f"cat /proc/$(cat {name}.starts)/cgroup")
