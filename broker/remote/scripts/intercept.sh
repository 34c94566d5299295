#!/bin/sh
# This script is first on a job's PATH under the name of a scheduler command, and records what the job asks for.
bin=${0%/*} name=${0##*/}

is_own_id() {
    case ${1#[Jj]ob[Ii][Dd]=} in
        '') false ;;
        "${SLURM_JOB_ID:-}" | "${SLURM_ARRAY_JOB_ID:-}_${SLURM_ARRAY_TASK_ID:-}") true ;;
        *) false ;;
    esac
}

if [ "$name" != scontrol ]; then
    true >"$bin/../successors"
elif [ "$1" = requeue ] && is_own_id "${2:-}"; then
    true >"$bin/../requeued"
    exit
fi

# A job that is submitted from here inherits PATH, and must find the scheduler's own commands on it.
PATH=:$PATH:
PATH=${PATH%%":$bin:"*}:${PATH#*":$bin:"}
PATH=${PATH#:} PATH=${PATH%:}
exec "$name" "$@"
