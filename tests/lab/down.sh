#!/bin/bash
# Stop what up.sh started, with its jobs. Logs stay in $LAB_DIR until the next start.
#   tests/lab/down.sh [slurm] [slurm2] [sge] [condor] [centre]     (default: all)
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
source "$(dirname "$0")/common.sh"

begin "$@"
for name in "${chosen[@]}"; do
    select_system "$name"
    stop_system
    echo "$name is down"
done
