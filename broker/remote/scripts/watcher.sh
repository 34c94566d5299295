# shellcheck shell=sh disable=SC2154
# watcher.sh RUNNER WALLTIME [JOB...] runs beside each runner. It obeys the daemon's markers and enforces time
# limits. It also stops or kills the jobs when the scheduler does that to the runner, whose process group they are
# not in. A pilot's jobs come and go, so its workers name them in the files current.*.
runner=$1 walltime=$2
shift 2
KILL_AFTER=10
BEAT_EVERY=10
IDLE_LIMIT=5

trap '' HUP INT TERM USR1 USR2 XCPU
sleep 1 # A shorter job ends before the shell has to read the rest.
# shellcheck source=/dev/null
. ../common.sh && . ../usage.sh

read_runner_state() {
    if read -r runner_state <"/proc/$runner/stat"; then
        runner_state=${runner_state##*) } runner_state=${runner_state%% *}
    elif kill -0 "$runner"; then
        runner_state=S
    else
        runner_state=Z
    fi
}

# What the watcher has done to a worker's job is kept in a variable, since the disk may be full.
# The note names the attempt's directory, because a later job may get the same pid.
note() { eval "note_$worker=\$directory:\$1"; }

# Sets `done_to`: nothing, `suspended`, `gone`, or the time at which the job was told to stop.
read_note() {
    eval "done_to=\${note_$worker:-}"
    case $done_to in "$directory":*) done_to=${done_to##*:} ;; *) done_to= ;; esac
}

stop_job() {
    note "$now"
    true >"$directory/stopped-$1"
    signal_group TERM "$job"
    signal_group CONT "$job"
}

# warn_job SIGNAL WHOM
warn_job() {
    case $2 in
        program) kill "-$1" "$job" ;;
        children)
            for child in $(cat "/proc/$job/task/$job/children" || pgrep -P "$job"); do kill "-$1" "$child"; done
            ;;
        *) signal_group "$1" "$job" ;;
    esac
}

# watch_job PID BEGAN WARN_BEFORE WARN_SIGNAL DIRECTORY [CGROUP]
watch_job() {
    job=$1 left=$((${2%.*} + walltime - now)) directory=$5
    read_note
    [ "$done_to" != gone ] || return
    signal_group 0 "$job" || { note gone && return; }
    busy=1
    revalidate "$directory"
    [ $ticks -gt $BEAT_EVERY ] && [ $((ticks % BEAT_EVERY)) != 0 ] || echo $ticks >"$directory/beat"
    if [ "$runner_state" = Z ]; then
        signal_group KILL "$job"
    elif [ -n "${done_to#suspended}" ]; then
        [ $((now - done_to)) -lt $KILL_AFTER ] || signal_group KILL "$job"
    elif [ -e "$directory/cancel" ]; then
        stop_job cancel
    elif [ -e "$directory/requeued" ]; then
        stop_job requeue
    elif [ "$walltime" -gt 0 ] && is_past "$2" "$walltime"; then
        stop_job time
    elif [ -e "$directory/suspend" ] || [ "$runner_state" = T ]; then
        note suspended
        signal_group STOP "$job"
    elif [ -n "$done_to" ]; then
        note ''
        signal_group CONT "$job"
    elif [ "$walltime" -gt 0 ] && [ "$3" -gt 0 ] && [ $left -le "$3" ] && [ ! -e "$directory/warned" ]; then
        true >"$directory/warned"
        warn_job "${4%:*}" "${4#*:}"
    fi
    # A job that has only just begun, or is still unpacking its inputs, says nothing about its needs.
    ! is_past "$2" 1 || [ -s "$directory/copied" ] || sample_job "$job" "$directory" "${6:-}"
}

# is_past BEGAN SECONDS compares the clock's fractions too, so that a job is never stopped early.
is_past() {
    [ $((now - ${1%.*})) -gt "$2" ] || { [ $((now - ${1%.*})) = "$2" ] && [ "1${clock#*.}" -ge "1${1#*.}" ]; }
}

ticks=0 idle=0 worker=1 runner_state=
while [ "$runner_state" != Z ]; do
    [ $ticks = 0 ] || sleep 1
    read_clock
    now=${clock%.*} ticks=$((ticks + 1)) busy=
    read_runner_state
    if [ $# -gt 0 ]; then
        watch_job "$@"
        continue
    fi
    for current in current.*; do
        worker=${current#current.}
        # shellcheck disable=SC2086 # The line holds five plain words.
        read -r described <"$current" && [ -n "$described" ] && watch_job $described
    done
    # Jobs shorter than a tick are never seen, but they leave a newer file.
    # shellcheck disable=SC3013 # Every sh in use has -nt.
    for current in current.*; do [ "$current" -nt beat ] && busy=1; done
    echo $ticks >beat
    idle=$((${busy:-0} ? 0 : idle + 1))
    [ $idle -lt $IDLE_LIMIT ] || true >closing
done
