# shellcheck shell=sh disable=SC2154,SC2034
# These functions claim the attempt in the current directory, run it, and record how it ended.
# Short jobs pay for every fork and every new or truncated file, so there are few of either. Helper programs
# get LC_ALL=C, because loading a locale is a third of their work.
STOP_WAIT=5
LEFTOVER_IDLE=10
LEFTOVER_BUSY=60

prepare() {
    job='' last_signal='' packed='' workers='' stopping='' continued_at='' notices=notices
    in_foreground='' steps_from='' login_locale=${LC_ALL+=$LC_ALL}
    catch_signals
    read -r nonce </proc/sys/kernel/random/uuid || nonce=$$-$(date +%s)
    read -r host </proc/sys/kernel/hostname || host=$(uname -n)
    find_cgroups
}

catch_signals() {
    for name in HUP INT TERM USR1 USR2 XCPU; do
        # shellcheck disable=SC2064 # The name is meant to be filled in now.
        trap "forward_signal $name" "$name"
    done
    trap 'interrupted=1; read_clock; continued_at=${clock%.*}' CONT
}

forward_signal() {
    interrupted=1 last_signal=$1
    case $1 in HUP | INT | TERM) stopping=1 ;; esac
    [ -z "$job" ] || [ -n "$in_foreground" ] || signal_group "$1" "$job"
    [ -z "$workers" ] || signal_workers "$1"
}

# NFS may report a rename that worked as one that failed.
claim() {
    claimed=ticket.by.$broker_token.$nonce.$broker_id
    LC_ALL=C mv ticket.ready "$claimed" || { revalidate "$PWD" && [ -e "$claimed" ]; }
}

leave_hint() { true >"$broker_dir/../inbox/$1.$2"; }

# POSIX does not require `sleep` to accept fractions.
short_sleep() { LC_ALL=C sleep 0.2 || sleep 1; }

# Only bash can start a process group without a terminal or a new session.
has_setsid() { [ -z "${BASH_VERSION:-}" ] && command -v setsid >/dev/null; }

# Starts a command in the background, in a process group of its own.
detach() {
    if has_setsid; then
        LC_ALL=C setsid "$@" &
    else
        set -m
        "$@" &
    fi
}

