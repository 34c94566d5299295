# shellcheck shell=sh disable=SC2154
# supervisor.sh ROLE TOKEN TASK holds a task's GPUs, and runs its runner in a cgroup of its own. The lines before
# these set runner, cpu_max, memory_max, gpu_count and gpu_type, and define the functions of direct_host.sh.
token=$2 task=$3
WATCHER_DELAY=2

# The shell that becomes the runner enters the cgroup. Its name is one for which the runner counts memory kills.
# shellcheck disable=SC2016
enter_cgroup='
cgroup=$1.$$
mkdir "$cgroup" && {
    echo "$2" >"$cgroup/cpu.max"
    [ -z "$3" ] || { echo "$3" >"$cgroup/memory.max"; echo 0 >"$cgroup/memory.swap.max"; }
    echo $$ >"$cgroup/cgroup.procs"
}
shift 3
exec sh "$@"'

run() {
    set -- "$runner" broker-task "$token" "$task"
    [ -z "$cgroups" ] || set -- -c "$enter_cgroup" sh "$cgroups/job_$token" "$cpu_max" "$memory_max" "$@"
    setsid sh "$@" 9<&- &
    cgroup=$cgroups/job_$token.$!
    wait $!
    status=$?
    if [ -n "$cgroups" ] && [ -e "$cgroup/cgroup.kill" ]; then
        echo 1 >"$cgroup/cgroup.kill"
    elif [ $status != 0 ]; then
        sleep $WATCHER_DELAY # The runner was killed, and its watcher has yet to kill the job.
    fi
    [ -n "$cgroups" ] || return 0
    while grep -qs 'populated 1' "$cgroup/cgroup.events"; do sleep 0.1; done
    # A runner that was killed has left no record, so the daemon will ask the cgroup.
    { [ $status != 0 ] && had_memory_kill "$cgroup"; } || rmdir "$cgroup"
    return 0
}

# run_with_gpus COUNT TAKEN INDEX:UUID... fails, and holds nothing, unless COUNT more of these GPUs are free.
# The locks are in /tmp, so that they hold for all users and daemons. sh has few descriptors, so a subshell keeps each.
run_with_gpus() {
    count=$1 taken=$2
    shift 2
    if [ "$count" = 0 ]; then
        export CUDA_VISIBLE_DEVICES="${taken#,}" CUDA_DEVICE_ORDER=PCI_BUS_ID # nvidia-smi counts in this order.
        run
        return
    fi
    for gpu; do
        shift
        lock=/tmp/broker-${gpu#*:}
        [ -d "$lock" ] || (umask 022 && mkdir "$lock")
        (
            exec 9<"$lock/." && flock -n 9 || exit 1
            run_with_gpus $((count - 1)) "$taken,${gpu%:*}" "$@" || exit 3
        )
        case $? in 1 | 2) ;; 3) return 1 ;; *) return 0 ;; esac
    done
    return 1
}

suitable_gpus() {
    list_gpus | type=$gpu_type awk -F ', ' '{ name = tolower($3); gsub(/ /, "-", name) }
        ENVIRON["type"] == "" || name == ENVIRON["type"] { print $1 ":" $2 }'
}

# This process leaves the daemon's cgroup, but stays out of the job's, where the kernel might kill it.
if find_job_cgroups; then echo $$ >"$cgroups/helpers/cgroup.procs"; else cgroups=; fi
if [ "$gpu_count" = 0 ]; then
    run
    exit
fi
# The upload is removed when its jobs are cancelled or moved.
while [ -e "$runner" ]; do
    [ -n "${gpus:-}" ] || gpus=$(suitable_gpus)
    # shellcheck disable=SC2086 # Each word is a number and a UUID.
    run_with_gpus "$gpu_count" '' $gpus && break
    sleep "0.$(($$ % 5 + 5))$task" # Tasks that each got a part of what they need must not meet again.
done
