"""What the stand-ins share: a tiny cluster whose jobs are processes of this machine."""

import contextlib
import fcntl
import json
import os
import signal
import sys

NODES = ("node1", "node2")
CPUS_PER_NODE = 4
QUEUE_HOURS = {"short": 1, "long": 48}
ACCOUNT = "lab"
MAX_ARRAY = 1000
KILL_DELAY_S = 5


class Refusal(Exception):
    """An exit status and the message for stderr."""


class Cluster:
    """A job is a dict with number, index (0 outside arrays), name, queue, nodes, state, verdict and code.

    States: held, queued, running, suspended, ended. Verdicts: cancelled, walltime or None.
    """

    def __init__(self, directory):
        self.directory = directory

    @property
    def is_down(self):
        return os.path.exists(f"{self.directory}/down")

    def is_full(self, more):
        if not os.path.exists(f"{self.directory}/max_jobs"):
            return False
        with open(f"{self.directory}/max_jobs") as limit:
            return sum(job["state"] != "ended" for job in self.jobs()) + more > int(limit.read())

    def jobs(self):
        with self._lock():
            jobs = [self._read(key) for key in os.listdir(f"{self.directory}/jobs")]
        return sorted(jobs, key=lambda job: (job["number"], job["index"]))

    def count(self, state, queue=None):
        return sum(job["state"] == state and queue in (None, job["queue"]) for job in self.jobs())

    def busy_cpus(self, node):
        return min(max(self.count("running") - NODES.index(node) * CPUS_PER_NODE, 0), CPUS_PER_NODE)

    def submit(self, script, *, indices, held, walltime_s, variables, **fields):
        """`variables(job, host_file)` gives a job's environment. Returns the job number."""
        with self._lock():
            taken = [int(key.partition("-")[0]) for key in os.listdir(f"{self.directory}/jobs")]
            number = max(taken, default=100) + 1
            fields |= {"number": number, "state": "held" if held else "queued", "verdict": None, "code": None}
            jobs = [fields | {"index": index} for index in indices]
            for job in jobs:
                self._write(job)
        with open(f"{self.directory}/{number}.sh", "w") as copy:
            copy.write(script)
        with open(f"{self.directory}/{number}.hosts", "w") as hosts:
            hosts.writelines(f"{node}\n" for node in NODES[: fields["nodes"]])
        sys.stdout.flush()
        if not held and os.fork() == 0:
            try:
                self._supervise(jobs, walltime_s, variables)
            finally:
                os._exit(0)
        return number

    def stop(self, job, verdict):
        with self._editing(job) as job:
            if job["state"] in ("held", "queued"):
                job.update(state="ended", verdict=verdict)
            elif job["state"] != "ended":
                job.update(verdict=verdict)
                _signal(job["pid"], signal.SIGTERM, signal.SIGCONT)

    def suspend(self, job, suspended):
        with self._editing(job) as job:
            if job["state"] in ("running", "suspended"):
                job["state"] = "suspended" if suspended else "running"
                _signal(job["pid"], signal.SIGSTOP if suspended else signal.SIGCONT)

    def _supervise(self, jobs, walltime_s, variables):
        from concurrent.futures import ThreadPoolExecutor  # late: the other commands start faster

        os.setsid()
        os.chdir("/")
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nowhere, stream)
        os.closerange(3, 256)
        with ThreadPoolExecutor(len(NODES) * CPUS_PER_NODE) as slots:
            for job in jobs:
                slots.submit(self._run, job, walltime_s, variables)

    def _run(self, job, walltime_s, variables):
        import subprocess

        stem = f"{self.directory}/{job['number']}"
        environment = {name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ}
        with self._editing(job) as job:
            if job["state"] != "queued":
                return
            environment |= variables(job, f"{stem}.hosts")
            process = subprocess.Popen(["/bin/sh", f"{stem}.sh"], env=environment, start_new_session=True)
            job.update(state="running", pid=process.pid)
        try:
            process.wait(walltime_s)
        except subprocess.TimeoutExpired:
            self.stop(job, "walltime")
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(KILL_DELAY_S)
        _signal(process.pid, signal.SIGKILL)
        code = process.wait()
        with self._editing(job) as job:
            job.update(state="ended", code=code)

    @contextlib.contextmanager
    def _lock(self):
        with open(f"{self.directory}/lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    @contextlib.contextmanager
    def _editing(self, job):
        with self._lock():
            fresh = self._read(_key(job))
            yield fresh
            self._write(fresh)

    def _read(self, key):
        with open(f"{self.directory}/jobs/{key}") as record:
            return json.load(record)

    def _write(self, job):
        with open(f"{self.directory}/jobs/{_key(job)}", "w") as record:
            json.dump(job, record)


def _key(job):
    return f"{job['number']}-{job['index']}"


def _signal(group, *signals):
    with contextlib.suppress(ProcessLookupError):
        for number in signals:
            os.killpg(group, number)
