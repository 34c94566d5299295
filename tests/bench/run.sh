#!/bin/sh
# Every benchmark but the long placement study. They need root, for the lab, and an otherwise idle machine.
set -eu
cd "$(dirname "$0")/../.."
.venv/bin/python -m compileall -q broker
tests/lab/up.sh
tests/sshd/setup.sh
tests/drmaa/setup.sh
tests/snakemake/setup.sh
tests/environments/setup.sh
tests/web/setup-full.sh
tests/bench/peers/setup.sh
for benchmark in peers scale overhead packing staging snapshots environments futures snakemake drmaa matching page; do
    echo "== $benchmark"
    .venv/bin/python -m "tests.bench.$benchmark"
done
