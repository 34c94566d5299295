# shellcheck shell=sh disable=SC2154
# Stands beside one job: obeys the daemon's markers, keeps the time limit, and lets the job share the runner's
# fate, since a scheduler that stops or kills the runner's process group does not reach the job's.
runner=$1 job=$2 walltime=$3
KILL_AFTER=10
BEAT_EVERY=10

trap '' HUP INT TERM USR1 USR2 XCPU
# shellcheck source=/dev/null
. ../common.sh

read_runner_state() {
    if read -r runner_state <"/proc/$runner/stat"; then
        runner_state=${runner_state##*) }
    elif kill -0 "$runner"; then
        runner_state=S
    else
        runner_state=Z
    fi
}

stop_job() {
    stopped_at=$now
    echo "$1" >stopped
    signal_group TERM "$job"
    signal_group CONT "$job"
}

follow_suspension() {
    if [ -e suspend ] || [ "${runner_state%% *}" = T ]; then
        suspended=1
        signal_group STOP "$job"
    elif [ -n "$suspended" ]; then
        suspended=
        signal_group CONT "$job"
    fi
}

read_clock
began=${clock%.*} stopped_at='' suspended='' ticks=0
while sleep 1 || :; do
    read_clock
    now=${clock%.*}
    read_runner_state
    if [ "${runner_state%% *}" = Z ]; then
        signal_group KILL "$job"
        exit
    elif [ -n "$stopped_at" ]; then
        [ $((now - stopped_at)) -lt $KILL_AFTER ] || signal_group KILL "$job"
    elif [ -e cancel ]; then
        stop_job cancel
    elif [ "$walltime" -gt 0 ] && [ $((now - began)) -ge "$walltime" ]; then
        stop_job time
    else
        follow_suspension
    fi
    ticks=$((ticks + 1))
    [ $ticks -gt $BEAT_EVERY ] && [ $((ticks % BEAT_EVERY)) != 0 ] || echo $ticks >beat
done