begin_attempt() {
    code='' signal='' warn_before=0 warn_signal=- goal='' broker_is_simple=''
    # shellcheck source=/dev/null
    . ./job.sh
    [ ! -e unpack ] || broker_is_simple=
    # shellcheck source=/dev/null
    [ -z "$broker_is_simple" ] || [ "$steps_from" = "${PWD%/*}" ] || { . ../start.sh && steps_from=${PWD%/*}; }
    echo "${SLURMD_NODENAME:-$host}" >>host # Slurm's name for the node is the one in the inventory.
    leave_hint "$1" start
    count_memory_kills
    kills_before=$kills
    read_clock
    began=$clock
}

# become_job [setsid] [--default-signal] turns a subshell into a simple job, which saves the start of another shell.
become_job() {
    exec >>stdout 2>>stderr || exit
    broker_start "$host" "$@"
}

# The job has ended with `code`, and the shell has written what it has to say about that to the file `notices`.
end_attempt() {
    [ "$code" -le 128 ] || find_exit_signal
    [ -z "$packed" ] || [ ! -s "$notices" ] || true >"$notices"
    await_leftovers
    kill -KILL "-$job"
    job=
    await_stop_signal
    read_clock
    count_memory_kills
    kills=$((kills - kills_before))
    [ "$packed:$code" != 1:0 ] || kills=0 # In a pilot, that kill belongs to another job.
    find_stop_reason
    outputs count_existing
    [ -z "$unfinished" ] || count=0
    [ ! -e listing ] || note_unchanged_inputs
    full='' tries=0
    until write_record || [ $((tries += 1)) -gt 30 ]; do
        # Emptying job.sh frees a block for the record on a full disk.
        [ -z "$full" ] || sleep 1
        full=1
        true >job.sh
    done
    leave_hint "$1" end
}

# The comparison runs in the background, so that a signal from the scheduler does not have to wait for it.
# shellcheck source=/dev/null
note_unchanged_inputs() {
    (. ../inputs.sh && broker_find_unchanged) &
    wait $!
}

# A trap, or in bash a stopped job, makes `wait` return early.
await_job() {
    while :; do
        interrupted=
        wait "$job" 2>>"$notices"
        status=$?
        # The previous `wait` had the real status. bash says -1 if a trap has made it lose that.
        case $status:$code in 127:?* | -1:?*) return ;; esac
        code=$status
        if [ -z "$interrupted" ]; then
            kill -0 "$job" || return
            sleep 1
        fi
    done
}

# A script may end before its children, as with `tee >(gzip >all.gz)`. Sleeping children get less time.
await_leftovers() {
    kill -0 "-$job" || return
    read_clock
    ended_at=${clock%.*} busy_at=${clock%.*} pause=0.05
    while ! is_stopped && read_group_states; do
        read_clock
        now=${clock%.*}
        case $states in *[RD]*) busy_at=$now ;; esac
        [ ! -e suspend ] || ended_at=$now busy_at=$now
        if [ $((now - busy_at)) -gt $LEFTOVER_IDLE ] || [ $((now - ended_at)) -gt $LEFTOVER_BUSY ] ||
            { [ "$now" -gt "$ended_at" ] && is_near_time_limit; }; then
            echo "broker: processes that the job left running were killed $((now - ended_at)) s after its end;" \
                "make the job wait for them, or stop them" >>stderr
            return
        fi
        [ "$now" = "$ended_at" ] || pause=0.5
        sleep $pause || sleep 1
    done
}

is_stopped() { [ -n "$stopping" ] || [ -e stopped-time ] || [ -e stopped-cancel ]; }

is_near_time_limit() { [ "$broker_walltime" -gt 0 ] && [ $((now + 2 - ${began%.*})) -ge "$broker_walltime" ]; }

# Sets `states`, and fails once the job's group has only zombies, which some containers never reap.
# Without `ps`, whatever is left counts as busy.
read_group_states() {
    kill -0 "-$job" || return
    states=$(ps -A -o pgid= -o stat= | awk -v group="$job" '
        $1 == group && $2 !~ /^Z/ { printf "%s", substr($2, 1, 1) }
        END { exit !NR }') || states=R
    [ -n "$states" ]
}

# Slurm ends a job by sending CONT to all its processes, and then TERM to one after another. A script whose child
# gets TERM first may go on and exit with 0 before the runner's turn, so after a recent CONT the runner awaits it.
await_stop_signal() {
    while [ -n "$continued_at" ] && ! is_stopped; do
        read_clock
        [ $((${clock%.*} - continued_at)) -le $STOP_WAIT ] || return
        short_sleep
    done
}

# The status cannot tell `exit 137` from SIGKILL, but the shell's notices can.
find_exit_signal() {
    jobs >>"$notices"
    while read -r notice; do
        case $notice in
            *Running* | *Stopped* | *stopped* | *Done* | *Exit* | *wait:*) ;;
            *) signal=$(kill -l "$((code > 256 ? code - 256 : code - 128))") ;;
        esac
    done <"$notices"
}

find_stop_reason() {
    stop='' warned='' unfinished='' requeued='' shared_directory=''
    case $stopping:$last_signal:$code in ::* | :*:0) ;; *) stop=signal ;; esac
    [ -e stopped-time ] && stop='time'
    [ -e stopped-cancel ] && stop=cancel
    [ -z "$stop" ] && [ -e failure ] && IFS= read -r stop <failure
    [ -e warned ] && warned=1
    [ -z "$goal" ] || ("$goal") || unfinished=1
    [ ! -e requeued ] || requeued=1 unfinished=1
    [ ! -e successors ] || shared_directory=$PWD/work
}

# The count of outputs comes first, where `is_lagging` reads it. Fields without a value are left out.
write_record() {
    {
        printf '%s %s\n' produced "$count" code "$code" began "$began" ended "$clock" ${signal:+signal "$signal"} \
            ${stop:+stop "$stop"} ${warned:+warned 1} ${unfinished:+unfinished 1} ${requeued:+requeued 1} \
            ${full:+full 1} memory_kills "$kills" ${shared_directory:+shared_directory "$shared_directory"} \
            ${cpu_before:+cpu_before "$cpu_before"} && print_usage && times && echo end
    } >./exit
}
