# shellcheck shell=sh disable=SC2154,SC2034
# A pilot starts its workers and its watcher, and passes signals on to the workers and their jobs.
# The runner's first lines also set broker_workers, broker_gpus (of one job) and broker_last_start (seconds).

run_pilot() {
    leave_hint "$broker_token.$broker_slot" start
    read_clock
    last_start=$((${clock%.*} + broker_last_start))
    worker=0 started=
    while [ $((worker += 1)) -le "$broker_workers" ]; do
        $reset_signals sh ../worker.sh "$worker" "$broker_id" "$broker_walltime" "$broker_pool" "$broker_gpus" \
            "$last_start" &
        started="$started $worker:$!"
    done
    workers=$started
    [ -z "$last_signal" ] || signal_workers "$last_signal"
    start_watcher
    for child in $workers; do
        while is_working "$child"; do wait "${child#*:}"; done
    done
    echo over >over
    leave_hint "$broker_token.$broker_slot" over
}

# is_working NUMBER:PID checks the file that a worker leaves when it ends, since its pid may be reused.
is_working() { [ ! -e "ended.${1%:*}" ] && kill -0 "${1#*:}"; }

# A worker cannot pass a signal on to a job in its foreground. A job that is not announced yet reads `signalled`.
signal_workers() {
    for signalled in $workers; do
        ! is_working "$signalled" || kill "-$1" "${signalled#*:}"
    done
    command -v setsid >/dev/null || return 0
    echo "$1" >signalled
    for current in current.*; do
        ! read -r signalled _ <"$current" || [ -z "$signalled" ] || signal_group "$1" "$signalled"
    done
}
