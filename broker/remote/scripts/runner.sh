# shellcheck shell=sh disable=SC2154
# One task of an allocation: claim the attempt, run it, and record how it ended.
# The lines before these set broker_dir, broker_token, broker_slot, broker_id and broker_walltime.
# Forks are few on purpose, since short jobs pay for each. It always exits 0: Grid Engine acts on 99 and 100.

claim() {
    read -r nonce </proc/sys/kernel/random/uuid || nonce=$$-$(date +%s)
    claimed=ticket.by.$broker_token.$nonce.$broker_id
    # NFS may report a rename that worked as one that failed.
    mv ticket.ready "$claimed" || [ -e "$claimed" ]
}

hint() { true >"$broker_dir/../inbox/$broker_token.$broker_slot.$1"; }

# Start a command in a process group of its own. Only bash can do that without a terminal or a new session.
detach() {
    if [ -z "${BASH_VERSION:-}" ] && command -v setsid >/dev/null; then
        setsid "$@" &
    else
        set -m
        "$@" &
    fi
}

pass_on() {
    interrupted=1 told=$1
    [ -z "$job" ] || signal_group "$1" "$job"
}

# A trap, or in bash a stopped job, makes `wait` return early.
await_job() {
    while :; do
        interrupted=
        wait "$job" 2>>notices
        status=$?
        [ "$status" = 127 ] && [ -n "$code" ] && return # the last `wait` had the answer after all
        code=$status
        if [ -z "$interrupted" ]; then
            kill -0 "$job" || return
            sleep 1
        fi
    done
}

# The status cannot tell `exit 137` from SIGKILL, but the shell's notices can.
name_signal() {
    jobs >>notices
    while read -r notice; do
        case $notice in
            *Running* | *Stopped* | *stopped* | *Done* | *Exit* | *wait:*) ;;
            *) signal=$(kill -l "$((code > 256 ? code - 256 : code - 128))") ;;
        esac
    done <notices
}

# Only a cgroup of this job's own counts: a shared one would show other jobs' kills.
count_memory_kills() {
    kills=0
    while IFS=: read -r _ controllers cgroup; do
        case $cgroup in */job[_./]* | */jobid/* | *htcondor*/*slot* | */torque/* | */UGE/*) ;; *) continue ;; esac
        for counters in "/sys/fs/cgroup$cgroup/memory.events" "/sys/fs/cgroup/$controllers$cgroup/memory.oom_control"; do
            [ -r "$counters" ] && while read -r counter value; do
                [ "$counter" = oom_kill ] && kills=$value
            done <"$counters"
        done
    done </proc/self/cgroup
}

write_record() {
    {
        printf '%s %s\n' code "$code" signal "$signal" stop "$stop" memory_kills "$kills" full "$full" \
            began "$began" ended "$clock" && times && echo end
    } >./exit
}

finish() {
    stop='' full=''
    read_clock
    [ -e stopped ] && read -r stop <stopped
    [ -e failure ] && IFS= read -r stop <failure
    case $told:$code in :* | USR?:0 | XCPU:0) ;; *) stop=${stop:-signal} ;; esac
    outputs count_existing
    echo "$count" >produced
    tries=0
    until write_record || [ $((tries += 1)) -gt 30 ]; do
        # Giving up our own script frees a block for the record.
        [ -z "$full" ] || sleep 1
        full=1
        true >job.sh
    done
    hint end
}

main() {
    job='' code='' signal='' told=''
    for name in HUP INT TERM USR1 USR2 XCPU; do
        # shellcheck disable=SC2064 # The name is meant to be filled in now.
        trap "pass_on $name" "$name"
    done
    cd "$broker_dir/$broker_slot" && [ -r ../common.sh ] && claim || return
    # shellcheck source=/dev/null
    . ../common.sh && . ./job.sh
    read -r host </proc/sys/kernel/hostname || host=$(uname -n)
    echo "$host" >host
    hint start

    count_memory_kills
    kills_before=$kills
    read_clock
    began=$clock
    # A background command is born deaf to SIGINT and SIGQUIT.
    env --default-signal true && set -- env --default-signal
    detach "$@" "$job_shell" ../start.sh "$host" </dev/null >>stdout 2>>stderr
    job=$!
    detach sh ../watcher.sh "$$" "$job" "$broker_walltime"
    watcher=$!
    [ -z "$told" ] || pass_on "$told"

    await_job
    [ "$code" -le 128 ] || name_signal
    kill -KILL "$watcher" "-$watcher" "-$job"
    count_memory_kills
    kills=$((kills - kills_before))
    finish
}

main </dev/null >/dev/null 2>&1
exit 0
