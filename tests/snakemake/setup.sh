#!/bin/sh
# Install Snakemake where an ordinary user can run it. Needs root; safe to repeat.
# It has an environment of its own, because it needs an older SQLAlchemy than the project's lock has.
set -eu
# shellcheck source=../packages.sh
. "$(dirname "$0")/../packages.sh"
umask 022

home=/var/tmp/broker-snakemake
root=$(cd "$(dirname "$0")/../.." && pwd)

mkdir -p $home
cd $home
exec 9>lock
flock 9

need python3 git

# Debian's Python, since the project's own may lie in a private home. The project is installed for its metadata
# and dependencies, and the tests put the checkout before it.
cat "$root/pyproject.toml" "$root/tests/snakemake/setup.sh" >wanted.txt
if ! cmp -s wanted.txt installed.txt; then
    export UV_SYSTEM_CERTS=1
    "$root/.venv/bin/uv" venv -q --allow-existing --python /usr/bin/python3 venv
    "$root/.venv/bin/uv" pip install -q --python venv --link-mode copy --compile-bytecode \
        "${root}[snakemake]" snakemake snakemake-executor-plugin-slurm pytest
    cp wanted.txt installed.txt
fi
