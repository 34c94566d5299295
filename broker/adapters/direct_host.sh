# shellcheck shell=sh

# Prints "INDEX, UUID, NAME" for each GPU that this login may use.
list_gpus() {
    [ -z "${CUDA_VISIBLE_DEVICES+set}" ] || set -- "--id=${CUDA_VISIBLE_DEVICES:-none}"
    nvidia-smi "$@" --query-gpu=index,uuid,name --format=csv,noheader | grep '^[0-9][0-9]*, GPU-[0-9a-f-]*, '
}

hide_gpus() { ! command -v nvidia-smi >/dev/null || export CUDA_VISIBLE_DEVICES=; }

# Sets `cgroups` to the cgroup that systemd has delegated to this user for jobs, or fails.
find_job_cgroups() {
    { read -r cgroups </proc/self/cgroup; } 2>/dev/null || return
    case $cgroups in
        0::*/broker.service) cgroups=${cgroups%/*}/broker-jobs.service ;;
        0::*/broker-jobs.service/user-*/helpers) cgroups=${cgroups%/*} ;;
        *) return 1 ;;
    esac
    cgroups=/sys/fs/cgroup${cgroups#0::}
    [ -w "$cgroups/cgroup.procs" ]
}

# had_memory_kill CGROUP
had_memory_kill() { grep -qs '^oom_kill [1-9]' "$1/memory.events"; }

# report_memory_kill TOKEN RUNNER TASK
report_memory_kill() {
    had_memory_kill "$cgroups/job_$1.$2" && rmdir "$cgroups/job_$1.$2" && echo "killed $*"
}
