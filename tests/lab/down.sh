#!/bin/bash
# Stop what up.sh started, with its jobs. Logs stay in $LAB_DIR until the next start.
#   tests/lab/down.sh [slurm] [slurm2] [sge] [condor] [centre] [nfs]     (default: all)
# shellcheck source-path=SCRIPTDIR
set -euo pipefail
source "$(dirname "$0")/common.sh"

(($#)) || set -- "${SYSTEMS[@]}"
begin "$@"
for name in "$@"; do
    select_system "$name"
    stop_system
    echo "$name is down"
done
