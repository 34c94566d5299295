"""A ruffus pipeline: square the numbers given, one job each, and add the squares up. 13 is unlucky."""

import sys
from pathlib import Path

import drmaa
from ruffus import drmaa_wrapper, merge, originate, pipeline_run

drmaa_wrapper.GEVENT_TIMEOUT_STARTUP = 0  # or it sleeps for 5 s after each submit
session = drmaa.Session()
session.initialize()


def on_a_cluster(name, command):
    drmaa_wrapper.run_job(command, job_name=name, drmaa_session=session, job_other_options="-l h_rt=0:5:0")


@originate([f"{number}.square" for number in sys.argv[1:]])
def square(path):
    number = int(Path(path).stem)
    on_a_cluster("square", f"[ {number} != 13 ] && echo $(({number} * {number})) >{path}")


@merge(square, "sum")
def add(paths, total):
    on_a_cluster("add", f"awk '{{ sum += $1 }} END {{ print sum }}' {' '.join(paths)} >{total}")


pipeline_run(multithread=len(sys.argv))
session.exit()
