"""What two_sessions.c does."""

import sys

from broker import drmaa

SCRIPT = (
    "until [ -e gate ]; do sleep 0.2; done;"
    f"echo $BROKER_SITE ${{SLURMD_NODENAME:-$HOSTNAME}} >$BROKER_SITE.{drmaa.INDEX}"
)


def submit(site):
    with drmaa.open_monitoring_session() as monitor, drmaa.create_job_session(site) as session:
        machines = [each for each in monitor.get_all_machines([site]) if each.available]
        best = max(machines, key=lambda machine: machine.phys_memory)
        session.run_bulk_jobs(drmaa.JobTemplate("sh", ["-c", SCRIPT], candidate_machines=[best.name]), 1, 3)
    print(best.name)


def collect(site):
    with drmaa.open_job_session(site) as session:
        for job in session.wait_all_terminated(session.get_jobs(), timeout=180):
            info = job.get_info()
            print(*info.allocated_machines, info.exit_status)
    drmaa.destroy_job_session(site)


for site in sys.argv[2:]:
    {"submit": submit, "collect": collect}[sys.argv[1]](site)
