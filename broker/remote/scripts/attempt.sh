# shellcheck shell=sh disable=SC2154,SC2034
# Claim the attempt in the current directory, run it, and record how it ended.
# Short jobs pay for every fork and every new or truncated file, so there are few of either.

prepare() {
    job='' told='' packed='' children='' notices=notices
    catch_signals
    read -r nonce </proc/sys/kernel/random/uuid || nonce=$$-$(date +%s)
    read -r host </proc/sys/kernel/hostname || host=$(uname -n)
    # A background command is born deaf to SIGINT and SIGQUIT.
    revive='env --default-signal'
    $revive || revive=
    find_memory_counters
}

catch_signals() {
    for name in HUP INT TERM USR1 USR2 XCPU; do
        # shellcheck disable=SC2064 # The name is meant to be filled in now.
        trap "pass_on $name" "$name"
    done
}

pass_on() {
    interrupted=1 told=$1
    [ -z "$job" ] || signal_group "$1" "$job"
    # shellcheck disable=SC2086 # A list of pids.
    [ -z "$children" ] || kill "-$1" $children
}

# NFS may report a rename that worked as one that failed.
claim() {
    claimed=ticket.by.$broker_token.$nonce.$broker_id
    mv ticket.ready "$claimed" || [ -e "$claimed" ]
}

hint() { true >"$broker_dir/../inbox/$1.$2"; }

# Fractions of a second are not POSIX.
nap() { sleep 0.2 || sleep 1; }

# Start a command in a process group of its own. Only bash can do that without a terminal or a new session.
detach() {
    if [ -z "${BASH_VERSION:-}" ] && command -v setsid >/dev/null; then
        setsid "$@" &
    else
        set -m
        "$@" &
    fi
}

begin_attempt() {
    code='' signal='' warn_before=0 warn_signal=- goal=''
    # shellcheck source=/dev/null
    . ./job.sh
    echo "${SLURMD_NODENAME:-$host}" >>host # as the inventory names it
    hint "$1" start
    count_memory_kills
    kills_before=$kills
    read_clock
    began=$clock
    # shellcheck disable=SC2086 # No words, or two.
    detach $revive "$job_shell" ../start.sh "$host" </dev/null >>stdout 2>>stderr
    job=$!
    [ -z "$told" ] || pass_on "$told"
}

end_attempt() {
    await_job
    [ "$code" -le 128 ] || name_signal
    kill -KILL "-$job"
    job=
    read_clock
    count_memory_kills
    kills=$((kills - kills_before))
    [ "$packed:$code" != 1:0 ] || kills=0 # a neighbour's
    name_stop
    outputs count_existing
    [ -z "$unfinished" ] || count=0
    [ ! -e listing ] || note_unchanged_inputs
    full='' tries=0
    until write_record || [ $((tries += 1)) -gt 30 ]; do
        # Giving up our own script frees a block for the record.
        [ -z "$full" ] || sleep 1
        full=1
        true >job.sh
    done
    hint "$1" end
}

# It runs in the background, so that a signal from the scheduler does not have to wait for it.
# shellcheck source=/dev/null
note_unchanged_inputs() {
    (. ../inputs.sh && broker_find_unchanged) &
    wait $!
}

# A trap, or in bash a stopped job, makes `wait` return early.
await_job() {
    true >"$notices" || notices=/dev/null
    while :; do
        interrupted=
        wait "$job" 2>>"$notices"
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
    jobs >>"$notices"
    while read -r notice; do
        case $notice in
            *Running* | *Stopped* | *stopped* | *Done* | *Exit* | *wait:*) ;;
            *) signal=$(kill -l "$((code > 256 ? code - 256 : code - 128))") ;;
        esac
    done <"$notices"
}

name_stop() {
    stop='' warned='' unfinished=''
    case $told:$code in :* | USR?:0 | XCPU:0) ;; *) stop=signal ;; esac
    [ -e stopped-time ] && stop='time'
    [ -e stopped-cancel ] && stop=cancel
    [ -z "$stop" ] && [ -e failure ] && IFS= read -r stop <failure
    [ -e warned ] && warned=1
    [ -z "$goal" ] || ("$goal") || unfinished=1
}

# The count of outputs comes first, where `is_lagging` reads it.
write_record() {
    {
        printf '%s %s\n' produced "$count" code "$code" signal "$signal" stop "$stop" memory_kills "$kills" \
            full "$full" warned "$warned" unfinished "$unfinished" began "$began" ended "$clock" \
            cpu_before "${cpu_before:-}" && times && echo end
    } >./exit
}

# Only a cgroup of this allocation's own counts: a shared one would show other jobs' kills.
find_memory_counters() {
    counters=/dev/null
    while IFS=: read -r _ controllers cgroup; do
        case $cgroup in */job[_./]* | */jobid/* | *htcondor*/*slot* | */torque/* | */UGE/*) ;; *) continue ;; esac
        for file in "/sys/fs/cgroup$cgroup/memory.events" "/sys/fs/cgroup/$controllers$cgroup/memory.oom_control"; do
            [ -r "$file" ] && counters=$file
        done
    done </proc/self/cgroup
}

count_memory_kills() {
    kills=0
    while read -r counter value; do
        [ "$counter" = oom_kill ] && kills=$value
    done <"$counters"
}
