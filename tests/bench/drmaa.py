"""Our DRMAA library against Grid Engine's own: one program, one Grid Engine, turn and turn about.

    tests/lab/up.sh sge && tests/drmaa/setup.sh && .venv/bin/python -m tests.bench.drmaa

Grid Engine's library runs on the login node. Ours runs outside, and its daemon reaches that node by SSH.
"""

import os
from pathlib import Path
from statistics import median

from tests.drmaa.account import SUITES, installed_python, ordinary_user
from tests.lab import lab

ROUNDS = 3
MEASURES = {
    "latency": ("seconds from submit to wait", 4),
    "rate": ("run_job calls a second", 300),
    "held": ("the same, with the jobs on hold", 300),
}
DEBIAN = SUITES / "debian_library"


def contestants(user):
    site = user.lab_site("sge")
    user.configure({"sge": {key: site[key] for key in site.keys() - {"poll", "refresh", "grace"}}})
    source = user.copy(Path(__file__).with_suffix(".c"))
    user.output("gcc", "-O2", f"-I{DEBIAN}/include", source, "-o", "drmaa", f"-L{DEBIAN}/lib", "-ldrmaa")

    def theirs(measure, jobs):
        reply = lab.ssh(
            "sge", f"LD_LIBRARY_PATH={DEBIAN}/lib {user.home}/drmaa {measure} {jobs}", timeout=600
        )
        assert reply.status == 0, reply.stderr
        return reply.stdout

    def ours(measure, jobs):
        return user.output("drmaa", measure, jobs, timeout=600, LD_LIBRARY_PATH=user.library.parent)

    return {"Grid Engine": theirs, "broker": ours}


def compare(libraries, measure, title, jobs):
    samples = {name: [] for name in libraries}
    for _ in range(ROUNDS):
        for name, run in libraries.items():
            samples[name] += map(float, run(measure, jobs).split())
    print(f"{title} ({ROUNDS} rounds of {jobs} jobs; load {os.getloadavg()[0]:.1f}, {os.cpu_count()} cores)")
    for name, values in samples.items():
        print(f"  {name:12} median {median(values):8.2f}   from {min(values):.2f} to {max(values):.2f}")
    print(f"  broker / Grid Engine: {median(samples['broker']) / median(samples['Grid Engine']):.2f}")


def main():
    with installed_python() as python, ordinary_user(python) as user:
        libraries = contestants(user)
        for run in libraries.values():
            run("latency", 1)  # starts the daemon, and logs in
        for measure, (title, jobs) in MEASURES.items():
            compare(libraries, measure, title, jobs)


if __name__ == "__main__":
    main()
