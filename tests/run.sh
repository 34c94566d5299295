#!/bin/bash
# Set up what the tests need, and run them. With --full, the slow ones too. `make test` calls this.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv/bin:$PATH

wanted='not slow' setups=(tests/*/setup.sh tests/{daemon,drmaa}/*/setup.sh)
[ "${1:-}" != --full ] || wanted='(slow or not slow)' setups+=(tests/*/setup-full.sh)
# Hundreds of tests start the command, and not every machine lets Python keep bytecode by itself.
python -m compileall -q broker

if ((EUID != 0)); then
    pytest -q -n 3 --dist worksteal -m "$wanted and not lab"
    echo "Left out, since they need root: the tests against real sshd, Slurm, Grid Engine, HTCondor,"
    echo "PostgreSQL, Prometheus and other projects' DRMAA suites. The README says what they would change here."
    exit
fi

tests/lab/up.sh
for setup in "${setups[@]}"; do
    echo "$setup"
    "$setup"
done
# Most tests wait for a batch system, so there are more workers than cores.
pytest -q -n 4 --dist worksteal --durations 10 -m "$wanted and not exclusive"
pytest -q -m "$wanted and exclusive"
