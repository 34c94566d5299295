"""How soon a job's end is seen, and how soon the command starts.

python -m tests.bench.overhead [notice] [start-up]
"""

import os
import statistics
import sys
from pathlib import Path

from broker.model.indices import Indices
from broker.model.spec import Array
from tests.bench.on_slurm import on_slurm, timed


def notice(broker):
    """Ends that come after a quiet spell, when the inbox is looked at least often."""
    script = "sleep $((15 * {index})).$(($$ % 10)); date +%s.%N"
    jobs = broker.client.wait(broker.sh(script, array=Array(Indices.span(1, 5))))
    delays = [
        job.attempts[0].ended_at.timestamp() - float(broker.read(f"broker-{job.id}.out")) for job in jobs
    ]
    print(f"a job's end is seen after: {spread(delays)} (target 0.5)")


def start_up(broker):
    for _ in range(10):
        broker.job("true", hold=True)
    bare, ours = [], []
    for _ in range(40):
        bare.append(timed([sys.executable, "-c", "pass"]))
        ours.append(timed([Path(sys.executable).with_name("broker"), "ps"], env=broker.env))
    print(f"python -c pass: {spread(bare)}\nbroker ps: {spread(ours)}")
    ratio = statistics.median(ours) / statistics.median(bare)
    print(f"start-up: {ratio:.2f}x (target 4x), load {os.getloadavg()[0]:.1f}")


def spread(times):
    return (
        f"median {statistics.median(times):.3f} s of {len(times)}, from {min(times):.3f} to {max(times):.3f}"
    )


if __name__ == "__main__":
    parts = {"notice": notice, "start-up": start_up}
    with on_slurm() as cluster, cluster.daemon() as daemon:
        for name in sys.argv[1:] or parts:
            parts[name](daemon)
