# shellcheck shell=sh disable=SC2154,SC2034
# A pilot runs several workers. Each takes one attempt after another from the bundles offered to the pilot's pool.
# The runner's first lines also set broker_workers, broker_gpus (of one job) and broker_last_start (seconds).

run_pilot() {
    home=$PWD
    leave_hint "$broker_token.$broker_slot" start
    read_clock
    last_start=$((${clock%.*} + broker_last_start))
    worker=0 started=
    while [ $((worker += 1)) -le "$broker_workers" ]; do
        work &
        started="$started $worker:$!"
    done
    workers=$started
    detach sh ../watcher.sh "$$" "$broker_walltime"
    watcher=$!
    for child in $workers; do
        while is_working "$child"; do wait "${child#*:}"; done
    done
    echo over >over
    leave_hint "$broker_token.$broker_slot" over
}

# is_working NUMBER:PID checks the file that a worker leaves when it ends, since its pid may be reused.
is_working() { [ ! -e "$home/ended.${1%:*}" ] && kill -0 "${1#*:}"; }

signal_workers() {
    for signalled in $workers; do
        ! is_working "$signalled" || kill "-$1" "${signalled#*:}"
    done
}

may_start() {
    read_clock
    [ -z "$last_signal" ] && [ -d "$home" ] && [ ! -e "$home/closing" ] && [ "${clock%.*}" -le "$last_start" ]
}

work() {
    packed=1 nonce=$nonce-$worker notices=$home/notices.$worker
    catch_signals
    take_own_gpus
    exhausted='' idle_scans=0
    while may_start; do
        before=$exhausted
        for upload in "${broker_dir%/*}"/b*; do
            case "$exhausted " in *" ${upload##*/} "*) continue ;; esac
            is_on_offer "$upload" && run_bundle "$upload" && exhausted="$exhausted ${upload##*/}"
        done
        if [ "$exhausted" = "$before" ]; then back_off; else idle_scans=0; fi
    done
    true >"$home/ended.$worker"
}

# An upload with a runner of its own is no bundle, so the file server need not be asked about it again.
is_on_offer() { [ ! -e "$1/run.sh" ] && revalidate "$1" && [ -e "$1/pool.$broker_pool" ]; }

# Every scan costs the file server, and a worker may idle for hours beside a busy one.
# The sleep is in the background, so that a signal does not have to wait for it.
back_off() {
    if [ $((idle_scans += 1)) -le 5 ]; then
        short_sleep
    else
        sleep $((idle_scans <= 10 ? 1 : 3)) &
        wait $!
    fi
}

run_bundle() {
    for ticket in "$1"/*/ticket.ready; do
        [ -e "$ticket" ] || continue
        may_start || return
        reserve_attempt "${ticket%/*}" && cd "${ticket%/*}" && claim && run_claimed
    done
    return 0
}

# This only saves the losers of a race from forking `mv`, with a file that is needed anyway. The claim decides.
reserve_attempt() {
    set -C
    true >"$1/host"
    status=$?
    set +C
    [ $status = 0 ] || [ ! -e "$1/host" ]
}

# The worker's own files are overwritten in place, and only their first lines are read.
run_claimed() {
    bundle=${PWD%/*} cpu_before=
    attempt=${bundle##*/}/${PWD##*/}
    times 1<>"$home/times.$worker" && { read -r _ && read -r cpu_before; } <"$home/times.$worker"
    begin_attempt "${attempt%/*}.${attempt#*/}"
    echo "$job $began $warn_before $warn_signal ../../$attempt" 1<>"$home/current.$worker"
    end_attempt "${attempt%/*}.${attempt#*/}"
    echo 1<>"$home/current.$worker"
}

take_own_gpus() {
    [ "$broker_gpus" -gt 0 ] || return 0
    first=$(((worker - 1) * broker_gpus + 1)) last=$((worker * broker_gpus))
    CUDA_VISIBLE_DEVICES=$(echo "${CUDA_VISIBLE_DEVICES:-$(awk -v n=$last 'BEGIN { while (i < n) printf "%d,", i++ }')}" |
        cut -d, -f "$first-$last")
    export CUDA_VISIBLE_DEVICES
}
